"""`train_model`: packs and a model in, a trained model out."""

import logging
import math
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hf_dataprep.chat.chat_format import ChatFormat
from hf_dataprep.chat.template_choice import detect_template
from hf_dataprep.core.options import takes
from hf_dataprep.core.wording import counted
from hf_dataprep.errors import DataprepError, first_line
from hf_dataprep.io.downloads import local_folder
from hf_dataprep.io.guard import REPORT_FILE
from hf_dataprep.io.location import Location, PathOrUrl, as_path_or_url, public_name
from hf_dataprep.model.arguments import ModelResult, ModelWithTokenizer, model_name
from hf_dataprep.model.exposure import remember_training
from hf_dataprep.model.options import TrainModelOptions, is_main_process
from hf_dataprep.packing.job import Packed
from hf_dataprep.pipeline.options import named_locations
from hf_dataprep.pipeline.results import records_history
from hf_dataprep.publish.cards import write_model_card
from hf_dataprep.publish.reports import Report, make_report, read_report
from hf_dataprep.tokenizer.identity import has_digest, has_other_tokens

if TYPE_CHECKING:
    from datasets import Dataset
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

logger = logging.getLogger(__name__)

_PACKS_AT_ONCE = 256


class TrainedModel(ModelResult):
    """`model` and `tokenizer` are ordinary transformers objects. The result can be given to `evaluate` or `push`.

    `report["training"]` has these keys. Losses are in nats for each learned token.

    | Key | Holds |
    |---|---|
    | `steps`, `epochs`, `packs_used` | How far it went. A pack that is used twice counts once |
    | `tokens` | Those that the model read, without padding |
    | `precision`, `processes` | Those that were used |
    | `resumed_at` | The step that it went on from, or None |
    | `weights`, `weights_trained`, `new_rows_trained`, `is_adapter` | What was trained |
    | `loss_check` | The model's `own` loss and the one that was `used`, on a short text |
    | `losses` | Up to 100 points, each with its `step` and the mean `loss` since the point before |
    | `validation` | `packs`, `loss_before` and `loss_after`, or None |
    """

    model: "PreTrainedModel"

    def __init__(
        self, report: Report, inputs: Iterable[Location], model: "PreTrainedModel", start: ModelWithTokenizer
    ) -> None:
        super().__init__(report, inputs)
        self.model = model
        self._start = start

    @property
    def tokenizer(self) -> "PreTrainedTokenizerBase":
        return self._start.tokenizer

    def save(self, folder: PathOrUrl, overwrite: bool = False) -> Any:
        """Write the model, its tokenizer, a card and the report. Of several processes, only the first writes.

        Example:
            hd.train_model("packs", "HuggingFaceTB/SmolLM2-135M", lora=16).save("trained")
        """
        if self.report["training"]["processes"] > 1 and not is_main_process():
            return as_path_or_url(folder)
        return super().save(folder, overwrite)

    def __str__(self) -> str:
        run = self.report["training"]
        losses = [point["loss"] for point in run["losses"]]
        few = math.ceil(len(losses) / 10)  # a single step's loss says more about its batch than about the model
        reached = f"{run['packs_used']:,}" if run["epochs"] < 1 else "all"
        lines = [
            f"{counted(run['steps'], 'step')} in {run['precision']}, on {run['tokens']:,} tokens "
            f"({reached} of the {counted(self.report['rows_in'], 'pack')})",
            f"Training loss: {fmean(losses[:few]):.3f} at first, {fmean(losses[-few:]):.3f} at the end",
        ]
        if run["epochs"] > 1:
            lines[0] = f"{run['epochs']:.3g} epochs: {lines[0]}"
        if run["weights_trained"] < run["weights"] or self.report["options"]["lora"]:
            lines.insert(1, _what_was_trained(self.report))
        if validation := run["validation"]:
            lines.append(
                f"Validation loss: {validation['loss_before']:.3f} before, {validation['loss_after']:.3f} after "
                f"({counted(validation['packs'], 'pack')})"
            )
        return "\n".join(lines)

    def _write_tokenizer(self, folder: Path) -> None:
        self._start.write_tokenizer(folder)

    def _write_card(self, folder: Path) -> None:
        from hf_dataprep.publish.plots import plot_curve

        points = [(point["step"], point["loss"]) for point in self.report["training"]["losses"]]
        plot_curve(folder / "loss.png", points, "step", "training loss, in nats a token")
        trained = _what_was_trained(self.report)
        write_model_card(
            folder, "model/trained.md.jinja", self.report, ["continued-training"], what_was_trained=trained
        )


def _what_was_trained(report: Report) -> str:
    run = report["training"]
    count = f"{run['weights_trained']:,}"
    if rank := report["options"]["lora"]:
        rows = f" and the rows of {counted(run['new_rows_trained'], 'new token')}" if run["new_rows_trained"] else ""
        return f"LoRA adapters of rank {rank}{rows} were trained ({count} weights), and merged into the model."
    if run["is_adapter"]:
        return f"Only an adapter was trained ({count} weights). It is saved without its base."
    if run["weights_trained"] < run["weights"]:
        return f"{count} of its {run['weights']:,} weights were trained. The others were frozen."
    return "Every weight was trained."


@takes(TrainModelOptions)
@records_history(text_from=["packs"], model_from=["model"])
def train_model(options: TrainModelOptions) -> TrainedModel:
    """Train a causal model on packs with `Trainer`, which has no weight decay and clips gradients to a norm of 1.

    In Python, `packs` may be the result of `pack`, and `model` a result that holds a model or a pair (model,
    tokenizer). A loaded model is changed in place, even by an interrupted run without `lora`.

    The loss is the mean over all the learned tokens of an update, so only the product of `batch_size`, `accumulate` and
    the number of processes matters to it. With `output_router_logits` on, the experts' balancing loss is added, and is
    left out of the reported figures.

    `lora` adapts every linear layer but the head, with an alpha of twice the rank. It also trains the rows of the ids
    that the model's config lists, as in `"new_token_rows": [[49152, 51152]]`. `extend_vocab` sets that key, and you may
    too. For other settings, give your own (peft_model, tokenizer), whose adapter is then saved without its base.

    A run goes on from a checkpoint only if the packs, the options, the starting weights, the number of processes and
    the libraries' versions are the same. On one CPU, the same seed gives the same weights.

    Example:
        packs = hd.pack("picked", "HuggingFaceTB/SmolLM2-135M", max_length=1024, validation_share=0.02)
        hd.train_model(packs, "HuggingFaceTB/SmolLM2-135M", steps=500).save("trained")
    """
    name = model_name(options.model)
    with tempfile.TemporaryDirectory(prefix="hf-dataprep-", ignore_cleanup_errors=True) as scratch:
        packs = _Packs.open(options.packs, Path(scratch))
        start = ModelWithTokenizer(options.model, name)
        packs.check_tokenizer(start.tokenizer, name, tokens_only=not options.check_tokenizer)
        packs.warn_of_another_format(start.tokenizer, name)

        # These load torch, so they wait until the packs have passed.
        from hf_dataprep.model.lora import check_can_adapt
        from hf_dataprep.model.saving import open_model
        from hf_dataprep.model.token_tables import unwrapped
        from hf_dataprep.model.trainer import run_trainer

        model = open_model(start.model, to_save=True)
        packs.check_model(model, name)
        if options.lora:
            check_can_adapt(model, name)
        run = run_trainer(model, name, start.tokenizer, packs.train, packs.validation, options)
        num_packs = len(packs.train)

    if packs.chat_format:
        start.take_template(packs.chat_format)
        _add_stops(unwrapped(model), packs.chat_format.stop_token_ids)
    report = make_report(
        "train",
        options=options.settings(),
        inputs=[{"role": "packs", "name": packs.name, "bytes": None, "digest": None, "rows": num_packs}],
        rows_in=num_packs,
        rows_out=run["packs_used"],
        left_out={"not reached in these steps": num_packs - run["packs_used"]},
        skipped=[],
        sections={
            "model": {"name": name, "class": type(unwrapped(model)).__name__},
            "training": run,
            "has_chat_template": bool(packs.chat_format and packs.chat_format.templates),  # that of the packs
        },
    )
    if is_main_process():
        remember_training(report, model, options.packs, options.model)
    return TrainedModel(report, named_locations(options.inputs()), model, start)


def _add_stops(model: "PreTrainedModel", stop_ids: Sequence[int]) -> None:
    """Those that it had stay, since it may still end a document with one."""
    if not model.can_generate():
        return
    own = model.generation_config.eos_token_id
    own_ids = [own] if isinstance(own, int) else list(own or ())
    if not set(stop_ids) <= set(own_ids):
        model.generation_config.eos_token_id = list(dict.fromkeys([*stop_ids, *own_ids]))
        model.generation_config._from_model_config = False  # or transformers may make it anew from config.json


@dataclass(frozen=True)
class _Packs:
    """What `pack` made."""

    name: str
    report: Report
    train: "Dataset"
    validation: "Dataset | None"
    chat_format: ChatFormat | None

    @classmethod
    def open(cls, given: object, scratch: Path) -> "_Packs":
        """A folder's rows are mapped from a copy in `scratch`, so they need not fit in memory."""
        if isinstance(given, Packed):
            packs = cls("<result of pack>", given.report, given.dataset, given.validation, given.chat_format)
        else:
            folder = local_folder(given, "set of packs", [REPORT_FILE, "data/*", "*.jinja"], repo_type="dataset")
            packs = _read_folder(folder, public_name(str(given)), scratch)
        if not packs.train:
            raise DataprepError(f"{packs.name} has no packs to train on.")
        if packs.report.get("pictures"):
            raise DataprepError(f"{packs.name} holds pictures. Train on those with `Trainer` and `PackedCollator`.")
        return packs

    def check_tokenizer(self, tokenizer: "PreTrainedTokenizerBase", model_name: str, tokens_only: bool) -> None:
        """With `tokens_only`, the tokenizer may cut text in another way, and may have further tokens."""
        stated = self.report["options"].get("tokenizer_digest")
        if has_digest(tokenizer, stated):
            return
        refusal = f"{self.name} was packed with a tokenizer that is not the tokenizer of {model_name}"
        if has_other_tokens(tokenizer, stated):
            raise DataprepError(f"{refusal}: its ids are other tokens. Pack again with the model's.")
        if not tokens_only:
            raise DataprepError(
                f"{refusal}. Pack again with the model's. If the ids do mean the same, give `check_tokenizer=False`."
            )

    def warn_of_another_format(self, tokenizer: "PreTrainedTokenizerBase", model_name: str) -> None:
        """Mistral's formats are no Jinja templates, so they cannot be saved with a tokenizer that lacks them."""
        used = self.report["options"].get("template")
        if self.chat_format and not self.chat_format.templates and used != detect_template(tokenizer):
            logger.warning(
                f"The chats are in Mistral's format {used}, and the tokenizer of {model_name} will not write that one. "
                "To save the format with the model, pack again with a `chat_template`."
            )

    def check_model(self, model: "PreTrainedModel", model_name: str) -> None:
        from hf_dataprep.model.losses import check_is_causal
        from hf_dataprep.model.running import context_length

        check_is_causal(model, model_name)
        rows = len(model.get_input_embeddings().weight)
        limit = context_length(model)
        for split in filter(None, [self.train, self.validation]):
            highest_id = _highest(split, "input_ids")
            if highest_id >= rows:
                raise DataprepError(
                    f"{model_name} has {rows:,} embedding rows, and {self.name} holds the id {highest_id}. "
                    "Resize the model."
                )
            longest = _highest(split, "seq_lengths")
            if limit is not None and longest > limit:
                raise DataprepError(
                    f"{model_name} takes {limit:,} tokens, and {self.name} holds a sequence of {longest:,}. "
                    f"Pack again, with a max_length of at most {limit}."
                )


def _highest(split: "Dataset", column: str) -> int:
    return int(pc.max(pc.list_flatten(split.data.column(column))).as_py())


def _read_folder(folder: Path, name: str, scratch: Path) -> _Packs:
    report = read_report(folder)
    if report["command"] != "pack":
        raise DataprepError(f"{name} was made by {report['command']}, and holds no packs. Pack it first.")
    train = _read_split(folder, report, "train", scratch)
    if train is None or len(train) != report.get("packs"):
        raise DataprepError(f"The packs in {name} are not those that its report lists. Fetch or write them again.")
    return _Packs(
        name, report, train, _read_split(folder, report, "validation", scratch), ChatFormat.read(folder, report)
    )


def _read_split(folder: Path, report: Report, split: str, scratch: Path) -> "Dataset | None":
    """`Dataset.from_parquet` would not notice a changed byte, since it checks no page's checksum."""
    from datasets import Dataset

    names = [name for name in report["files"] if name.startswith(f"data/{split}-")]
    if not names:
        return None
    batches = (batch for name in names for batch in _read_file(folder / name))
    first = next(batches, None)
    if first is None:
        return None
    copy = str(scratch / f"{split}.arrow")
    with pa.OSFile(copy, "wb") as file, pa.ipc.new_stream(file, first.schema) as writer:
        for batch in chain([first], batches):
            writer.write_batch(batch)
    return Dataset.from_file(copy)


def _read_file(file: Path) -> Iterator[pa.RecordBatch]:
    try:
        with pq.ParquetFile(file, page_checksum_verification=True) as reader:
            yield from reader.iter_batches(_PACKS_AT_ONCE)
    except (OSError, pa.ArrowException) as error:
        cause = first_line(error) if file.exists() else "it is missing"
        raise DataprepError(f"{file} cannot be read: {cause}. Fetch or write the packs again.") from None
