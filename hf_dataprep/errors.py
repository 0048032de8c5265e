"""The one exception that we raise for bad input, and keeping users' text from driving the terminal."""

import difflib
import logging
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, redirect_stdout
from numbers import Integral
from typing import TextIO, cast

# Saved code raises the same class, so these three live beside it.
from hf_dataprep.remote.errors import DataprepError as DataprepError
from hf_dataprep.remote.errors import printable as printable
from hf_dataprep.remote.errors import shorten as shorten


def first_line(error: Exception) -> str:
    """The start of a library's message, to quote inside a sentence of ours."""
    return str(error).strip().partition("\n")[0][:300].rstrip(".")


def suggest(word: str, known: Collection[str]) -> str:
    """A sentence to append for a likely typo, or nothing."""
    matches = difflib.get_close_matches(word, list(known), 1)
    return f" Did you mean {matches[0]!r}?" if matches else ""


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """For a value that has no declaration to be checked by, such as a method's argument."""
    if not isinstance(value, str) or value not in choices:
        raise DataprepError(f"{name} must be one of {', '.join(choices)}; got {value!r:.80}.")


def check_whole(name: str, value: object, least: int, most: int | None = None) -> int:
    """Return `value` as a plain int, if it is a whole number in range."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        whole = int(value)
        if whole >= least and (most is None or whole <= most):
            return whole
    bounds = f"of at least {least:,}" if most is None else f"from {least:,} to {most:,}"
    raise DataprepError(f"{name} must be a whole number {bounds}; got {value!r:.80}.")


class _EscapingStream:
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        self.stream.write(printable(text))
        return len(text)

    def __getattr__(self, name: str) -> object:
        return getattr(self.stream, name)


@contextmanager
def escaped_output() -> Iterator[None]:
    """Inside it, `print` writes control characters as escapes."""
    with redirect_stdout(cast(TextIO, _EscapingStream(sys.stdout))):
        yield


def print_styled(text: str) -> None:
    """Print text with colours of our own. The caller has made the users' parts of it `printable`."""
    print(text, file=sys.stdout.stream if isinstance(sys.stdout, _EscapingStream) else sys.stdout)


class _EscapingHandler(logging.Handler):
    """Rewrites each record on its way to the other handlers. A filter would not see the records of child loggers."""

    def __init__(self, logger: logging.Logger) -> None:
        super().__init__(logging.WARNING)
        self._logger = logger

    def emit(self, record: logging.LogRecord) -> None:
        record.msg = printable(record.getMessage())
        record.args = None
        # Python prints a warning itself only where there is no handler at all, and this one counts.
        is_only_handler = self._logger.handlers == [self] and not logging.root.handlers
        if is_only_handler and logging.lastResort:
            logging.lastResort.handle(record)


def escape_warnings() -> None:
    """Of this package only."""
    logger = logging.getLogger("hf_dataprep")
    logger.addHandler(_EscapingHandler(logger))
