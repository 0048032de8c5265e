"""Opening what `pack` made, and checking that it fits a model."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hf_dataprep.bpe.identity import has_digest, has_other_tokens
from hf_dataprep.errors import DataprepError, first_line
from hf_dataprep.io.output.reports import Report, read_report
from hf_dataprep.io.storage.artifacts import local_folder
from hf_dataprep.io.storage.names import public_name
from hf_dataprep.io.storage.ownership import REPORT_FILE
from hf_dataprep.trainset.job import Packed

if TYPE_CHECKING:
    from datasets import Dataset
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

_PACKS_AT_ONCE = 256


@dataclass(frozen=True)
class Packs:
    name: str
    report: Report
    train: "Dataset"
    validation: "Dataset | None"

    @classmethod
    def open(cls, given: object, scratch: Path) -> "Packs":
        """A folder's rows are mapped from a copy in `scratch`, so they need not fit in memory."""
        if isinstance(given, Packed):
            packs = cls("<result of pack>", given.report, given.dataset, given.validation)
        else:
            folder = local_folder(given, "set of packs", [REPORT_FILE, "data/*"], repo_type="dataset")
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

    def check_model(self, model: "PreTrainedModel", model_name: str) -> None:
        from hf_dataprep.scoring.losses import check_is_causal, context_length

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


def _read_folder(folder: Path, name: str, scratch: Path) -> Packs:
    report = read_report(folder)
    if report["command"] != "pack":
        raise DataprepError(f"{name} was made by {report['command']}, and holds no packs. Pack it first.")
    train = _read_split(folder, report, "train", scratch)
    if train is None or len(train) != report.get("packs"):
        raise DataprepError(f"The packs in {name} are not those that its report lists. Fetch or write them again.")
    return Packs(name, report, train, _read_split(folder, report, "validation", scratch))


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
