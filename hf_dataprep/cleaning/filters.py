"""`Filter`, the base of every check in `clean`. Ours are in `checks.py`, and `users_filters.py` runs a user's."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dataprep.cleaning.words import locate_words
from hf_dataprep.io.arrow import number_array

Value = TypeVar("Value")
Scores: TypeAlias = NDArray[np.float64]


class Texts:
    """One batch's texts, and what the filters work out from them."""

    def __init__(self, array: pa.Array) -> None:
        self.array = array
        self.located_words = locate_words(array)
        self.words = self.located_words.scrambled()
        self.is_kept = np.ones(len(array), bool)  # by the filters so far
        self._derived: dict[object, Any] = {}

    def once(self, derive: Callable[["Texts"], Value]) -> Value:
        """`derive(self)`, worked out for the first who asks."""
        if derive not in self._derived:
            self._derived[derive] = derive(self)
        derived: Value = self._derived[derive]
        return derived


class Filter:
    """A check for `clean`. It scores each text, and those beyond its limit are removed.

    `filters` takes classes, instances and names. A name is imported from the working folder, a recipe's folder or an
    installed package. Batches come in no fixed order, so a text's score should depend on that text alone. The report
    and the card give the class's name, its limit and a histogram of its scores, but neither its code nor its path.

    On Ray, each worker gets a copy, with the code of your own modules. Installed packages, and any file that `score`
    opens, must be on every node. Load a large model in a `functools.cached_property`, so that each loads its own.

    Attributes:
        reason: What the summary, the report and `removed` call those rows.
        most, least: The limit. Set one of the two. A text that scores just that much is kept.
        column: If set, the kept rows get their score in a new column of this name.
        figure: What the score measures, in a few words, for the summary and the card.
        is_thread_safe: Whether several threads may be in `score` at once. By default they take turns.
        may_be_copied: Whether each worker may run a copy in a process of its own, so that Python code uses every core.
            What a copy changes, in itself or in your variables, is lost. It needs no `__main__` guard.

    Example:
        class Shouting(hd.Filter):
            reason = "shouting"
            most = 0.5
            may_be_copied = True

            def score(self, texts):
                return [sum(map(str.isupper, text)) / len(text) for text in texts]

        hd.clean("corpus.jsonl", filters=[Shouting])
    """

    reason: str
    most: float | None = None
    least: float | None = None
    column: str | None = None
    figure: str | None = None  # a filter of ours that has none is not listed among the limits
    is_thread_safe = False
    may_be_copied = False

    def score(self, texts: list[str]) -> Sequence[float]:
        """A number for each text. These have passed the earlier filters, so each has a word in it."""
        raise NotImplementedError

    # The rest is for this package.

    _is_for_prose = False  # if so, code passes whatever it scores

    def _prepare(self) -> None:
        """Called once for each job, on a filter in `filters`, before any row is read."""

    def _measure(self, texts: Texts) -> Scores:
        """A score for every text of a batch, or NaN for one that is not judged.

        A fast filter has this in place of `score`, and works on the Arrow array or the words' hashes.
        """
        scores = np.full(len(texts.array), np.nan)
        if texts.is_kept.any():
            scores[texts.is_kept] = self.score(texts.array.filter(number_array(texts.is_kept)).to_pylist())
        return scores

    @property
    def _limit(self) -> float:
        limit = self.least if self.most is None else self.most
        if limit is None:
            raise RuntimeError(f"{type(self).__name__} has no limit.")
        return limit

    def _margins(self, scores: Scores) -> Scores:
        """Below 0 where a score fails. One that is NaN does not."""
        return scores - self._limit if self.most is None else self._limit - scores

    def cache_key(self) -> object:
        # All that a filter of ours depends on, beside the package's version. A user's filter is never asked.
        return [self._limit, vars(self)]
