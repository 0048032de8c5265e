"""The texts that an extension is learned from and measured on, each reduced to the counts of its chunks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hf_dataprep.bpe.chunks.chunk_table import ChunkTable
from hf_dataprep.bpe.editing.chunking import Chunker, CountedText
from hf_dataprep.bpe.extend.control import CONTROL_TEXT
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.rows.arrow import text_array
from hf_dataprep.io.scan.batch import Batch
from hf_dataprep.io.scan.corpus import Corpus
from hf_dataprep.io.scan.scratch import Scratch
from hf_dataprep.io.scan.stage import CombiningStage, Outcome


@dataclass
class NamedText:
    name: str  # its role, as the report calls it
    counted: CountedText


@dataclass(frozen=True)
class CountChunks(CombiningStage[Batch, CountedText]):
    label = "Counting"
    chunker: Chunker

    def prepare(self) -> None:
        self.chunker.count(text_array(["a"]))

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[CountedText]:
        return Outcome(self.chunker.count(batch.texts))

    def combine(self, values: Sequence[CountedText]) -> CountedText:
        return _add_up(values)


def count_corpus(name: str, corpus: Corpus, chunker: Chunker) -> NamedText:
    counted = _add_up(scanned.value for scanned in corpus.scan(CountChunks(chunker)))
    if len(counted.chunks.weights) == 0:
        raise DataprepError(f"The {name} is empty. Check the data and `text_columns`.")
    return NamedText(name, counted)


def built_in_control(chunker: Chunker) -> NamedText:
    return NamedText("built-in control text", chunker.count(text_array([CONTROL_TEXT])))


def _add_up(parts: Iterable[CountedText]) -> CountedText:
    table = ChunkTable()
    added_tokens = 0
    for part in parts:
        table.add(*part.chunks)
        added_tokens += part.added_tokens
    return CountedText(table.compact(), added_tokens)
