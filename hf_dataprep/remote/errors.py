"""The one exception that we raise for bad input. Its message cannot drive a terminal, whatever it quotes."""

import re

_LONGEST_LINE = 900
# Control characters but the tab and the newline, those that reorder a line, and the bytes of an undecodable file name.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class DataprepError(ValueError):
    """Input or options that a job cannot use. The message names the file and the row, the cause and the fix.

    Example:
        try:
            hd.select("corpus.jsonl", "legal.jsonl", count=10**9)
        except hd.DataprepError as error:
            print(error)
    """

    def __init__(self, message: str) -> None:
        super().__init__("\n".join(map(shorten, printable(message).split("\n"))))


def printable(text: str) -> str:
    """With whatever could drive a terminal written as an escape, such as `\\x1b`."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def shorten(message: str) -> str:
    """A message may quote a huge value. The file comes first and the fix last, so it is the middle that goes."""
    if len(message) <= _LONGEST_LINE:
        return message
    return f"{message[:550]} [...] {message[-340:]}"
