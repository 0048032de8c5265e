"""Reading a test set's texts as *phrases* of about eight words, which share their text's length as their weight.

Lengths are in hashed words. Those are single characters in a script without spaces, so each text has a *scale*: how
many of them make a word.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import islice

import numpy as np
import pyarrow.compute as pc
import regex
import xxhash

from hf_dataprep.cleaning.personal import MAY_HOLD, find_personal, replace_spans
from hf_dataprep.cleaning.phrases import Amounts, Flags, Hashed, Numbers, WordStream, spread
from hf_dataprep.cleaning.repair import repair_texts
from hf_dataprep.cleaning.row_parts import Part, Role, parts_of, with_licence_apart
from hf_dataprep.cleaning.words import hash_words
from hf_dataprep.io.arrow import text_array
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.pipeline.scratch import Scratch
from hf_dataprep.pipeline.stage import Batch, Outcome, Stage

PHRASE_WORDS = 8
_PHRASE_SIZES = np.array([3, 4, 5, 6, 7, 8, 12, 16, 24])  # each costs a pass over the data
LEAST_PHRASE = 3

_PLACEHOLDER = regex.compile(r"<[A-Z_]+_\d+>")
_GAP = "\0"  # stands for personal data. No phrase crosses it

_CHARACTERS_IN_A_WORD = {
    regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]+"): 1.5,
    regex.compile(r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]+"): 4,
}


@dataclass(frozen=True)
class HashedTexts:
    """Of some rows, in order. A row comes once in each *form*: as it is, and as `clean` would rewrite it."""

    rows: np.ndarray
    row_digests: np.ndarray
    starts_form: np.ndarray
    roles: np.ndarray
    sizes: np.ndarray  # of what its phrases cover
    scales: np.ndarray
    wholes: np.ndarray  # a hash of all its words
    form_wholes: np.ndarray  # and of all that its form has, apart from the settings
    phrase_counts: np.ndarray
    # These have an entry for each phrase of each text.
    phrases: np.ndarray
    phrase_sizes: np.ndarray
    weights: np.ndarray

    @property
    def words(self) -> Amounts:
        return np.asarray(self.sizes / self.scales)

    @property
    def forms(self) -> Numbers:
        return np.cumsum(self.starts_form) - 1

    @property
    def is_question(self) -> Flags:
        return np.asarray(self.roles <= Role.OPENING)

    @property
    def is_in_chat(self) -> Flags:
        return self.sum_in_form(self.roles == Role.TURN) > 0

    def sum_in_form(self, values: Amounts | Flags) -> Amounts:
        return np.bincount(self.forms, values).astype(np.float64)[self.forms]

    def least_in_form(self, values: Amounts) -> Amounts:
        return np.minimum.reduceat(values, np.flatnonzero(self.starts_form))[self.forms]


def _forms_of(texts: list[str]) -> list[list[str]]:
    """Either set may have been repaired or redacted without the other."""
    repaired = repair_texts(texts)
    may_hold = pc.match_substring_regex(text_array(repaired), f"{MAY_HOLD}|{_PLACEHOLDER.pattern}").to_pylist()
    return [texts, repaired, [_with_gaps(text) if may else text for text, may in zip(repaired, may_hold, strict=True)]]


def _with_gaps(text: str) -> str:
    return _PLACEHOLDER.sub(_GAP, replace_spans(text, find_personal(text), lambda _: _GAP))


def _scale_of(text: str, size: int) -> float:
    words = float(size)
    if not text.isascii():
        for script, characters in _CHARACTERS_IN_A_WORD.items():
            words -= sum(map(len, script.findall(text))) * (1 - 1 / characters)
    return size / max(words, size / max(_CHARACTERS_IN_A_WORD.values())) if size else 1


@dataclass(frozen=True)
class _ReadTexts(Stage[Batch, HashedTexts]):
    label = "Reading the test set"
    reads = "rows"
    text_columns: Sequence[str]

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[HashedTexts]:
        by_row = [with_licence_apart(parts_of(row, self.text_columns)) for row in batch.rows]
        every_form = list(map(iter, _forms_of([part.text for own in by_row for part in own])))
        parts: list[Part] = []
        rows, starts_form, digests = [], [], []
        for number, own in enumerate(by_row):
            digests.append(xxhash.xxh3_64_intdigest(_GAP.join(part.text for part in own).encode()))
            for form in dict.fromkeys(tuple(islice(texts, len(own))) for texts in every_form):
                parts += [Part(part.role, text) for part, text in zip(own, form, strict=True)]
                rows += [number] * len(form)
                starts_form += [index == 0 for index in range(len(form))]
        numbers = np.array(rows, np.int64)
        return Outcome(_hashed(parts, numbers, np.array(digests, np.uint64)[numbers], np.array(starts_form, bool)))


def _hashed(parts: list[Part], rows: Numbers, row_digests: Hashed, starts_form: Flags) -> HashedTexts:
    fragments = [part.text.split(_GAP) for part in parts]
    owners = np.repeat(np.arange(len(parts)), np.array(list(map(len, fragments)), np.int64))
    words = hash_words(text_array([fragment for some in fragments for fragment in some]))
    stream = WordStream(words.values)
    bounds = words.bounds[np.searchsorted(owners, np.arange(len(parts) + 1))]
    scales = np.array([_scale_of(part.text, size) for part, size in zip(parts, np.diff(bounds).tolist(), strict=True)])

    lengths = np.where(words.counts >= LEAST_PHRASE, words.counts, 0)
    longest = np.minimum(lengths, PHRASE_WORDS * scales[owners] + 2)
    sizes = _PHRASE_SIZES[np.searchsorted(_PHRASE_SIZES, longest, "right") - 1]
    counts = np.where(lengths > 0, lengths - sizes + 1, 0)
    fragment, starts = spread(words.bounds[:-1], counts)

    roles = np.array([part.role for part in parts], np.int64)
    forms = np.cumsum(starts_form) - 1
    form_starts = bounds[:-1][starts_form]
    form_sizes = np.bincount(forms, np.diff(bounds) * (roles != Role.SETTING)).astype(np.int64)
    return HashedTexts(
        rows=rows,
        row_digests=row_digests,
        starts_form=starts_form,
        roles=roles,
        sizes=np.bincount(owners, lengths),
        scales=scales,
        wholes=stream.wholes(bounds[:-1], bounds[1:]),
        form_wholes=stream.wholes(form_starts, form_starts + form_sizes)[forms],
        phrase_counts=np.bincount(owners, counts).astype(np.int64),
        phrases=stream.phrases(starts, sizes[fragment]),
        phrase_sizes=sizes.astype(np.uint8)[fragment],
        weights=(lengths[fragment] / counts[fragment]).astype(np.float32),
    )


def read_texts(corpus: Corpus, text_columns: Sequence[str]) -> HashedTexts | None:
    """None if there are none."""
    batches = [
        replace(scanned.value, rows=scanned.row_numbers[scanned.value.rows])
        for scanned in corpus.scan(_ReadTexts(list(text_columns)))
        if len(scanned.value.rows)
    ]
    if not batches:
        return None
    return HashedTexts(
        *(np.concatenate([getattr(one, field.name) for one in batches]) for field in fields(HashedTexts))
    )
