"""Text files that are read whole: word lists, rank files, mixes and recipes."""

import os
import re

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.blocks import INVALID_UTF8, has_lone_surrogate
from hf_dataprep.io.source import Source, as_source
from hf_dataprep.io.streams import DamagedFile, WatchedReader, utf8_pieces

MAX_FILE_BYTES = 256 << 20

SmallFile = str | os.PathLike[str] | Source


def read_lines(file: SmallFile, max_bytes: int = MAX_FILE_BYTES, keeps_invalid: bool = False) -> list[str]:
    """However the file was compressed, encoded or ended. With `keeps_invalid`, bad bytes become lone surrogates."""
    source, content = as_source(file), bytearray()
    try:
        with open(os.path.expanduser(source.location), "rb") as stream:
            for piece in utf8_pieces(WatchedReader(stream), source.encoding):
                content += piece
                if len(content) > max_bytes:
                    raise DataprepError(f"{source.location} is over the limit of {max_bytes >> 20} MB. Check the path.")
    except DamagedFile as error:
        place = f"{source.location}, line {content.count(10) + 1}"
        raise DataprepError(f"{place}: damaged file ({error.cause}). Fetch or export it again.") from None
    except OSError as error:
        raise DataprepError(f"{source.location} cannot be read: {error.strerror or error}. Check the path.") from None
    text = content.decode(errors="surrogateescape").removesuffix("\x1a")
    lines = re.split(r"\r\n|\n|\r", text) if "\r" in text else text.split("\n")
    if not keeps_invalid and has_lone_surrogate(text):
        number = 1 + list(map(has_lone_surrogate, lines)).index(True)
        raise DataprepError(f"{source.location}, line {number}: {INVALID_UTF8.reason}. {INVALID_UTF8.detail}")
    return lines
