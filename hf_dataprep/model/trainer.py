"""The run itself: `Trainer`, with the next-token loss and the collator that keeps packed sequences apart."""

import atexit
import logging
import math
import random
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, cast

import numpy as np
import pyarrow.compute as pc
import torch
from accelerate.state import AcceleratorState, GradientState, PartialState
from accelerate.utils import broadcast_object_list, extract_model_from_parallel, gather_object
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from transformers import PreTrainedModel, PreTrainedTokenizerBase, Trainer, TrainerCallback, TrainingArguments
from transformers.trainer import OPTIMIZER_NAME, SCHEDULER_NAME
from transformers.trainer_callback import PrinterCallback, TrainerControl, TrainerState

from hf_dataprep.chat.messages import NOT_LEARNED
from hf_dataprep.core.workers import NoProgress, Progress, progress_bar
from hf_dataprep.errors import DataprepError, first_line
from hf_dataprep.model.lora import adapted, rows_to_train
from hf_dataprep.model.losses import check_sees_no_later_tokens
from hf_dataprep.model.objective import LossCheck, Objective, count_learned
from hf_dataprep.model.options import TrainModelOptions
from hf_dataprep.model.resuming import Checkpoints, step_of
from hf_dataprep.model.running import cpu_has_bfloat16, running
from hf_dataprep.packing.batches import Pack
from hf_dataprep.packing.collator import ModelInputs, PackedCollator
from hf_dataprep.packing.isolation import check_isolation

if TYPE_CHECKING:
    from datasets import Dataset

logger = logging.getLogger(__name__)

_LOSSES_RECORDED = 100
_PROBE_TOKENS = 16
_TRAINED_WEIGHTS = "trained.safetensors"


class Loss(TypedDict):
    step: int
    loss: float  # in nats a token, averaged since the point before


class Validation(TypedDict):
    packs: int
    loss_before: float
    loss_after: float


class Run(TypedDict):
    steps: int
    resumed_at: int | None  # the step of the checkpoint that it went on from
    processes: int
    packs_used: int  # each counted once
    epochs: float
    tokens: int
    precision: str
    weights: int  # of the model as it is saved
    weights_trained: int
    new_rows_trained: int | None  # with `lora`
    is_adapter: bool  # the user's own, which is saved without its base
    loss_check: LossCheck
    losses: list[Loss]
    validation: Validation | None


@dataclass(frozen=True)
class _Order:
    """The packs of each update, in `Trainer`'s own order for one process.

    They follow from the step alone, so they are the same after resuming, and however many processes share them.
    `Trainer`'s loader would fill an epoch's last update up with repeats.
    """

    num_packs: int
    packs_an_update: int
    seed: int

    @property
    def steps_an_epoch(self) -> int:
        return math.ceil(self.num_packs / self.packs_an_update)

    def packs_of(self, step: int) -> NDArray[np.int64]:
        epoch, update = divmod(step, self.steps_an_epoch)
        start = update * self.packs_an_update
        return _shuffled(self.num_packs, self.seed + epoch)[start : start + self.packs_an_update]


@lru_cache(maxsize=1)
def _shuffled(count: int, seed: int) -> NDArray[np.int64]:
    return torch.randperm(count, generator=torch.Generator().manual_seed(seed)).numpy()


class _PackTrainer(Trainer):
    """Its loader only counts out the forward passes. Its checkpoints hold the trained weights, by their own names."""

    def __init__(
        self, model: PreTrainedModel, arguments: TrainingArguments, objective: Objective, packs: "Dataset"
    ) -> None:
        super().__init__(model, arguments, list, range(len(packs)), compute_loss_func=objective)
        # The objective divides by a whole update's tokens. Older releases of `Trainer` let accelerate divide again.
        self.accelerator.gradient_accumulation_steps = 1
        self.remove_callback(PrinterCallback)
        self.order = _order_of(arguments, len(packs))
        self._objective = objective
        self._packs = packs
        probe = _short_pack(packs)["input_ids"]
        self._idle_pack: Pack = {"input_ids": probe, "labels": [NOT_LEARNED] * len(probe), "seq_lengths": [len(probe)]}

    def get_batch_samples(
        self, batches: Iterator[object], count: int, device: torch.device
    ) -> tuple[list[ModelInputs], int]:
        """This process's forward passes in one update, and the tokens that all the processes learn in it."""
        numbers = self.order.packs_of(self.state.global_step).tolist()
        size = self.args.per_device_train_batch_size
        passes = []
        for turn, _ in enumerate(islice(batches, count)):
            start = (turn * self.args.world_size + self.args.process_index) * size
            packs = [self._packs[number] for number in numbers[start : start + size]]
            passes.append(self._objective.batch(packs or [self._idle_pack]))  # the others wait for its gradient
        learned = torch.tensor(sum(count_learned(inputs["labels"]) for inputs in passes), device=device)
        return passes, int(self.accelerator.reduce(learned, "sum"))

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """`save_pretrained` renames some models' tensors, and `Trainer` would then silently not load those."""
        if self.args.should_save:
            folder = Path(str(output_dir))
            folder.mkdir(parents=True, exist_ok=True)
            save_file({name: one.detach().contiguous() for name, one in self._changing()}, folder / _TRAINED_WEIGHTS)

    def _save_checkpoint(self, *arguments: Any, **keywords: Any) -> None:
        try:
            super()._save_checkpoint(*arguments, **keywords)
        except (OSError, RuntimeError, SafetensorError) as error:  # each writer has its own word for a full disk
            raise DataprepError(
                f"No checkpoint was written in {self.args.output_dir}: {first_line(error)}. "
                "Make room and run again, or choose another `work_dir`."
            ) from None

    @torch.no_grad()
    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: object = None) -> None:
        stored = load_file(Path(resume_from_checkpoint, _TRAINED_WEIGHTS))
        for name, tensor in self._changing():
            tensor.copy_(stored[name])

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        """Older releases of `Trainer` fail at this when several processes train on a CPU."""
        if checkpoint is not None:
            for name, part in {OPTIMIZER_NAME: self.optimizer, SCHEDULER_NAME: self.lr_scheduler}.items():
                part.load_state_dict(torch.load(Path(checkpoint, name), map_location="cpu", weights_only=True))

    def _changing(self) -> list[tuple[str, torch.Tensor]]:
        stored = self.model.state_dict().keys()
        buffers = [(name, buffer) for name, buffer in self.model.named_buffers() if name in stored]
        return [(name, weight) for name, weight in self.model.named_parameters() if weight.requires_grad] + buffers


class _Watcher(TrainerCallback):
    """Shows progress, stops a run that diverges, and says when a checkpoint is due."""

    def __init__(self, progress: Progress, checkpoints: Checkpoints, minutes_between: float) -> None:
        self._progress = progress
        self._checkpoints = checkpoints
        self._seconds_between = 60 * minutes_between
        self._last_saved = time.monotonic()

    def on_train_begin(self, _: object, state: TrainerState, __: object, **___: object) -> None:
        self._progress.update(state.global_step)

    def on_step_end(self, _: object, state: TrainerState, control: TrainerControl, **__: object) -> None:
        self._progress.update(1)
        if state.global_step == state.max_steps:
            control.should_log = True
        elif state.global_step % state.logging_steps == 0:  # where no loss waits to be recorded
            is_due = time.monotonic() - self._last_saved >= self._seconds_between
            [control.should_save] = broadcast_object_list([is_due])

    def on_log(self, _: object, state: TrainerState, __: object, logs: dict[str, float], **___: object) -> None:
        if not math.isfinite(float(logs.get("loss", 0))):
            raise DataprepError(f"The loss is not finite at step {state.global_step}. Lower `learning_rate`.")

    def on_save(self, arguments: TrainingArguments, state: TrainerState, _: object, **__: object) -> None:
        PartialState().wait_for_everyone()  # each process writes the state of its own generators
        if arguments.should_save:
            self._checkpoints.seal(state.global_step)
        self._last_saved = time.monotonic()


def run_trainer(
    model: PreTrainedModel,
    name: str,
    tokenizer: PreTrainedTokenizerBase,
    packs: "Dataset",
    validation_packs: "Dataset | None",
    options: TrainModelOptions,
) -> Run:
    """It changes the weights of `model`, which keeps its dtype and its device."""
    if getattr(model, "is_quantized", False):
        raise DataprepError("A quantised model cannot be trained. Give its unquantised version.")
    if any(adapter.is_prompt_learning for adapter in getattr(model, "peft_config", {}).values()):
        raise DataprepError(f"{name} learns a prompt, which only the first sequence of a pack would see. Use LoRA.")
    validation = _some_of(validation_packs, options.validation_packs)
    with _process_left_as_it_was(), _settings_left_as_they_were(model), tempfile.TemporaryDirectory() as unused_folder:
        arguments = _arguments(options, len(packs), unused_folder)
        device = "cpu" if arguments.use_cpu else str(arguments.device) if arguments.world_size > 1 else None
        # Weights that are frozen take no small updates, so they need no more memory than they have.
        stays_narrow = options.lora and arguments.bf16 and model.dtype == torch.bfloat16
        dtype = None if stays_narrow else torch.float32
        with nullcontext() if stays_narrow else _in_float32(model):
            with running(model, device):
                check_sees_no_later_tokens(model, name)
                collator = PackedCollator(tokenizer, model=model)
                check_isolation(model, collator)
                objective = Objective.of(model, collator, _short_pack(packs), name)
                with _progress(arguments, "Validating", len(validation), " packs") as bar:
                    loss_before = objective.mean_loss(model, validation, bar)
            if options.lora:
                rows = rows_to_train(model)
                with adapted(model, name, options.lora, rows, arguments.seed) as with_adapters:
                    run = _train(with_adapters, arguments, objective, packs, options)
                run["weights"] = sum(weight.numel() for weight in model.parameters())
                run["new_rows_trained"] = len(rows)
            else:
                run = _train(model, arguments, objective, packs, options)

        # The weights are rounded to their own dtype by now, so these are about the model that is saved.
        if not all(weight.isfinite().all() for weight in model.parameters()):
            raise DataprepError("Training left weights that are not finite. Lower `learning_rate`.")
        if loss_before is not None:
            with running(model, device, dtype), _progress(arguments, "Validating", len(validation), " packs") as bar:
                loss_after = objective.mean_loss(model, validation, bar)
            run["validation"] = Validation(packs=len(validation), loss_before=loss_before, loss_after=loss_after or 0)
    return run


def _progress(arguments: TrainingArguments, label: str, total: int, unit: str) -> AbstractContextManager[Progress]:
    """Of several processes, one shows it."""
    return progress_bar(label, total, unit) if arguments.should_save else nullcontext(NoProgress())


def _short_pack(packs: "Dataset") -> Pack:
    ids = (packs[0]["input_ids"] * _PROBE_TOKENS)[:_PROBE_TOKENS]
    return {"input_ids": ids, "labels": ids, "seq_lengths": [len(ids)]}


def _train(
    model: PreTrainedModel,
    arguments: TrainingArguments,
    objective: Objective,
    packs: "Dataset",
    options: TrainModelOptions,
) -> Run:
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    if not trained:
        raise DataprepError("Every weight of the model is frozen. Open an adapter with is_trainable=True.")
    for weight in trained:
        weight.data = weight.data.float()
    if objective.balance_weight:  # that loss is no sum over tokens, so it is taken over each pack alone
        arguments.gradient_accumulation_steps *= arguments.per_device_train_batch_size
        arguments.per_device_train_batch_size = 1

    precision = "bfloat16" if arguments.bf16 else "float32"
    settings = [options.settings(), precision, arguments.world_size, arguments.device.type]
    checkpoints = Checkpoints.of(options.work_dir, model, packs, settings)
    latest = _checkpoint_to_resume(checkpoints, arguments)
    with _progress(arguments, "Training", arguments.max_steps, " steps") as bar:
        try:
            trainer = _PackTrainer(model, arguments, objective, packs)
            if trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled:
                raise DataprepError("`train` keeps a whole model in each process. Launch it without FSDP or DeepSpeed.")
            trainer.args.output_dir = str(checkpoints.folder)  # only now, or it would be made before it is needed
            trainer.add_callback(_Watcher(bar, checkpoints, options.checkpoint_minutes))
            trainer.train(str(latest) if latest else None)
        except torch.OutOfMemoryError:
            raise DataprepError("The GPU ran out of memory. Lower `batch_size`, and raise `accumulate`.") from None
        finally:
            extract_model_from_parallel(model, keep_fp32_wrapper=False)  # or it would stay in mixed precision
    if options.work_dir is None and arguments.should_save:
        checkpoints.remove()

    state = trainer.state
    drawn = np.concatenate([trainer.order.packs_of(step) for step in range(state.global_step)])
    return Run(
        steps=state.global_step,
        resumed_at=step_of(latest) if latest else None,
        processes=arguments.world_size,
        packs_used=min(len(drawn), len(packs)),
        epochs=len(drawn) / len(packs),
        tokens=int(pc.list_value_length(packs.data.column("input_ids")).to_numpy()[drawn].sum(dtype=np.int64)),
        precision=precision,
        weights=sum(weight.numel() for weight in model.parameters()),
        weights_trained=sum(weight.numel() for weight in trained),
        new_rows_trained=None,
        is_adapter=not options.lora and hasattr(model, "peft_config"),
        loss_check=objective.check,
        losses=[Loss(step=int(log["step"]), loss=float(log["loss"])) for log in state.log_history if "loss" in log],
        validation=None,
    )


def _checkpoint_to_resume(checkpoints: Checkpoints, arguments: TrainingArguments) -> Path | None:
    latest = checkpoints.latest()
    if len(set(gather_object([latest and latest.name]))) > 1:
        raise DataprepError(f"Not every process sees {checkpoints.folder}. Give a `work_dir` that they all reach.")
    if latest and arguments.should_save:
        logger.warning(f"Going on from step {step_of(latest):,} of {arguments.max_steps:,}.")
    return latest


@contextmanager
def _in_float32(model: PreTrainedModel) -> Iterator[None]:
    """Half precision would round most small updates away. Each tensor then gets its dtype back."""
    dtypes = {name: tensor.dtype for name, tensor in [*model.named_parameters(), *model.named_buffers()]}
    model.float()
    try:
        yield
    finally:
        model.zero_grad()
        for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
            tensor.data = tensor.data.to(dtypes.get(name, tensor.dtype))


@contextmanager
def _process_left_as_it_was() -> Iterator[None]:
    """`Trainer` seeds every global generator, and replaces the precision and the device that accelerate shares."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    shared = [(owner, dict(owner._shared_state)) for owner in (AcceleratorState, GradientState, PartialState)]
    try:
        with torch.random.fork_rng():
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        for owner, state in shared:
            owner._shared_state.clear()
            owner._shared_state.update(state)


@atexit.register
def _leave_process_group() -> None:
    """Not sooner, since a script may train again."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


@contextmanager
def _settings_left_as_they_were(model: PreTrainedModel) -> Iterator[None]:
    home = model.device
    config = vars(model.config)
    own_cache_setting = {key: config[key] for key in config.keys() & {"use_cache"}}
    if getattr(model, "loss_type", "") is None:
        model.loss_type = "ForCausalLM"  # what transformers falls back to for GPT-2, with a notice
    try:
        yield
    finally:
        config.pop("use_cache", None)  # `Trainer` turns it off, which would slow the saved model's generation
        config.update(own_cache_setting)
        vars(model).pop("_is_accelerate_prepared", None)  # with this mark, a later run would ignore its precision
        model.to(home).eval()


def _arguments(options: TrainModelOptions, num_packs: int, folder: str) -> TrainingArguments:
    """Making them joins the other processes, if a launcher started any."""
    uses_cpu = options.device == "cpu" or torch.accelerator.current_accelerator(check_available=True) is None
    arguments = TrainingArguments(
        folder,
        per_device_train_batch_size=options.batch_size,
        gradient_accumulation_steps=options.accumulate,
        learning_rate=options.learning_rate,
        bf16=_has_bfloat16(uses_cpu) if options.precision == "auto" else options.precision == "bfloat16",
        use_cpu=uses_cpu,
        seed=options.seed % 2**32,
        average_tokens_across_devices=True,
        remove_unused_columns=False,
        dataloader_pin_memory=False,
        logging_nan_inf_filter=False,
        disable_tqdm=True,
        save_strategy="no",
        report_to=[],
    )
    if arguments.n_gpu > 1:
        raise DataprepError("There are several GPUs. Use accelerate launch, or choose one with CUDA_VISIBLE_DEVICES.")
    arguments.mixed_precision = "bf16" if arguments.bf16 else "no"  # and not the launcher's
    steps_an_epoch = _order_of(arguments, num_packs).steps_an_epoch
    arguments.max_steps = options.steps or math.ceil(steps_an_epoch * (options.epochs or 1))
    arguments.warmup_steps = round(options.warmup_share * arguments.max_steps)
    arguments.logging_steps = math.ceil(arguments.max_steps / _LOSSES_RECORDED)
    return arguments


def _order_of(arguments: TrainingArguments, num_packs: int) -> _Order:
    passes = arguments.gradient_accumulation_steps * arguments.world_size
    return _Order(num_packs, passes * arguments.per_device_train_batch_size, arguments.seed)


def _has_bfloat16(on_cpu: bool) -> bool:
    if on_cpu:
        return cpu_has_bfloat16()
    return bool(torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False))


def _some_of(split: "Dataset | None", most: int) -> Sequence[Pack]:
    """Evenly spaced, since packs that were not shuffled follow their sources' order."""
    if not split or not most:
        return []
    numbers = np.linspace(0, len(split) - 1, min(most, len(split)), dtype=int)
    return cast(Sequence[Pack], split.select(numbers, keep_in_memory=True))
