"""Reads the texts of `like`."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import xxhash

from hf_dataprep.cleaning.editing import Editor
from hf_dataprep.cleaning.quality.profile import LEAST_WORDS
from hf_dataprep.cleaning.words import hash_words
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.rows.arrow import text_array
from hf_dataprep.io.scan.batch import Batch
from hf_dataprep.io.scan.corpus import Corpus
from hf_dataprep.io.scan.scratch import Scratch
from hf_dataprep.io.scan.stage import Outcome, Stage

LEAST_TEXTS = 100
MOST_TEXTS = 4000
_MOST_CHARACTERS = 20_000  # of each


@dataclass(frozen=True)
class _ReadTexts(Stage[Batch, list[str]]):
    label = "Reading the sample"
    editor: Editor

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[list[str]]:
        texts = [text[:_MOST_CHARACTERS] for text in self.editor.edit(batch.texts).texts.to_pylist()]
        long_enough = np.flatnonzero(hash_words(text_array(texts)).counts >= LEAST_WORDS)
        return Outcome([texts[index] for index in long_enough])


def read_sample(like: Corpus, editor: Editor) -> pa.Array:
    """Its distinct texts, edited as the data will be. A hash orders them, so the rows' order does not matter."""
    texts: dict[int, str] = {}
    for scanned in like.scan(_ReadTexts(editor)):
        texts |= {xxhash.xxh3_64_intdigest(text.encode()): text for text in scanned.value}
        texts = dict(sorted(texts.items())[:MOST_TEXTS])
    if len(texts) < LEAST_TEXTS:
        raise DataprepError(
            f"`like` is too small to set limits from: it has {len(texts)} different texts of {LEAST_WORDS} words or "
            f"more, and needs {LEAST_TEXTS}. Add some, cut long ones with `passage_length`, or leave `like` out."
        )
    return text_array(list(texts.values()))
