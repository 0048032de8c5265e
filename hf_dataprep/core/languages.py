"""Which language a text is in, by py3langid's model: naive Bayes on byte n-grams, which an automaton finds.

A text is judged by a few excerpts, so a book costs no more than a page. A kernel reads the model for corpora. The
library's own code, which is its plain twin, serves for the few lines that a card needs.
"""

import unicodedata
import uuid
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.core.cache import cache_folder
from hf_dataprep.core.kernels import kernel
from hf_dataprep.core.workers import unlocked_cached_property
from hf_dataprep.errors import DataprepError

UNKNOWN = "und"

_EXCERPTS = 5
_EXCERPT_CHARACTERS = 160
_CARD_EXCERPTS = 20
_LEAST_CARD_SHARE = 0.2
_LEAST_CERTAINTY = 0.3  # below this, a text has no language that can be told
_ODDS_OF_WANTED = 5  # a word or two fit many languages, and are more likely to be in one that the user named

# The model tells varieties apart. Each is reported as the language whose code people know, and counts as that too.
_PART_OF = {"ary": "ar", "arz": "ar", "wuu": "zh", "yue": "zh", "hbo": "he", "sdh": "ku", "uzs": "uz"}
_PART_OF |= {"fuv": "ff", "gug": "gn", "kik": "ki", "zxx": UNKNOWN}
# The model's "no" is Bokmål.
_LABELS_OF = {"no": ("no", "nn"), "nb": ("no",), "fil": ("tl",)}

_LANES = 16
_STEP = 1 / 16  # log probabilities are kept as bytes, in these steps below 0
_RARE_COST = 2.5 / _STEP  # an n-gram is rare in a language if it costs this much more than the mean


class _Model(NamedTuple):
    labels: NDArray[np.str_]
    priors: NDArray[np.float32]
    costs: NDArray[np.uint8]  # by n-gram and label
    moves: NDArray[np.uint32]  # the automaton's next state, by row * 256 + byte
    rows: NDArray[np.uint16]  # by state
    ngrams: NDArray[np.int32]  # by state, the one that ends there, or -1
    mean_costs: NDArray[np.float32]  # by label, of an n-gram of its own text


class Reading:
    """What the model makes of some texts. Each result has an entry for each text."""

    def __init__(self, texts: Sequence[str]) -> None:
        by_text = [_excerpts(text, _EXCERPTS) for text in texts]
        excerpts = [excerpt for some in by_text for excerpt in some]
        self._bounds = np.cumsum([0, *map(len, by_text)])  # of each text's excerpts
        offsets = np.cumsum([0, *map(len, excerpts)])
        self._offsets = offsets[self._bounds]  # of each text's bytes

        model = _model()
        self._ngrams = _find_ngrams(
            np.frombuffer(b"".join(excerpts), np.uint8), offsets, model.moves, model.rows, model.ngrams
        )
        scores = _score(self._ngrams, offsets, model.priors, model.costs)
        chances = np.exp(scores - scores.max(axis=1, keepdims=True))
        self._chances = chances / chances.sum(axis=1, keepdims=True)  # by excerpt and label

    def languages(self) -> NDArray[np.str_]:
        """The main one, by its ISO 639-1 code where it has one. It is "und" if there is too little to tell."""
        codes = np.array([_PART_OF.get(label, label) for label in _model().labels.tolist()])
        main = codes[self._by_label.argmax(axis=1)]
        certainties = (self._by_label * (codes == main[:, None])).sum(axis=1)
        return np.where(certainties < _LEAST_CERTAINTY, UNKNOWN, main)

    def shares_in(self, wanted: Collection[str]) -> NDArray[np.float64]:
        """How much is in those languages. An excerpt counts by its odds against the likeliest other one."""
        is_wanted = np.isin(_model().labels, [label for code in wanted for label in _labels_of(code)])
        ours = _ODDS_OF_WANTED * self._chances[:, is_wanted].max(axis=1, initial=0).astype(np.float64)
        other = self._chances[:, ~is_wanted].max(axis=1, initial=0)
        return np.add.reduceat(ours / (ours + other), self._bounds[:-1]) / np.diff(self._bounds)

    def strangeness(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The share of the n-grams that are rare in the main language, and of the bytes at which none ends."""
        model = _model()
        labels = self._by_label.argmax(axis=1)
        known, rare = _count_rare(self._ngrams, self._offsets, labels, model.costs, model.mean_costs + _RARE_COST)
        return rare / np.maximum(known, 1), 1 - known / np.maximum(np.diff(self._offsets), 1)

    @unlocked_cached_property
    def _by_label(self) -> NDArray[np.float64]:
        return np.add.reduceat(self._chances, self._bounds[:-1]) / np.diff(self._bounds)[:, None]


def languages_of(texts: Sequence[str]) -> list[str]:
    return list(Reading(texts).languages().tolist())


def main_languages(text: str) -> list[str]:
    """Those of a fifth or more of the text, commonest first. It needs no kernel."""
    if not text.strip():
        return []
    from py3langid.langid import LanguageIdentifier

    model = _model()
    identifier = LanguageIdentifier(
        _LogProbabilities(model.costs),
        model.priors,
        model.labels.tolist(),
        model.moves.data,
        model.ngrams.data,
        tk_row=model.rows.tolist(),
        norm_probs=True,
        min_confidence=0.5,
    )
    labels = [identifier.classify(excerpt)[0] for excerpt in _excerpts(text, _CARD_EXCERPTS)]
    counts = Counter(_PART_OF.get(label, label) for label in labels)
    common = [code for code, count in counts.most_common() if count >= _LEAST_CARD_SHARE * len(labels)]
    return [code for code in common if code != UNKNOWN]


class _LogProbabilities:
    """The library's table, worked out only for the rows that it asks for."""

    def __init__(self, costs: NDArray[np.uint8]) -> None:
        self._costs = costs

    def __getitem__(self, ngrams: NDArray[np.intp]) -> NDArray[np.float32]:
        return self._costs[ngrams] * np.float32(-_STEP)


def check_languages(wanted: Collection[str]) -> None:
    known = sorted({*_model().labels.tolist(), *_PART_OF.values(), *_LABELS_OF} - {"zxx", UNKNOWN})
    for code in wanted:
        if code not in known:
            meant = code.replace("_", "-").partition("-")[0]
            fix = f"Write {meant!r}." if meant in known else f"It knows these codes: {' '.join(known)}."
            raise DataprepError(f"`languages` has {code!r}, which the language detector lacks. {fix}")


def _labels_of(code: str) -> list[str]:
    return [*_LABELS_OF.get(code, [code]), *(label for label, whole in _PART_OF.items() if whole == code)]


def _excerpts(text: str, most: int) -> list[bytes]:
    """Evenly spread. NFKC turns the shaped letters that PDFs hold into plain ones."""
    count = min(max(len(text) // _EXCERPT_CHARACTERS, 1), most)
    length = len(text) // count if count < most else _EXCERPT_CHARACTERS
    starts = [len(text) * (2 * number + 1) // (2 * count) - length // 2 for number in range(count)]
    excerpts = [unicodedata.normalize("NFKC", text[start : start + length]) for start in starts]
    if _is_persian_with_arabic_letters("".join(excerpts)):
        excerpts = [excerpt.replace("ي", "ی").replace("ك", "ک") for excerpt in excerpts]
    return [_without_shouting(excerpt).encode(errors="replace") for excerpt in excerpts]


def _is_persian_with_arabic_letters(text: str) -> bool:
    """Older keyboards give Arabic's yeh and kaf. The last letters here are those of Arabic, Uyghur and Pashto."""
    return "ي" in text and sum(map(text.count, "پچژگ\u200c")) > sum(map(text.count, "ةەۇېټښ"))


def _without_shouting(text: str) -> str:
    middle = len(text) // 2
    return text.lower() if text[:middle].isupper() or text[middle:].isupper() else text


@kernel
def _find_ngrams(
    data: NDArray[np.uint8],
    offsets: NDArray[np.int64],
    moves: NDArray[np.uint32],
    rows: NDArray[np.uint16],
    ngrams: NDArray[np.int32],
) -> NDArray[np.int32]:
    """The n-gram that ends at each byte. Each step waits for memory, so several excerpts take their steps in turn."""
    found = np.empty(len(data), np.int32)
    for first in range(0, len(offsets) - 1, _LANES):
        bounds = offsets[first : first + _LANES + 1]
        states = np.zeros(_LANES, np.uint32)
        longest = 0
        for lane in range(len(bounds) - 1):
            longest = max(longest, bounds[lane + 1] - bounds[lane])
        for step in range(longest):
            for lane in range(len(bounds) - 1):
                position = bounds[lane] + step
                if position < bounds[lane + 1]:
                    states[lane] = moves[np.int64(rows[states[lane]]) * 256 + data[position]]
                    found[position] = ngrams[states[lane]]
    return found


@kernel
def _score(
    ngrams: NDArray[np.int32], offsets: NDArray[np.int64], priors: NDArray[np.float32], costs: NDArray[np.uint8]
) -> NDArray[np.float32]:
    """As the library does: an n-gram weighs log(1 + its count), and the sum is divided by the root of the length."""
    scores = np.zeros((len(offsets) - 1, len(priors)), np.float32)
    longest = 0
    for excerpt in range(len(scores)):
        longest = max(longest, offsets[excerpt + 1] - offsets[excerpt])
    weights = np.empty(longest + 1, np.float32)  # by count
    for count in range(len(weights)):
        weights[count] = _STEP * np.log1p(count)
    counts = np.zeros(len(costs) + 1, np.uint16)  # the last is for -1, and does not matter
    distinct = np.zeros(longest + 4, np.int32)

    for excerpt in range(len(scores)):
        found = ngrams[offsets[excerpt] : offsets[excerpt + 1]]
        num_distinct = 0
        for ngram in found:  # with no branch, since it could not be predicted
            distinct[num_distinct] = ngram
            num_distinct += (counts[ngram] == 0) & (ngram >= 0)
            counts[ngram] += 1

        # Taking four at once spares loads and stores. Those that fill the last four have a count of 0 by then.
        distinct[num_distinct : num_distinct + 4] = distinct[0]
        total = scores[excerpt]
        for index in range(0, num_distinct, 4):
            first, first_weight = _take_count(distinct[index], counts, weights)
            second, second_weight = _take_count(distinct[index + 1], counts, weights)
            third, third_weight = _take_count(distinct[index + 2], counts, weights)
            fourth, fourth_weight = _take_count(distinct[index + 3], counts, weights)
            for label in range(len(total)):
                score = total[label] - first_weight * np.float32(costs[first, label])
                score -= second_weight * np.float32(costs[second, label])
                score -= third_weight * np.float32(costs[third, label])
                total[label] = score - fourth_weight * np.float32(costs[fourth, label])
        if total[0]:  # with no n-gram, all labels stay alike
            scale = np.float32(1 / np.sqrt(len(found)))
            for label in range(len(total)):
                total[label] = (total[label] + priors[label]) * scale
    return scores


@kernel
def _take_count(ngram: int, counts: NDArray[np.uint16], weights: NDArray[np.float32]) -> tuple[np.uint64, np.float32]:
    """The n-gram as an index, and its weight. Its count is left at 0."""
    index = np.uint64(ngram)
    weight = weights[counts[index]]
    counts[index] = 0
    return index, weight


@kernel
def _count_rare(
    ngrams: NDArray[np.int32],
    offsets: NDArray[np.int64],
    labels: NDArray[np.int64],
    costs: NDArray[np.uint8],
    rare_costs: NDArray[np.float32],
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    known = np.zeros(len(labels), np.int64)
    rare = np.zeros(len(labels), np.int64)
    for row, label in enumerate(labels):
        for ngram in ngrams[offsets[row] : offsets[row + 1]]:
            if ngram >= 0:
                known[row] += 1
                rare[row] += costs[ngram, label] > rare_costs[label]
    return known, rare


@cache
def _model() -> _Model:
    """Unpacking it takes half a second, which every job would pay for its card. So its arrays are kept, and mapped."""
    from py3langid import __version__

    files = [cache_folder() / f"py3langid-{__version__}-{name}.npy" for name in _Model._fields]
    with suppress(OSError, ValueError, EOFError):
        return _Model(*(np.asarray(np.load(file, mmap_mode="r")) for file in files))
    model = _unpacked()
    with suppress(OSError):
        for file, name in zip(files, _Model._fields, strict=True):
            _keep(file, getattr(model, name))
    return model


def _unpacked() -> _Model:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    full = LanguageIdentifier.from_model_file(MODEL_FILE)
    costs = np.empty(full.nb_ptc.shape, np.uint8)
    totals = np.zeros(len(full.nb_pc), np.float32)
    for start in range(0, len(costs), 4096):  # in parts, to spare memory
        logs = full.nb_ptc[start : start + 4096].astype(np.float32)
        costs[start : start + 4096] = (logs / -_STEP).round().clip(0, 255)
        totals += (np.exp(logs) * logs).sum(axis=0)
    moves, rows = np.asarray(full.tk_nextmove), np.asarray(full.tk_row)
    ngrams = np.array(full.tk_output, np.int32)
    model = _Model(np.array(full.nb_classes), full.nb_pc, costs, moves, rows, ngrams, totals / -_STEP)
    for array in model:
        array.flags.writeable = False  # as mapped ones are, so that one compiled kernel serves both
    return model


def _keep(file: Path, array: np.ndarray) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f"{uuid.uuid4().hex}.npy")
    try:
        np.save(draft, array)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
