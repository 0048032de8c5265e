"""What `train_tokenizer` returns."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from hf_dataprep.bpe.chunks.chunk_table import ChunkTable
from hf_dataprep.bpe.mana.spec import Spec
from hf_dataprep.bpe.mana_folder import save_mana
from hf_dataprep.bpe.publishing import example_words, write_card
from hf_dataprep.bpe.training.count_tables import write_counts
from hf_dataprep.cards.about import WORDS_TO_DETECT_BY, detect_languages
from hf_dataprep.io.output.reports import Report
from hf_dataprep.io.storage.location import Location, PathOrUrl
from hf_dataprep.io.storage.writing import Draft, finished_file
from hf_dataprep.jobs.results import Result

if TYPE_CHECKING:
    from hf_dataprep.bpe.mana.tokenization_mana import ManaTokenizer


class TrainedTokenizer(Result):
    """`tokenizer` is the `ManaTokenizer`, and `spec` the content of its `tokenizer.json`.

    It can be the tokenizer of another job.
    """

    spec: Spec

    def __init__(
        self, report: Report, inputs: Iterable[Location], spec: Spec, chunks: ChunkTable, pattern: str
    ) -> None:
        super().__init__(report, inputs)
        self.spec = spec
        self._chunks = chunks
        self._pattern = pattern

    @cached_property
    def tokenizer(self) -> "ManaTokenizer":
        from hf_dataprep.bpe.mana.tokenization_mana import ManaTokenizer

        tokenizer = ManaTokenizer(spec=self.spec)
        tokenizer.origin_report = self.report  # for its card, if it is pushed
        return tokenizer

    def save_counts(self, file: PathOrUrl, overwrite: bool = False) -> Path | str:
        """Write the chunk counts, from before `freq_cutoff`, as a CSV file that can be trained on again.

        Returns the file as a `Path`, or the URL that it was given.
        """
        with finished_file(file, overwrite, self._inputs) as draft:
            write_counts(draft, self._chunks, self._pattern)
        return str(file) if "://" in str(file) else Path(file)

    def _write(self, draft: Draft) -> None:
        save_mana(self.spec, draft.path)
        write_card(draft.path, self.report, self.spec)

    def _languages(self) -> list[str]:
        return detect_languages(example_words(self.spec, count=WORDS_TO_DETECT_BY))

    def __str__(self) -> str:
        report = self.report
        lines = [super().__str__(), f"{report['vocab_size']:,} entries from {report['chunks']['distinct']:,} chunks"]
        compression = report["compression"]
        if compression:
            for figures in compression["tokenizers"]:
                lines.append(
                    f"{figures['name']}: {figures['bytes_per_token']:.2f} bytes a token, "
                    f"{figures['tokens_per_word']:.2f} tokens a word ({compression['text']})"
                )
        return "\n".join(lines)
