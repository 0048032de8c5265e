"""What a row is compared by, which depends on its kind.

    prose   its text
    code    its text after any licence header
    chat    each turn's text, and a frame of all that must be equal: the system prompt, roles, calls, tools and labels

The pictures of any row are part of its frame.
"""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dataprep.cleaning.minhash import Compared, StoredShingles, store_shingles
from hf_dataprep.cleaning.tokens import CODE, PROSE
from hf_dataprep.cleaning.words import LocatedWords
from hf_dataprep.io.rows import TURN_COLUMNS
from hf_dataprep.pipeline.origins import kinds_of
from hf_dataprep.pipeline.scratch import Scratch
from hf_dataprep.pipeline.stage import Batch, Segment

if TYPE_CHECKING:
    from hf_dataprep.cleaning.parsed_rows import ParsedRow

_COMMENT = re.compile(r"\s*(?:/\*.*?\*/|(?:[ \t]*(?:#(?![a-z\[])|//|--|;;)[^\n]*\n)+)", re.DOTALL)
_LICENCE = re.compile(r"licen[sc]e|copyright", re.IGNORECASE)

_MEDIA_COLUMNS = ("image", "images", "video", "videos", "audio", "audios")


def store_compared(
    batch: Batch,
    scratch: Scratch,
    texts: pa.Array | None = None,
    rows: NDArray[np.int64] | None = None,
    *,
    words: LocatedWords | None = None,
    parsed: Mapping[int, "ParsedRow"] | None = None,
    loosely: bool = False,
    files_sought: set[str] | None = None,
) -> StoredShingles:
    """For a stage. One that edits or cuts the texts passes those, and each one's row in the batch, ascending.

    With `loosely`, a chat is only the words and calls of its turns, without its system prompt, and pictures do not
    count. The pictures that were looked for are added to `files_sought`, for the stage's `other_files`.
    `words` and `parsed` are what the stage has worked out already. Media are placed in the turns of `parsed`.
    """
    texts = batch.texts if texts is None else texts
    rows = np.arange(len(batch)) if rows is None else rows
    parsed = parsed or {}
    kinds = np.array(kinds_of(batch))
    is_chat = np.isin(kinds, ["chat", "pair"])
    compared: dict[int, Compared] = {}

    for index in np.flatnonzero(kinds[rows] == "code").tolist():
        compared[index] = Compared([_without_licence(texts[index].as_py())], CODE)

    for start, segment in batch.numbered_segments():
        reads_chats = _reads_chats(segment) and is_chat[start : start + len(segment)].any()
        reads_media = not loosely and any(name.lower() in _MEDIA_COLUMNS for name in segment.columns)
        if not reads_chats and not reads_media:
            continue
        from hf_dataprep.chat.media import MediaFiles
        from hf_dataprep.cleaning.comparing_chats import compared_chat, digests_of
        from hf_dataprep.cleaning.parsed_rows import parse_rows

        files = MediaFiles(segment.folder)
        numbers = range(start, start + len(segment))
        others = parse_rows(batch, [number for number in numbers if number not in parsed])
        for number in numbers:
            own = parsed.get(number) or others[number]
            chat = compared_chat(own, files, loosely) if reads_chats and is_chat[number] else None
            media = [*digests_of([own.row.get(name) for name in _MEDIA_COLUMNS], files)] if reads_media else []
            for index in range(*np.searchsorted(rows, [number, number + 1])):
                one = compared.get(index) or Compared([texts[index].as_py()], PROSE)
                if chat:
                    one = chat._replace(parts=chat.parts or one.parts)
                compared[index] = one._replace(frame=one.frame + repr(media)) if media else one
        if files_sought is not None:
            files_sought |= files.files_sought
    return store_shingles(texts, scratch, compared, words)


def _reads_chats(segment: Segment) -> bool:
    """A user who names other columns wants only those compared."""
    return all(name.lower() in TURN_COLUMNS for name in segment._text_columns or ())


def _without_licence(code: str) -> str:
    """A file that is nothing but its header keeps it."""
    end = 0
    while comment := _COMMENT.match(code, end):
        end = comment.end()
        if _LICENCE.search(comment[0]):
            rest = code[: comment.start()] + code[end:]
            return rest if any(map(str.isalnum, code[end:])) else code
    return code
