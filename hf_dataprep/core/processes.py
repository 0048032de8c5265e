"""Worker processes, for work that holds the GIL.

They are plain subprocesses, since `multiprocessing` would run an unguarded script again. A thread borrows one, sends it
a request, and waits. Every message is its size and then its content.

`run_calls` is for parsers, which a file can hang, crash or subvert. So they have limits, and answer in MessagePack.
`Copies` is for a job's own objects, which go as pickles between this process and its children, and nowhere else.
"""

import atexit
import faulthandler
import gc
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from itertools import count
from typing import IO, Any, Literal, NamedTuple, cast

import msgspec

from hf_dataprep.errors import DataprepError

MOST_MEMORY_BYTES = 4 << 30  # of one worker, on Linux

_SIZE_BYTES = 8
_BYTES_IN_A_LIFE = 256 << 20  # a worker that was sent this much is replaced, so what a parser leaks cannot add up
_START = "import json, sys; sys.path[:] = json.loads(sys.argv[1]); from hf_dataprep.core.processes import {0}; {0}()"


class Call(NamedTuple):
    function: str  # "module:function"
    arguments: Sequence[Any]
    seconds: float  # its time limit


class Failure(NamedTuple):
    """Why a call gave no value."""

    kind: Literal["raised", "timed out", "crashed"]
    message: str = ""
    reason: str | None = None  # the exception's own, if it has one


class _Answer(msgspec.Struct, array_like=True):
    value: Any = None
    failure: Failure | None = None
    missing_import: str | None = None


def _send(pipe: IO[bytes], content: bytes) -> int:
    pipe.write(len(content).to_bytes(_SIZE_BYTES, "little"))
    pipe.write(content)
    pipe.flush()
    return len(content)


def _receive(pipe: IO[bytes]) -> bytes | None:
    """None when the other side is gone."""
    size = int.from_bytes(pipe.read(_SIZE_BYTES), "little")
    content = pipe.read(size)
    return content if size and len(content) == size else None


class _Worker:
    def __init__(self, server: str = "serve", is_heard: bool = False) -> None:
        paths = json.dumps([path for path in sys.path if isinstance(path, str)])
        command = [sys.executable, "-PB" if sys.dont_write_bytecode else "-P", "-c", _START.format(server), paths]
        try:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=None if is_heard else subprocess.DEVNULL
            )
        except OSError as error:
            raise DataprepError(f"A worker process cannot be started: {error}. Lower `workers`.") from None
        self._requests = cast(IO[bytes], self._process.stdin)
        self._answers = cast(IO[bytes], self._process.stdout)
        self.bytes_sent = 0
        self.calls_answered = 0
        while (line := self._answers.readline()) and not line.endswith(b"ready\n"):
            pass  # a site's start-up code may print
        if not line:
            raise DataprepError(
                f"A worker process ended as it started, with status {self._status()}. "
                f"Check that {sys.executable} can import hf_dataprep."
            )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def answer(self, calls: Sequence[Call]) -> Iterator[Any]:
        """Each call's value or `Failure`. It ends early with a call that ended the process."""
        with suppress(OSError):  # if it is gone, the reading shows that
            self.bytes_sent += _send(self._requests, msgspec.msgpack.encode(calls))
        started = time.monotonic()
        for call in calls:
            content = _receive(self._answers)
            if content is None:
                yield self._cause_of_death(call, time.monotonic() - started)
                return
            answer = msgspec.msgpack.decode(content, type=_Answer)
            if answer.missing_import:
                raise DataprepError(f"A parser cannot be loaded: {answer.missing_import}. Install hf_dataprep again.")
            self.calls_answered += 1
            yield answer.failure or answer.value

    def exchange(self, request: bytes) -> Any:
        """With `serve_copy`. A value, or a `Failure`."""
        with suppress(OSError):
            _send(self._requests, request)
        content = _receive(self._answers)
        return Failure("crashed", f"status {self._status()}") if content is None else pickle.loads(content)

    def _cause_of_death(self, call: Call, seconds: float) -> Failure:
        status = self._status()
        if status == 1 and seconds >= call.seconds:  # as faulthandler ends it
            return Failure("timed out")
        return Failure("crashed", f"status {status}")

    def _status(self) -> int:
        status = self._process.wait()
        self.stop()
        if status == -signal.SIGINT:  # Ctrl-C reaches the workers too, and is no fault of a file's
            raise KeyboardInterrupt
        return status

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._answers.close()
        with suppress(OSError):
            self._requests.close()


_idle: deque[_Worker] = deque()  # threads share it, since `pop` and `append` are atomic


def _borrow() -> _Worker:
    with suppress(IndexError):
        while not (worker := _idle.pop()).is_alive:
            worker.stop()
        return worker
    return _Worker()


def run_calls(calls: Sequence[Call]) -> list[Any]:
    """Each call's value, or a `Failure`. They run in turn, in a process that this thread has to itself."""
    outcomes: list[Any] = []
    while len(outcomes) < len(calls):
        worker = _borrow()
        try:
            outcomes += worker.answer(calls[len(outcomes) :])
        except BaseException:
            worker.stop()
            raise
        if worker.is_alive and worker.bytes_sent < _BYTES_IN_A_LIFE:
            _idle.append(worker)
            continue
        worker.stop()
        has_crashed = isinstance(outcomes[-1], Failure) and outcomes[-1].kind == "crashed"
        if has_crashed and worker.calls_answered:  # an earlier file may have done the harm, so this one tries again
            outcomes.pop()
    return outcomes


@atexit.register
def stop_idle_workers() -> None:
    with suppress(IndexError):
        while True:
            _idle.pop().stop()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)  # they are the parent's


class Copies:
    """Copies of a function, each in a process of its own. One is made when a thread finds none free.

    What they print goes to the standard error. Without `are_all_heard`, that holds only for the first.
    """

    def __init__(self, function: Callable[..., object], are_all_heard: bool = True) -> None:
        self._function = function
        self._are_all_heard = are_all_heard
        self._numbers = count()
        self._idle: deque[_Worker] = deque()
        self._is_closed = False

    def call(self, *arguments: object) -> Any:
        """Its value, or a `Failure`."""
        worker = None
        try:
            request = pickle.dumps(arguments, pickle.HIGHEST_PROTOCOL)
            try:
                worker = self._idle.pop()
            except IndexError:
                function = pickle.dumps(self._function, pickle.HIGHEST_PROTOCOL)
                worker = _Worker("serve_copy", is_heard=self._are_all_heard or next(self._numbers) == 0)
                if failure := worker.exchange(function):
                    return failure
            value = worker.exchange(request)
            if not isinstance(value, Failure):
                self._idle.append(worker)
                worker = None
            return value
        except Exception as error:  # something cannot be pickled, or no process can be started
            return _raised(error)
        finally:
            if worker:
                worker.stop()
            if self._is_closed:
                self.close()

    def close(self) -> None:
        """One that is busy ends with its call."""
        self._is_closed = True
        with suppress(IndexError):
            while True:
                self._idle.pop().stop()


def _raised(error: BaseException) -> Failure:
    return Failure("raised", f"{type(error).__name__}: {error}")


def serve() -> None:
    """A parser's life, which lasts until its parent closes the pipe or dies."""
    _set_limits()
    answers = _start_serving()
    while request := _receive(sys.stdin.buffer):
        for call in msgspec.msgpack.decode(request, type=list[Call]):
            _send(answers, msgspec.msgpack.encode(_answer(call)))


def serve_copy() -> None:
    """A copy's life. The first request is the function, and each later one is arguments for it."""
    answers = _start_serving()
    gc.set_threshold(50_000)  # a batch is many small objects that die together, so looking at them is wasted
    function = None
    while request := _receive(sys.stdin.buffer):
        try:
            if function is None:
                function, value = pickle.loads(request), None
            else:
                value = function(*pickle.loads(request))
            content = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        except BaseException as error:
            content = pickle.dumps(_raised(error))
        sys.stdout.flush()
        _send(answers, content)


def _start_serving() -> IO[bytes]:
    """Returns the pipe for answers."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the work may print
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, args=(os.getppid(),), daemon=True).start()
    answers.write(b"ready\n")
    answers.flush()
    return answers


def _set_limits() -> None:
    if sys.platform == "win32":
        return
    import resource

    signal.signal(signal.SIGTSTP, signal.SIG_IGN)  # the time after Ctrl-Z must not count against a file
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        with suppress(ValueError):  # the limit is lower already
            resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY_BYTES, MOST_MEMORY_BYTES))


def _end_with_parent(parent: int) -> None:
    """For a worker that is busy. One that waits sees its pipe close."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(0)


def _answer(call: Call) -> _Answer:
    module, _, name = call.function.partition(":")
    try:
        function = getattr(import_module(module), name)
    except Exception as error:
        return _Answer(missing_import=str(error))
    faulthandler.dump_traceback_later(call.seconds, exit=True)  # its timer needs no GIL
    try:
        return _Answer(msgspec.Raw(msgspec.msgpack.encode(function(*call.arguments))))
    except ImportError as error:
        return _Answer(missing_import=str(error))
    except BaseException as error:  # a panic in Rust is no `Exception`
        reason = getattr(error, "reason", None) if hasattr(error, "detail") else None
        message = getattr(error, "detail", "") if reason else f"{type(error).__name__}: {error}"
        return _Answer(failure=Failure("raised", message.encode(errors="replace").decode(), reason))
    finally:
        faulthandler.cancel_dump_traceback_later()
