"""What the results of `extend_vocab` and `prune_vocab` share."""

import tempfile
from abc import abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from hf_dataprep.bpe.editing.bases import Base
from hf_dataprep.bpe.loading import load_tokenizer
from hf_dataprep.io.output.reports import Report
from hf_dataprep.io.storage.location import Location
from hf_dataprep.jobs.results import Result

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase


class ChangedTokenizer(Result):
    """`model` is the resized model that `save` writes beside the tokenizer, if there is one."""

    model: "PreTrainedModel | None"

    def __init__(self, report: Report, inputs: Iterable[Location], base: Base) -> None:
        super().__init__(report, inputs)
        self.model = None
        self._base = base

    @abstractmethod
    def _write_tokenizer(self, folder: Path) -> None: ...

    def _reloaded_tokenizer(self) -> "PreTrainedTokenizerBase":
        """It is loaded from files, so that it is the very tokenizer that a saved folder gives."""
        with tempfile.TemporaryDirectory() as folder:
            self._write_tokenizer(Path(folder))
            tokenizer = load_tokenizer(folder)
        tokenizer.name_or_path = ""
        tokenizer.init_kwargs["name_or_path"] = ""
        return tokenizer

    def _write_model(self, folder: Path) -> None:
        if self.model is not None:
            from hf_dataprep.bpe.editing.saved_models import save_model

            save_model(folder, self.model)
