"""`Filter`, and what it takes to run one that a user wrote: finding it, checking it, and sending it to workers."""

import io
import logging
import math
import os
import pickle
import re
import sys
import threading
import time
import traceback
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import cache, cached_property, partial
from importlib import import_module, invalidate_caches
from importlib.machinery import PathFinder
from importlib.util import find_spec
from numbers import Real
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dataprep.cleaning.words import locate_words
from hf_dataprep.core.processes import Copies, Failure
from hf_dataprep.errors import DataprepError, first_line, suggest
from hf_dataprep.io.arrow import number_array

logger = logging.getLogger(__name__)

Value = TypeVar("Value")
Scores: TypeAlias = NDArray[np.float64]

_PACKAGE = "hf_dataprep"
_MODULE_NAME = re.compile(r"[\w-]+(\.[\w-]+)*")
_TURNS = threading.Lock()  # one for all filters, since two may share a model
_MOST_SECONDS_WAITED = 0.5  # for turns, by all threads together. Starting a process takes about as long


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
            What a copy changes, in itself or in your variables, is lost.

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
        self._key = given.cache_key() if type(given).__module__.startswith(f"{_PACKAGE}.") else None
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

        with _failing_briefly(f"Sending the filter {self.name} to Ray", "Make such objects when `score` needs them."):
            return vars(self) | {"_given": _packed(self._given, cloudpickle), "_copies": None}

    def _unpacked(self) -> Filter:
        if not isinstance(self._given, bytes):
            return self._given
        from ray import cloudpickle

        with _failing_briefly(f"Loading the filter {self.name} on Ray", "Install what it imports on every node."):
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
            self._copies = Copies(partial(_scores_of_copy, _packed(given, cloudpickle), mending))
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
    with _failing_briefly(subject, mending):
        answer = given.score(list(texts))
        answer = list(answer) if isinstance(answer, Iterator) else answer

    fix = "Its `score` must return one number for each text."
    try:
        scores = np.asarray(answer, np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise DataprepError(f"{subject} did not return numbers: {first_line(error)}. {fix}") from None
    if scores.shape != (len(texts),):
        returned = f"{len(scores):,} scores" if scores.ndim == 1 else f"{answer!r:.60}"
        raise DataprepError(f"{subject} returned {returned} for {len(texts):,} texts. {fix}")
    if np.isnan(scores).any():
        text = texts[int(np.isnan(scores).argmax())]
        raise DataprepError(f"{subject} returned NaN or None for the text {text[:60]!r}. {fix}")
    return scores


def check_filters(given: GivenFilter | Sequence[GivenFilter]) -> list[GivenFilter]:
    """As a list. It runs none of their code, since an earlier step of a recipe may make what that reads."""
    filters = list(given) if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    for one in filters:
        if isinstance(one, str):
            _locate(one)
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
                place = _locate(one)
                if place not in modules:
                    modules[place] = stack.enter_context(_imported_afresh(*place))
                one = _filter_in(modules[place], one)
            if isinstance(one, type):
                with _failing_briefly(f"Making the filter {one.__name__}", "Mend it, or give its arguments defaults."):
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


@contextmanager
def _failing_briefly(subject: str, fix: str) -> Iterator[None]:
    """Whatever the user's code raises is theirs to mend. The message gives the last line of theirs that ran."""
    try:
        yield
    except SystemExit:
        raise DataprepError(f"{subject} tried to end the program. {fix}") from None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if _is_users_file(frame.filename)]
        place = f" at {os.path.basename(theirs[-1].filename)}, line {theirs[-1].lineno}" if theirs else ""
        raise DataprepError(f"{subject} raised {type(error).__name__}{place}: {first_line(error)}. {fix}") from error


def _is_users_file(file: str) -> bool:
    """Whether it is no part of Python, of an installed package or of this one."""
    libraries = (Path(os.__file__).parent, Path(__file__).parents[1])
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
    return not (is_installed or file.startswith("<frozen") or any(map(Path(file).is_relative_to, libraries)))


def _locate(name: str) -> tuple[Path, str]:
    """The folder to import from, and the module, for "module:Class" or "path/to/file.py:Class"."""
    place, _, class_name = name.rpartition(":")
    is_file = place.endswith(".py")
    if not class_name.isidentifier() or not (is_file or _MODULE_NAME.fullmatch(place)):
        raise DataprepError(f"`filters` has {name!r}. Write it as module:Class, or as path/to/file.py:Class.")

    invalidate_caches()  # the file may be newer than Python's list of its folder
    file = Path(place).expanduser().absolute()
    folder, module = (file.parent, file.stem) if is_file else (Path.cwd(), place)
    package = module.partition(".")[0]
    if is_file and not file.is_file():
        raise DataprepError(f"`filters` has {name!r}, but there is no file {file}. Check the path.")
    if package in sys.stdlib_module_names or (is_file and package != module):
        raise DataprepError(f"`filters` has {name!r}, but Python cannot import a file of that name. Rename it.")
    if not (package in sys.modules or _lies_in(folder, package) or find_spec(package)):
        raise DataprepError(f"`filters` has {name!r}, but {package} is neither in {folder} nor installed.")
    return folder, module


def _lies_in(folder: Path, module: str) -> bool:
    package = module.partition(".")[0]
    return package not in (_PACKAGE, "__main__") and PathFinder.find_spec(package, [str(folder)]) is not None


@contextmanager
def _imported_afresh(folder: Path, name: str) -> Iterator[ModuleType]:
    """A module from a folder, as its file is now. Python would give the one that it first imported by that name.

    Afterwards the folder's modules are forgotten, so that the next job reads them again.
    """
    earlier = dict(sys.modules)
    if _lies_in(folder, name):
        sys.modules.pop(name, None)
    sys.path.insert(0, str(folder))
    wrote_bytecode = not sys.dont_write_bytecode
    sys.dont_write_bytecode = True  # which would hide an edit that keeps a file's size, and its time in seconds
    try:
        with _failing_briefly(f"Importing {name}", "Mend it, or check `filters`."):
            module = import_module(name)
        yield module
    finally:
        sys.dont_write_bytecode = not wrote_bytecode
        new = {key: found for key, found in sys.modules.copy().items() if found is not earlier.get(key)}
        local = [key for key, found in new.items() if _import_root(found) == folder]
        for key in local:
            del sys.modules[key]
        sys.path.remove(str(folder))
        if name in earlier:
            sys.modules[name] = earlier[name]


def _filter_in(module: ModuleType, name: str) -> Filter | type[Filter]:
    place, _, class_name = name.rpartition(":")
    filters = {key: value for key, value in vars(module).items() if _is_filter(value) and value is not Filter}
    if class_name not in filters:
        hint = suggest(class_name, filters) or " Check the name, and its base class."
        raise DataprepError(f"{place} has no subclass of hd.Filter named {class_name}.{hint}")
    found: Filter | type[Filter] = filters[class_name]
    return found


def _import_root(module: object) -> Path | None:
    """The folder that one of the user's own modules was imported from."""
    attributes = getattr(module, "__dict__", {})  # a lazy module may do anything when it is asked
    file = attributes.get("__file__") or next(iter(attributes.get("__path__", ())), None)
    if not isinstance(file, str) or not os.path.isabs(file) or not _is_users_file(file):
        return None
    depth = attributes["__name__"].count(".") + (Path(file).stem == "__init__")
    return next(iter(Path(file).parents[depth:]), None)


def _packed(given: object, cloudpickle: ModuleType) -> bytes:
    """With its code, and that of the modules in the same folders, since Ray's workers may not have those files.

    Ray has a `cloudpickle` of its own, which also knows Ray's objects.
    """

    class Pickler(cloudpickle.Pickler):  # type: ignore[name-defined]
        def reducer_override(self, value: object) -> object:
            if isinstance(value, cached_property):  # in Python 3.11 it holds a lock, which cannot be sent
                return cached_property, (value.func,), {"attrname": value.attrname}
            return super().reducer_override(value)

    modules = sys.modules.copy()
    roots = {Path.cwd(), *(_import_root(modules.get(base.__module__)) for base in type(given).__mro__)} - {None}
    registered = cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as stack, io.BytesIO() as file:
        for name, module in modules.items():
            if _import_root(module) in roots and name == module.__name__ and name not in registered:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        Pickler(file).dump(given)
        return file.getvalue()
