"""The run itself: a plain `Trainer`, with the collator that keeps packed sequences apart."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

import numpy as np
import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase, Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_callback import PrinterCallback, TrainerControl, TrainerState

from hf_dataprep.engine.progress import Progress, progress_bar
from hf_dataprep.errors import DataprepError
from hf_dataprep.scoring.losses import cpu_has_bfloat16
from hf_dataprep.training.options import TrainModelOptions
from hf_dataprep.training.packs import Packs
from hf_dataprep.trainset.collating.collator import ModelInputs, PackedCollator
from hf_dataprep.trainset.collating.isolation import check_isolation
from hf_dataprep.trainset.collating.rows import Pack

if TYPE_CHECKING:
    from datasets import Dataset

_LOSSES_RECORDED = 100
_NOT_LEARNED = -100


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
    losses: list[Loss]
    validation: Validation | None


class _CountingTrainer(Trainer):
    """Counts what reaches the model. A data loader reads ahead, so a collator cannot."""

    tokens = 0
    packs = 0
    _validation_nats = 0.0
    _validation_tokens = 0

    def training_step(self, model: torch.nn.Module, inputs: ModelInputs, *others: object) -> torch.Tensor:
        self.tokens += sum(inputs["pack_lengths"])
        self.packs += len(inputs["pack_lengths"])
        return super().training_step(model, _for_the_model(inputs), *others)

    def prediction_step(self, model: torch.nn.Module, inputs: ModelInputs, *others: object, **named: object) -> object:
        loss, *rest = super().prediction_step(model, _for_the_model(inputs), *others, **named)
        if learned := int((inputs["labels"][:, 1:] != _NOT_LEARNED).sum()):
            self._validation_nats += float(loss) * learned
            self._validation_tokens += learned
        return loss, *rest

    def validation_loss(self) -> float:
        """In nats a token. `evaluate` gives a mean of the batches' means, which changes with the batch size."""
        self._validation_nats = 0.0
        self._validation_tokens = 0
        self.evaluate()
        return self._validation_nats / max(self._validation_tokens, 1)


def _for_the_model(inputs: ModelInputs) -> ModelInputs:
    return {name: value for name, value in inputs.items() if name != "pack_lengths"}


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
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, packs: Packs, options: TrainModelOptions, scratch: Path
) -> Run:
    """It changes `model`, which ends in float32 on the device where it began."""
    home = model.device
    model.float()  # half-precision weights would round most small updates away
    if getattr(model, "loss_type", "") is None:
        model.loss_type = "ForCausalLM"  # what transformers falls back to for GPT-2, with a notice
    collator = PackedCollator(tokenizer, model=model)
    check_isolation(model, collator)

    def collate(rows: Sequence[Pack]) -> ModelInputs:
        return collator(rows) | {"pack_lengths": [len(row["input_ids"]) for row in rows]}

    arguments = _arguments(options, len(packs.train), scratch)
    validation = _some_of(packs.validation, options.validation_packs)
    uses_cache = getattr(model.config, "use_cache", None)
    with progress_bar("Training", arguments.max_steps, " steps") as bar:
        watcher = _Watcher(bar)
        try:
            trainer = _CountingTrainer(model, arguments, collate, packs.train, validation, callbacks=[watcher])
            trainer.remove_callback(PrinterCallback)
            loss_before = trainer.validation_loss() if validation else 0
            trainer.train()
            loss_after = trainer.validation_loss() if validation else 0
        except torch.OutOfMemoryError:
            raise DataprepError("The GPU ran out of memory. Lower `batch_size`, and raise `accumulate`.") from None
    trainer.accelerator.unwrap_model(model, keep_fp32_wrapper=False)  # or it would stay in mixed precision
    if uses_cache is not None:
        model.config.use_cache = uses_cache  # `Trainer` turns it off, which would slow the saved model's generation
    model.to(home).eval()
    if not all(weight.isfinite().all() for weight in model.parameters()):
        raise DataprepError("Training left weights that are not finite. Lower `learning_rate`.")

    measured = Validation(packs=len(validation), loss_before=loss_before, loss_after=loss_after) if validation else None
    return Run(
        steps=trainer.state.global_step,
        packs_used=min(trainer.packs, len(packs.train)),
        epochs=trainer.packs / len(packs.train),
        tokens=trainer.tokens,
        precision="bfloat16" if arguments.bf16 else "float32",
        losses=watcher.losses,
        validation=measured,
    )


def _arguments(options: TrainModelOptions, num_packs: int, scratch: Path) -> TrainingArguments:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    uses_cpu = options.device == "cpu" or accelerator is None
    if not uses_cpu and torch.accelerator.device_count() > 1:
        raise DataprepError("`train` uses one GPU. Choose it with CUDA_VISIBLE_DEVICES, or use your own trainer.")
    steps_in_an_epoch = math.ceil(num_packs / (options.batch_size * options.accumulate))
    steps = options.steps or math.ceil(steps_in_an_epoch * (options.epochs or 1))
    return TrainingArguments(
        str(scratch),
        max_steps=steps,
        per_device_train_batch_size=options.batch_size,
        per_device_eval_batch_size=options.batch_size,
        gradient_accumulation_steps=options.accumulate,
        learning_rate=options.learning_rate,
        warmup_steps=round(options.warmup_share * steps),
        bf16=_has_bfloat16(uses_cpu) if options.precision == "auto" else options.precision == "bfloat16",
        use_cpu=uses_cpu,
        seed=options.seed % 2**32,
        remove_unused_columns=False,
        label_names=["labels"],
        prediction_loss_only=True,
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


def _some_of(split: "Dataset | None", most: int) -> "Dataset | None":
    """Evenly spaced, since packs that were not shuffled follow their sources' order."""
    if not split or not most:
        return None
    return split.select(np.linspace(0, len(split) - 1, min(most, len(split)), dtype=int), keep_in_memory=True)
