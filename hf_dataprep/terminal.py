"""Keeps users' text and file names from driving the terminal, in our warnings and in all that a command prints."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TextIO, cast

from hf_dataprep.errors import printable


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
