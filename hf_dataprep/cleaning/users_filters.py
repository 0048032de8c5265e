"""Running a filter that a user wrote: checking it and its answers, and giving workers their copies of it."""

import logging
import math
import pickle
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import cache, partial
from numbers import Real
from pathlib import Path
from types import ModuleType
from typing import TypeAlias

import numpy as np

from hf_dataprep.cleaning.filters import Filter, Scores
from hf_dataprep.cleaning.users_code import PACKAGE, failing_briefly, imported_afresh, locate, pack_with_code
from hf_dataprep.core.processes import Copies, Failure
from hf_dataprep.core.wording import counted
from hf_dataprep.errors import DataprepError, first_line, suggest

logger = logging.getLogger(__name__)

_TURNS = threading.Lock()  # one for all filters, since two may share a model
_MOST_SECONDS_WAITED = 0.5  # for turns, by all threads together. Starting a process takes about as long

GivenFilter: TypeAlias = Filter | type[Filter] | str


class UsersFilter(Filter):
    """Stands in for a filter that the user gave. It checks that one's answers, and words its failures."""

    def __init__(self, given: Filter) -> None:
        self.name = type(given).__name__
        _check_attributes(given, f"The filter {self.name}")
        given._prepare()
        self.reason = given.reason
        self.most = None if given.most is None else float(given.most)
        self.least = None if given.least is None else float(given.least)
        self.column = given.column
        self.figure = given.figure or f"score of {self.name}"
        self.is_thread_safe = given.is_thread_safe
        self._given: Filter | bytes = given  # packed, on its way to Ray's workers
        self._key = given.cache_key() if type(given).__module__.startswith(f"{PACKAGE}.") else None
        self._mending = "Mend its `score`." if self._key is None else "Try another `device`."
        self._copies = _FilterCopies(given, self._mending) if given.may_be_copied else None

    def cache_key(self) -> object:
        """A user's code may read any file, model or server, so no work that ran it is ever reused."""
        return uuid.uuid4().hex if self._key is None else [self._key, self.reason, self.most, self.least, self.column]

    def score(self, texts: list[str]) -> Sequence[float]:
        scores = self._copies.score(texts) if self._copies else None
        if scores is None:
            with nullcontext() if self.is_thread_safe else _TURNS:
                scores = _checked_scores(self._unpacked(), self._mending, texts)
        return list(scores)

    def close(self) -> None:
        if self._copies:
            self._copies.close()

    def __getstate__(self) -> dict[str, object]:
        """Only the Ray engine asks for it. Its workers are processes already."""
        from ray import cloudpickle

        with failing_briefly(f"Sending the filter {self.name} to Ray", "Make such objects when `score` needs them."):
            return vars(self) | {"_given": pack_with_code(self._given, cloudpickle), "_copies": None}

    def _unpacked(self) -> Filter:
        if not isinstance(self._given, bytes):
            return self._given
        from ray import cloudpickle

        with failing_briefly(f"Loading the filter {self.name} on Ray", "Install what it imports on every node."):
            given: Filter = cloudpickle.loads(self._given)
        self._given = given
        return given


class _FilterCopies:
    """A filter that `may_be_copied`. It stays in this process until threads have waited for it long enough."""

    def __init__(self, given: Filter, mending: str) -> None:
        import cloudpickle

        self._given = given
        self._mending = mending
        self._seconds_waited = 0.0
        self._has_failed = False
        self._copies: Copies | None = None
        try:  # now, before `score` has loaded anything into it
            self._copies = Copies(partial(_scores_of_copy, pack_with_code(given, cloudpickle), mending))
        except Exception as error:
            self._give_up(f"{type(error).__name__}: {first_line(error)}")

    def score(self, texts: list[str]) -> Scores | None:
        """None if the filter itself is to do it."""
        if self._has_failed or not self._copies:
            return None
        if self._takes_a_turn():
            try:
                return _checked_scores(self._given, self._mending, texts)
            finally:
                _TURNS.release()

        scores: Scores | Failure = self._copies.call(texts)
        if not isinstance(scores, Failure):
            return scores
        if scores.kind == "crashed":
            raise DataprepError(
                f"The filter {type(self._given).__name__} ended its worker process, with {scores.message}. "
                "If memory ran out, lower `workers`, or unset its `may_be_copied`."
            )
        with _TURNS:  # a fault of its own is raised here as usual, with its traceback
            own_scores = _checked_scores(self._given, self._mending, texts)
            self._give_up(scores.message)
        return own_scores

    def _takes_a_turn(self) -> bool:
        patience = _MOST_SECONDS_WAITED - self._seconds_waited
        if patience <= 0:
            return False
        if _TURNS.acquire(blocking=False):
            return True
        started = time.monotonic()
        has_turn = _TURNS.acquire(timeout=patience)
        waited = time.monotonic() - started
        self._seconds_waited += waited
        return has_turn

    def _give_up(self, cause: str) -> None:
        if not self._has_failed:
            name = type(self._given).__name__
            logger.warning(f"The filter {name} runs in this process alone, since a copy of it fails: {cause}")
        self._has_failed = True
        self.close()

    def close(self) -> None:
        if self._copies:
            self._copies.close()


def _scores_of_copy(packed: bytes, mending: str, texts: list[str]) -> Scores:
    return _checked_scores(_copy_of(packed), mending, texts)


@cache
def _copy_of(packed: bytes) -> Filter:
    given: Filter = pickle.loads(packed)
    return given


def _checked_scores(given: Filter, mending: str, texts: list[str]) -> Scores:
    subject = f"The filter {type(given).__name__}"
    with failing_briefly(subject, mending):
        answer = given.score(list(texts))
        answer = list(answer) if isinstance(answer, Iterator) else answer

    fix = "Its `score` must return one number for each text."
    try:
        scores = np.asarray(answer, np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise DataprepError(f"{subject} did not return numbers: {first_line(error)}. {fix}") from None
    if scores.shape != (len(texts),):
        returned = counted(len(scores), "score") if scores.ndim == 1 else f"{answer!r:.60}"
        raise DataprepError(f"{subject} returned {returned} for {counted(len(texts), 'text')}. {fix}")
    if np.isnan(scores).any():
        text = texts[int(np.isnan(scores).argmax())]
        raise DataprepError(f"{subject} returned NaN or None for the text {text[:60]!r}. {fix}")
    return scores


def check_filters(given: GivenFilter | Sequence[GivenFilter]) -> list[GivenFilter]:
    """As a list. It runs none of their code, since an earlier step of a recipe may make what that reads."""
    filters = list(given) if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    for one in filters:
        if isinstance(one, str):
            locate(one)
        elif not _is_filter(one):
            raise DataprepError(f'`filters` takes subclasses of hd.Filter, or "module:Class"; got {one!r:.80}.')
    return filters


@contextmanager
def loaded_filters(filters: Sequence[GivenFilter]) -> Iterator[list[UsersFilter]]:
    """While it lasts, a filter that was given by name can import the files beside its own."""
    with ExitStack() as stack:
        modules: dict[tuple[Path, str], ModuleType] = {}
        loaded = []
        for one in filters:
            if isinstance(one, str):
                place = locate(one)
                if place not in modules:
                    modules[place] = stack.enter_context(imported_afresh(*place))
                one = _filter_in(modules[place], one)
            if isinstance(one, type):
                with failing_briefly(f"Making the filter {one.__name__}", "Mend it, or give its arguments defaults."):
                    one = one()
            loaded.append(stack.enter_context(closing(UsersFilter(one))))
        yield loaded


def _is_filter(value: object) -> bool:
    return issubclass(value if isinstance(value, type) else type(value), Filter)


def _check_attributes(given: Filter, subject: str) -> None:
    if not _is_one_line(getattr(given, "reason", None)):
        raise DataprepError(f'{subject} needs a `reason` of a few words, such as reason = "shouting".')
    for name in ("column", "figure"):
        if getattr(given, name) is not None and not _is_one_line(getattr(given, name)):
            raise DataprepError(f"{subject} has the `{name}` {getattr(given, name)!r:.60}. Make it a line of text.")
    limits = [limit for limit in (given.most, given.least) if limit is not None]
    if not limits:
        raise DataprepError(f"{subject} sets no limit. Give it `most` or `least`.")
    if len(limits) > 1:
        raise DataprepError(f"{subject} sets both `most` and `least`. Make it two filters, each with its reason.")
    if not isinstance(limits[0], Real) or not math.isfinite(limits[0]):
        raise DataprepError(f"{subject} has the limit {limits[0]!r:.60}. Make it a finite number.")
    if type(given).score is Filter.score:
        raise DataprepError(f"{subject} has no method score(self, texts). Add one that returns a number for each.")


def _is_one_line(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip()) and value.splitlines() == [value]


def _filter_in(module: ModuleType, name: str) -> Filter | type[Filter]:
    place, _, class_name = name.rpartition(":")
    filters = {key: value for key, value in vars(module).items() if _is_filter(value) and value is not Filter}
    if class_name not in filters:
        hint = suggest(class_name, filters) or " Check the name, and its base class."
        raise DataprepError(f"{place} has no subclass of hd.Filter named {class_name}.{hint}")
    found: Filter | type[Filter] = filters[class_name]
    return found
