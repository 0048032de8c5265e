"""How every numba kernel is compiled. numba itself is imported only when a kernel is first called."""

import hashlib
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, update_wrapper
from typing import Any

_NOTICE = "Compiling for this machine, which takes some seconds. Later runs will not need to."
_LOCK = threading.RLock()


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
    function.__qualname__ += f"_{_processor_tag()}"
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
