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
from hf_dataprep.errors import DataprepError

UNKNOWN = "und"

_EXCERPTS = 5
_EXCERPT_CHARACTERS = 160
_CARD_EXCERPTS = 20
_LEAST_CARD_SHARE = 0.2
_LEAST_CERTAINTY = 0.3  # below this, a text has no language that can be told
_ODDS_OF_WANTED = 5  # a word or two fit many languages, and are more likely to be in one that the user named

# The model tells varieties apart. Each is reported as the language whose code people know, and counts as that too.
_PART_OF = {
    **{"ary": "ar", "arz": "ar", "wuu": "zh", "yue": "zh", "hbo": "he", "sdh": "ku", "uzs": "uz"},
    **{"fuv": "ff", "gug": "gn", "kik": "ki", "zxx": UNKNOWN},
}
# The model's "no" is Bokmål.
_LABELS_OF = {"no": ("no", "nn"), "nb": ("no",), "fil": ("tl",)}

_STEP = 1 / 16  # log probabilities are kept as bytes, in these steps below 0


class _Model(NamedTuple):
    labels: NDArray[np.str_]
    priors: NDArray[np.float32]
    costs: NDArray[np.uint8]  # by n-gram and label
    moves: NDArray[np.uint32]  # the automaton's next state, by row * 256 + byte
    rows: NDArray[np.uint16]  # by state
    ngrams: NDArray[np.int32]  # by state, the one that ends there, or -1


def languages_of(texts: Sequence[str]) -> list[str]:
    """The main language of each, by its ISO 639-1 code where it has one. It is "und" if there is too little to tell."""
    if not texts:
        return []
    codes = np.array([_PART_OF.get(label, label) for label in _model().labels.tolist()])
    distinct = np.unique(codes)
    chances, bounds = _chances(texts)
    by_label = np.add.reduceat(chances, bounds[:-1]) / np.diff(bounds)[:, None]
    by_code = np.stack([by_label[:, codes == code].sum(axis=1) for code in distinct], axis=1)
    found: list[str] = np.where(by_code.max(axis=1) < _LEAST_CERTAINTY, UNKNOWN, distinct[by_code.argmax(1)]).tolist()
    return found


def shares_in(texts: Sequence[str], wanted: Collection[str]) -> NDArray[np.float64]:
    """How much of each text is in those languages. An excerpt counts by its odds against the likeliest other one."""
    if not texts:
        return np.zeros(0)
    is_wanted = np.isin(_model().labels, [label for code in wanted for label in _labels_of(code)])
    chances, bounds = _chances(texts)
    ours = _ODDS_OF_WANTED * chances[:, is_wanted].max(axis=1, initial=0).astype(np.float64)
    other = chances[:, ~is_wanted].max(axis=1, initial=0)
    return np.asarray(np.add.reduceat(ours / (ours + other), bounds[:-1]) / np.diff(bounds))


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
    excerpts = []
    for number in range(count):
        start = len(text) * (2 * number + 1) // (2 * count) - length // 2
        excerpt = unicodedata.normalize("NFKC", text[start : start + length])
        excerpts.append((excerpt.lower() if excerpt.isupper() else excerpt).encode(errors="replace"))
    return excerpts


def _chances(texts: Sequence[str]) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Each excerpt's probability of each label, and where each text's excerpts start."""
    model = _model()
    by_text = [_excerpts(text, _EXCERPTS) for text in texts]
    excerpts = [excerpt for some in by_text for excerpt in some]
    offsets = np.cumsum([0, *map(len, excerpts)])
    scores = _score(np.frombuffer(b"".join(excerpts), np.uint8), offsets, *model[1:])
    chances = np.exp(scores - scores.max(axis=1, keepdims=True))
    return chances / chances.sum(axis=1, keepdims=True), np.cumsum([0, *map(len, by_text)])


@kernel
def _score(
    data: NDArray[np.uint8],
    offsets: NDArray[np.int64],
    priors: NDArray[np.float32],
    costs: NDArray[np.uint8],
    moves: NDArray[np.uint32],
    rows: NDArray[np.uint16],
    ngrams: NDArray[np.int32],
) -> NDArray[np.float32]:
    """As the library does: an n-gram weighs log(1 + its count), and the sum is divided by the root of the length."""
    scores = np.zeros((len(offsets) - 1, len(priors)), np.float32)
    counts = np.zeros(len(costs), np.int32)
    found = np.empty(len(costs), np.int32)
    for excerpt in range(len(scores)):
        state = num_found = 0
        for position in range(offsets[excerpt], offsets[excerpt + 1]):
            state = moves[np.int64(rows[state]) * 256 + data[position]]
            ngram = ngrams[state]
            if ngram >= 0:
                found[num_found] = ngram
                num_found += counts[ngram] == 0
                counts[ngram] += 1
        if num_found == 0:
            continue
        total = scores[excerpt]
        for ngram in found[:num_found]:
            weight = np.float32(_STEP * np.log1p(counts[ngram]))
            counts[ngram] = 0
            by_label = costs[ngram]
            for label in range(len(total)):
                total[label] -= weight * np.float32(by_label[label])
        total += priors
        total /= np.sqrt(offsets[excerpt + 1] - offsets[excerpt])
    return scores


@cache
def _model() -> _Model:
    """Unpacking it takes half a second, which every job would pay for its card. So its arrays are kept, and mapped."""
    from py3langid import __version__

    files = [cache_folder() / f"py3langid-{__version__}-{name}.npy" for name in _Model._fields]
    with suppress(OSError, ValueError, EOFError):
        return _Model(*(np.asarray(np.load(file, mmap_mode="r")) for file in files))
    model = _unpacked()
    with suppress(OSError):
        for file, array in zip(files, model, strict=True):
            _keep(file, array)
    return model


def _unpacked() -> _Model:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    full = LanguageIdentifier.from_model_file(MODEL_FILE)
    costs = (full.nb_ptc.astype(np.float32) / -_STEP).round().clip(0, 255).astype(np.uint8)
    moves, rows = np.asarray(full.tk_nextmove), np.asarray(full.tk_row)
    model = _Model(np.array(full.nb_classes), full.nb_pc, costs, moves, rows, np.array(full.tk_output, np.int32))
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
