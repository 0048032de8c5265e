"""The run itself: `Trainer`, with the next-token loss and the collator that keeps packed sequences apart.

The loss comes from the logits, since a model's own cannot be relied on. Some models do not shift their labels, and so
learn to copy. Others average over each forward pass, so that a token's weight depends on how a batch is divided.
"""

import logging
import math
import random
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, Any, TypedDict, cast

import numpy as np
import torch
from accelerate.state import AcceleratorState, GradientState, PartialState
from accelerate.utils import extract_model_from_parallel, send_to_device
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase, Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_callback import PrinterCallback, TrainerControl, TrainerState

from hf_dataprep.chat.messages import NOT_LEARNED
from hf_dataprep.core.workers import Progress, progress_bar
from hf_dataprep.errors import DataprepError
from hf_dataprep.model.losses import check_sees_no_later_tokens, cpu_has_bfloat16, running
from hf_dataprep.model.options import TrainModelOptions
from hf_dataprep.packing.batches import Pack
from hf_dataprep.packing.collator import ModelInputs, PackedCollator
from hf_dataprep.packing.isolation import check_isolation

if TYPE_CHECKING:
    from datasets import Dataset

logger = logging.getLogger(__name__)


_BALANCE_SETTINGS = ("router_aux_loss_coef", "aux_loss_coef")

_LOSSES_RECORDED = 100
_PROBE_TOKENS = 16


class LossCheck(TypedDict):
    """Both losses on one short text, in nats a token."""

    own: float | None  # None if the model gives none
    used: float


@dataclass(frozen=True)
class _Objective:
    """The mean next-token loss over an update's learned tokens, and the balancing loss of a model's experts."""

    balance_weight: float  # 0 unless the model's config turns that loss on
    check: LossCheck

    @classmethod
    def of(cls, model: PreTrainedModel, batch: ModelInputs, name: str) -> "_Objective":
        """It compares the model's own loss with this one, once. The model is in float32."""
        with torch.no_grad():
            outputs = model(**{key: value for key, value in batch.items() if key != "labels"})
        used = float(_next_token_nats(outputs.logits, batch["labels"])) / _count_learned(batch["labels"])
        balance = getattr(outputs, "aux_loss", None)
        balance_weight = _balance_weight(model) if isinstance(balance, Tensor) else 0.0
        if isinstance(balance, Tensor):
            used += balance_weight * float(balance)

        own = _own_loss(model, batch)
        if own is not None and not math.isclose(own, used, rel_tol=1e-5):
            logger.warning(
                f"The own loss of {name} is not the next-token loss: {own:.4f} against {used:.4f} on a short text. "
                "It is trained with the next-token loss, which a plain Trainer would not do."
            )
        return cls(balance_weight, LossCheck(own=own, used=used))

    def __call__(self, outputs: Any, labels: Tensor, num_items_in_batch: int) -> Tensor:
        """One forward pass's part of an update that learns `num_items_in_batch` tokens, as `Trainer` asks for it."""
        total = _next_token_nats(outputs.logits, labels)
        if self.balance_weight:
            balance = outputs.aux_loss - outputs.aux_loss.detach()  # it adds its gradient, and nothing to the figure
            total = total + self.balance_weight * _count_learned(labels) * balance.to(total.device)
        return total / max(num_items_in_batch, 1)


def _next_token_nats(logits: Tensor, labels: Tensor) -> Tensor:
    """Summed over the learned tokens. The labels are shifted, as shifting the logits would copy them."""
    targets = torch.nn.functional.pad(labels[:, 1:], (0, 1), value=NOT_LEARNED).to(logits.device)
    return torch.nn.functional.cross_entropy(
        logits.flatten(0, 1).float(), targets.flatten(), ignore_index=NOT_LEARNED, reduction="sum"
    )


def _count_learned(labels: Tensor) -> int:
    return int((labels[:, 1:] != NOT_LEARNED).sum())


@torch.no_grad()
def _own_loss(model: PreTrainedModel, batch: ModelInputs) -> float | None:
    try:
        return float(model(**batch).loss)
    except Exception:  # it may need a picture, and training does without it
        return None


def _balance_weight(model: PreTrainedModel) -> float:
    owners = (model, model.config.get_text_config())
    weights = (getattr(owner, setting, None) for owner in owners for setting in _BALANCE_SETTINGS)
    return float(next((weight for weight in weights if weight is not None), 0))


class Loss(TypedDict):
    step: int
    loss: float  # in nats a token, averaged since the point before


class Validation(TypedDict):
    packs: int
    loss_before: float
    loss_after: float


class Run(TypedDict):
    steps: int
    packs_used: int  # each counted once
    epochs: float
    tokens: int
    precision: str
    loss_check: LossCheck
    losses: list[Loss]
    validation: Validation | None


class _CountingTrainer(Trainer):
    """Counts what reaches the model. A data loader reads ahead, so a collator cannot."""

    tokens = 0
    packs = 0

    def get_batch_samples(
        self, batches: Iterator[ModelInputs], count: int, device: torch.device
    ) -> tuple[list[ModelInputs], int]:
        """The forward passes of one update, and the tokens that it learns."""
        passes = list(islice(batches, count))
        for inputs in passes:
            lengths = inputs.pop("pack_lengths")
            self.tokens += sum(lengths)
            self.packs += len(lengths)
        return passes, sum(_count_learned(inputs["labels"]) for inputs in passes)


class _Watcher(TrainerCallback):
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self.losses: list[Loss] = []

    def on_step_end(self, _: object, state: TrainerState, control: TrainerControl, **__: object) -> None:
        self._progress.update(1)
        if state.global_step == state.max_steps:
            control.should_log = True

    def on_log(self, _: object, state: TrainerState, __: object, logs: dict[str, float], **___: object) -> None:
        if "loss" not in logs:
            return
        if not math.isfinite(float(logs["loss"])):
            raise DataprepError(f"The loss is not finite at step {state.global_step}. Lower `learning_rate`.")
        self.losses.append(Loss(step=state.global_step, loss=float(logs["loss"])))


def run_trainer(
    model: PreTrainedModel,
    name: str,
    tokenizer: PreTrainedTokenizerBase,
    packs: "Dataset",
    validation_packs: "Dataset | None",
    options: TrainModelOptions,
) -> Run:
    """It changes the weights of `model`, which keeps its dtype and its device."""
    device = "cpu" if options.device == "cpu" else None
    validation = _some_of(validation_packs, options.validation_packs)
    with _process_left_as_it_was(), _settings_left_as_they_were(model):
        with _in_float32(model):
            with running(model, device):
                check_sees_no_later_tokens(model, name)
                collator = PackedCollator(tokenizer, model=model)
                check_isolation(model, collator)
                objective = _Objective.of(model, send_to_device(collator([_short_pack(packs)]), model.device), name)
                loss_before = _mean_loss(model, collator, validation)
            run = _train(model, collator, objective, packs, options)

        # The weights are rounded to their own dtype by now, so these are about the model that is saved.
        if not all(weight.isfinite().all() for weight in model.parameters()):
            raise DataprepError("Training left weights that are not finite. Lower `learning_rate`.")
        if loss_before is not None:
            with running(model, device, torch.float32):
                loss_after = _mean_loss(model, collator, validation)
            run["validation"] = Validation(packs=len(validation), loss_before=loss_before, loss_after=loss_after or 0)
    return run


def _short_pack(packs: "Dataset") -> Pack:
    ids = (packs[0]["input_ids"] * _PROBE_TOKENS)[:_PROBE_TOKENS]
    return {"input_ids": ids, "labels": ids, "seq_lengths": [len(ids)]}


@torch.no_grad()
def _mean_loss(model: PreTrainedModel, collator: PackedCollator, packs: Sequence[Pack]) -> float | None:
    """In nats a learned token, if there are any."""
    nats = 0.0
    tokens = 0
    for pack in packs:
        inputs = send_to_device(collator([pack]), model.device)
        labels = inputs.pop("labels")
        nats += float(_next_token_nats(model(**inputs).logits, labels))
        tokens += _count_learned(labels)
    return nats / tokens if tokens else None


def _train(
    model: PreTrainedModel,
    collator: PackedCollator,
    objective: _Objective,
    packs: "Dataset",
    options: TrainModelOptions,
) -> Run:
    def collate(rows: Sequence[Pack]) -> ModelInputs:
        return collator(rows) | {"pack_lengths": [len(row["input_ids"]) for row in rows]}

    if objective.balance_weight:  # that loss is no sum over tokens, so it is taken over each pack alone
        options = replace(options, batch_size=1, accumulate=options.batch_size * options.accumulate)
    with tempfile.TemporaryDirectory(prefix="hf-dataprep-") as unused_folder:
        arguments = _arguments(options, len(packs), unused_folder)
        with progress_bar("Training", arguments.max_steps, " steps") as bar:
            watcher = _Watcher(bar)
            try:
                trainer = _CountingTrainer(
                    model, arguments, collate, packs, compute_loss_func=objective, callbacks=[watcher]
                )
                trainer.remove_callback(PrinterCallback)
                trainer.train()
            except torch.OutOfMemoryError:
                raise DataprepError("The GPU ran out of memory. Lower `batch_size`, and raise `accumulate`.") from None
            finally:
                extract_model_from_parallel(model, keep_fp32_wrapper=False)  # or it would stay in mixed precision
    return Run(
        steps=trainer.state.global_step,
        packs_used=min(trainer.packs, len(packs)),
        epochs=trainer.packs / len(packs),
        tokens=trainer.tokens,
        precision="bfloat16" if arguments.bf16 else "float32",
        loss_check=objective.check,
        losses=watcher.losses,
        validation=None,
    )


@contextmanager
def _in_float32(model: PreTrainedModel) -> Iterator[None]:
    """Half precision would round most small updates away. Each tensor then gets its dtype back."""
    if getattr(model, "is_quantized", False):
        raise DataprepError("A quantised model cannot be trained. Give its unquantised version.")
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
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    uses_cpu = options.device == "cpu" or accelerator is None
    if not uses_cpu and torch.accelerator.device_count() > 1:
        raise DataprepError("`train` uses one GPU. Choose it with CUDA_VISIBLE_DEVICES, or use your own trainer.")
    steps_in_an_epoch = math.ceil(num_packs / (options.batch_size * options.accumulate))
    steps = options.steps or math.ceil(steps_in_an_epoch * (options.epochs or 1))
    return TrainingArguments(
        folder,
        max_steps=steps,
        per_device_train_batch_size=options.batch_size,
        gradient_accumulation_steps=options.accumulate,
        learning_rate=options.learning_rate,
        warmup_steps=round(options.warmup_share * steps),
        bf16=_has_bfloat16(uses_cpu) if options.precision == "auto" else options.precision == "bfloat16",
        use_cpu=uses_cpu,
        seed=options.seed % 2**32,
        remove_unused_columns=False,
        dataloader_pin_memory=not uses_cpu,
        logging_steps=math.ceil(steps / _LOSSES_RECORDED),
        logging_nan_inf_filter=False,
        disable_tqdm=True,
        save_strategy="no",
        report_to=[],
    )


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
