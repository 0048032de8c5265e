"""How numba kernels are compiled, and when a plain twin is quicker. numba is imported when a kernel is first called."""

import hashlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, update_wrapper
from numbers import Number
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from hf_dataprep.core.cache import user_cache_root

ALWAYS_KERNELS = "HF_DATAPREP_ALWAYS_KERNELS"  # for tests and benchmarks of the kernels themselves

_PACKAGE = Path(__file__).parents[1]
_NOTICE = "Compiling for this machine, which takes some seconds. Later runs will not need to."
_LOCK = threading.RLock()
_expected_bytes: list[int] = []  # of each scan that is running


class Kernel:
    """Stands for the compiled function, both to Python and to other kernels."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.py_func = function
        self._dispatcher: Any = None
        update_wrapper(self, function)

    @property
    def dispatcher(self) -> Any:
        with _LOCK:
            if self._dispatcher is None:
                self._dispatcher = _compiled(self.py_func)
        return self._dispatcher

    @property
    def _numba_type_(self) -> object:
        return self.dispatcher._numba_type_

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return (self._dispatcher or self.dispatcher)(*arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        """The dispatcher's own, such as `signatures`."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.dispatcher, name)

    def __reduce__(self) -> str:
        """By name, as for any function."""
        return self.py_func.__name__


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, without the GIL, and keep the machine code on disk where any cache folder is writable.

    The result is untyped, because kernels call one another with numba's integer types, which mypy does not know.
    """
    return Kernel(function)


def _compiled(function: Callable[..., Any]) -> Any:
    from numba import njit

    _announce_compiling()
    # The cache's files are named after this. Processors that shared one index could overwrite each other's code.
    function.__qualname__ += f"_{_processor_tag()}_{_dependencies_tag(function)}"
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        dispatcher = njit(cache=True, **options)(function)
    except RuntimeError:  # numba found no folder to cache in
        return njit(**options)(function)
    _load_without_the_compiler(dispatcher)
    return dispatcher


def _load_without_the_compiler(dispatcher: Any) -> None:
    """Before it loads cached code, numba sets up its whole compiler and every installed extension of it.

    That takes longer than importing numba, and only compiling needs it, which does it anyway. These are private hooks:
    a numba that lacks them simply starts more slowly.
    """
    from numba.core.runtime import rtsys

    code_cache = getattr(dispatcher, "_cache", None)
    if code_cache is None or not hasattr(code_cache, "_load_overload"):
        return
    load_with_the_compiler = code_cache.load_overload

    def load(signature: object, context: object) -> object:
        rtsys.initialize(context)
        with suppress(OSError):
            if (loaded := code_cache._load_overload(signature, context)) is not None:
                return loaded
        return load_with_the_compiler(signature, context)

    code_cache.load_overload = load
    dispatcher._compilation_chain_init_hook = lambda: None


def _dependencies_tag(function: Callable[..., Any]) -> str:
    """numba notices a change only in a kernel's own file, though it compiles in what other files define."""
    files: set[str] = set()
    constants: set[str] = set()
    pending = [function]
    seen = {function}
    while pending:
        caller = pending.pop()
        files.add(caller.__code__.co_filename)
        for name in _names_in(caller.__code__):
            value = caller.__globals__.get(name)
            callee = getattr(value, "__wrapped__", value)  # a kernel or an intrinsic wraps its function
            if isinstance(value, Number):
                constants.add(f"{name}={value}")
            elif (
                isinstance(callee, FunctionType) and callee.__module__.startswith("hf_dataprep") and callee not in seen
            ):
                seen.add(callee)
                pending.append(callee)
    digest = hashlib.sha256(repr(sorted(constants)).encode())
    for file in sorted(files - {function.__code__.co_filename}):
        digest.update(Path(file).read_bytes())
    return digest.hexdigest()[:8]


def _names_in(code: CodeType) -> Iterator[str]:
    """With those in its inner functions, where an intrinsic emits its code."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


@cache
def _processor_tag() -> str:
    from numba.core.registry import cpu_target

    return hashlib.sha256(repr(cpu_target.target_context.codegen().magic_tuple()).encode()).hexdigest()[:8]


@cache
def _announce_compiling() -> None:
    from numba.core import event

    class Announcer(event.Listener):
        is_due = not os.environ.get("HF_DATAPREP_QUIET_COMPILING")

        def on_start(self, started: Any) -> None:
            if self.is_due and started.data["dispatcher"].py_func.__module__.startswith("hf_dataprep"):
                self.is_due = False
                print(_NOTICE, file=sys.stderr, flush=True)

        def on_end(self, ended: object) -> None:
            pass

    event.register("numba:compile", Announcer())


@contextmanager
def expecting(num_bytes: int | None) -> Iterator[None]:
    """Tell every choice that this much input is on its way."""
    _expected_bytes.append(num_bytes or 0)
    try:
        yield
    finally:
        _expected_bytes.remove(num_bytes or 0)


@dataclass
class TwinChoice:
    """Whether a kernel is worth its start-up, or its plain twin would be done sooner. Both give the same answers.

    Loading kernels takes about half a second, and compiling them many seconds. A twin works until the input that is
    known to be coming, or the work already done, would have paid for that. So a job never waits much longer than it
    must. The times are rough ones for an ordinary core.
    """

    kernel_file: str  # in the package, and the last of its group to be compiled
    twin_speed: float  # in work a second
    load_seconds: float
    compile_seconds: float
    is_of_bytes: bool = True  # whether its work is bytes of input, or else items of its own
    _twin_work: int = 0
    _is_chosen: bool = False
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def wants_kernel(self, work: int) -> bool:
        """For work of this size. If the answer is no, it counts as done by the twin."""
        if self._is_chosen or os.environ.get(ALWAYS_KERNELS):
            return True
        with self._lock:
            self._twin_work += work
            expected = _expected_bytes if self.is_of_bytes else []
            twin_seconds = max([self._twin_work, *expected]) / self.twin_speed
            if twin_seconds > self.load_seconds:
                self._is_chosen = twin_seconds > self.compile_seconds or self.is_compiled()
        return self._is_chosen

    def is_compiled(self) -> bool:
        """It looks where numba keeps its cache, without the time that importing numba takes."""
        source = _PACKAGE / self.kernel_file
        indices = f"{source.stem}.*.nbi"
        if named := os.environ.get("NUMBA_CACHE_DIR"):
            found = [*Path(named).glob(f"{source.parent.name}_*/{indices}")]
        else:
            found = [*source.parent.glob(f"__pycache__/{indices}")]
            found += user_cache_root().glob(f"numba/{source.parent.name}_*/{indices}")
        return any(file.stat().st_mtime >= source.stat().st_mtime for file in found)
