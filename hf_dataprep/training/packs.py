"""Opening what `pack` made, and checking that it fits a model."""

import glob
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow.compute as pc

from hf_dataprep.bpe.loading import digest, serialize
from hf_dataprep.errors import DataprepError, first_line
from hf_dataprep.io.output.reports import Report, read_report
from hf_dataprep.io.storage.artifacts import local_folder
from hf_dataprep.io.storage.names import public_name
from hf_dataprep.io.storage.ownership import REPORT_FILE
from hf_dataprep.trainset.job import Packed

if TYPE_CHECKING:
    from datasets import Dataset
    from transformers import PreTrainedModel, PreTrainedTokenizerBase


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
            packs = cls("result of pack", given.report, given.dataset, given.validation)
        else:
            folder = local_folder(given, "set of packs", [REPORT_FILE, "data/*"], repo_type="dataset")
            report = read_report(folder)
            if report["command"] != "pack":
                raise DataprepError(f"{given} was made by {report['command']}, and holds no packs. Pack it first.")
            train, validation = (_read_split(folder, report, split, scratch) for split in ("train", "validation"))
            packs = cls(public_name(str(given)), report, train, validation)
        if not packs.train:
            raise DataprepError(f"{packs.name} has no packs to train on.")
        if packs.report["pictures"]:
            raise DataprepError(f"{packs.name} holds pictures. Train on those with `Trainer` and `PackedCollator`.")
        return packs

    def check_tokenizer(self, tokenizer: "PreTrainedTokenizerBase", model_name: str) -> None:
        made_with = self.report["options"]
        serialized = serialize(tokenizer)
        if serialized and made_with["tokenizer_digest"] != digest(serialized):
            raise DataprepError(
                f"{self.name} was packed with {made_with['tokenizer']}, which is not the tokenizer of {model_name}. "
                "Pack again with that one. If the ids do mean the same, give `check_tokenizer=False`."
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


def _read_split(folder: Path, report: Report, split: str, scratch: Path) -> "Dataset | None":
    from datasets import Dataset

    files = [folder / name for name in report["files"] if name.startswith(f"data/{split}-")]
    if not files:
        return None
    try:
        return Dataset.from_parquet([glob.escape(str(file)) for file in files], cache_dir=str(scratch))
    except Exception as error:  # `datasets` wraps whatever went wrong in an error of its own
        cause = first_line(error.__cause__ if isinstance(error.__cause__, Exception) else error)
        raise DataprepError(f"The packs in {folder} cannot be read: {cause}. Fetch or write them again.") from None
