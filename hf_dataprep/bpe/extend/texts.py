"""The texts that an extension is learned from and measured on, each reduced to the counts of its chunks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from hf_dataprep.bpe.chunks.chunk_table import ChunkTable
from hf_dataprep.bpe.editing.chunking import Chunker, CountedText
from hf_dataprep.bpe.extend.control import CONTROL_TEXT
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.corpus import Corpus


@dataclass
class NamedText:
    name: str  # its role, as the report calls it
    counted: CountedText


def count_corpus(name: str, corpus: Corpus, chunker: Chunker, text_columns: Sequence[str] | None) -> NamedText:
    counted = _add_up(corpus.scan_texts(chunker.count, "Counting", text_columns, repr(chunker), combine=_add_up))
    if len(counted.chunks.weights) == 0:
        raise DataprepError(f"The {name} is empty. Check the data and `text_columns`.")
    return NamedText(name, counted)


def built_in_control(chunker: Chunker) -> NamedText:
    return NamedText("built-in control text", chunker.count(pa.array([CONTROL_TEXT], pa.large_string())))


def _add_up(parts: Iterable[CountedText]) -> CountedText:
    table = ChunkTable()
    added_tokens = 0
    for chunks, added_in_part in parts:
        table.add(*chunks)
        added_tokens += added_in_part
    return CountedText(table.compact(), added_tokens)
