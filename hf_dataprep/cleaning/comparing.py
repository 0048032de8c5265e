"""What a row is compared by, which depends on its kind.

    prose   its text
    code    its text after any licence header
    chat    each turn's text, and a frame of all that must be equal: the system prompt, roles, calls, tools and labels

The pictures of any row are part of its frame.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from hf_dataprep.cleaning.minhash import Compared, StoredShingles, store_shingles
from hf_dataprep.cleaning.tokens import CODE, PROSE, TURN
from hf_dataprep.cleaning.words import LocatedWords
from hf_dataprep.io.arrow import Row
from hf_dataprep.io.rows import ANSWER_COLUMNS, CHOICE_COLUMNS, TURN_COLUMNS
from hf_dataprep.pipeline.origins import kinds_of
from hf_dataprep.pipeline.row_kinds import CHAT_COLUMNS
from hf_dataprep.pipeline.scratch import Scratch
from hf_dataprep.pipeline.stage import Batch, Segment

if TYPE_CHECKING:
    from hf_dataprep.chat.media import MediaFiles
    from hf_dataprep.chat.messages import Fields, Turn

_COMMENT = re.compile(r"\s*(?:/\*.*?\*/|(?:[ \t]*(?:#(?![a-z\[])|//|--|;;)[^\n]*\n)+)", re.DOTALL)
_LICENCE = re.compile(r"licen[sc]e|copyright", re.IGNORECASE)

_MEDIA_COLUMNS = ("image", "images", "video", "videos", "audio", "audios")
_LABEL_COLUMNS = ("label", "kto_tag", "chat_template_kwargs")
_SETTING_COLUMNS = ("system", "system_prompt", "tools", "functions", "rejected")
_WORD_COLUMNS = sorted(
    {*CHAT_COLUMNS, *ANSWER_COLUMNS, *CHOICE_COLUMNS, "answer", "answers", "history", "input", "context", "text"}
)


def store_compared(
    batch: Batch,
    scratch: Scratch,
    texts: pa.Array | None = None,
    rows: NDArray[np.int64] | None = None,
    *,
    words: LocatedWords | None = None,
    loosely: bool = False,
    files_sought: set[str] | None = None,
) -> StoredShingles:
    """For a stage. One that edits or cuts the texts passes those, and each one's row in the batch, ascending.

    With `loosely`, a chat is only the words and calls of its turns, without its system prompt, and pictures do not
    count. The pictures that were looked for are added to `files_sought`, for the stage's `other_files`.
    """
    texts = batch.texts if texts is None else texts
    rows = np.arange(len(batch)) if rows is None else rows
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
        from hf_dataprep.chat.standard import rows_in

        files = MediaFiles(segment.folder)
        for number, row in rows_in(batch, range(start, start + len(segment))):
            for index in range(*np.searchsorted(rows, [number, number + 1])):
                one = compared.get(index) or Compared([texts[index].as_py()], PROSE)
                if reads_chats and is_chat[number]:
                    one = _read_chat(row, one.parts[0], files, loosely)
                if reads_media and (media := [*_digests_of([row.get(name) for name in _MEDIA_COLUMNS], files)]):
                    one = one._replace(frame=one.frame + repr(media))
                compared[index] = one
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


def _read_chat(row: Row, text: str, files: "MediaFiles", loosely: bool) -> Compared:
    from hf_dataprep.chat.messages import SYSTEM, Unusable, parse_if_json, without_nulls
    from hf_dataprep.chat.reading import as_if_rejected, columns_of_messages
    from hf_dataprep.chat.standard import is_pair
    from hf_dataprep.chat.turns import read_tools

    labels = [row.get(name) for name in _LABEL_COLUMNS]
    try:
        turns = _turns_of(row)
        if is_pair(row) and not loosely:
            turns += _turns_of(as_if_rejected(row))
        tools = [tool.function for tool in read_tools(row.get("tools") or row.get("functions"))]
    except Unusable:  # so only a row with the same values repeats it
        values = [row.get(name) for name in (*_WORD_COLUMNS, *_SETTING_COLUMNS)]
        return Compared([text], TURN, "" if loosely else _as_text(without_nulls([values, labels])))

    parts = []
    frame: list[object] = []
    for turn in turns:
        said = "\n".join([turn.reasoning, *(part.text for part in turn.parts)]).strip()
        said = said.encode(errors="replace").decode()  # JSON can hold half a surrogate pair
        calls = [[call.name, without_nulls(parse_if_json(call.arguments))] for call in turn.calls]
        if turn.role == SYSTEM:
            frame.append(said.split())
        elif loosely:
            parts.append(f"{said} {_as_text(calls)}" if calls else said)
        else:
            parts.append(said)
            media = [*_digests_of([medium.value for medium in turn.media], files)]
            frame.append([turn.role, calls, media, turn.weight != 0, turn.is_wrong])
    if loosely:
        return Compared(["\n".join(parts)], TURN)

    read = columns_of_messages(row)
    unread = {name: row[name] for name in _WORD_COLUMNS if name not in read and row.get(name) not in (None, "", [])}
    return Compared(parts or [""], TURN, _as_text(without_nulls([frame, tools, labels, unread])))


def _turns_of(row: "Fields") -> list["Turn"]:
    from hf_dataprep.chat.media import place_media
    from hf_dataprep.chat.messages import Chat, Unusable
    from hf_dataprep.chat.reading import ChatReader, with_system_turn

    turns = with_system_turn(ChatReader(label_column=None).read_turns(row, set()), row)
    with suppress(Unusable):  # media with no tag still count, through their column
        place_media(Chat(turns), row, expects_media=False)
    return turns


def _digests_of(media: object, files: "MediaFiles") -> Iterator[str]:
    """By content, or by name where that cannot be read."""
    from hf_dataprep.chat.messages import Unusable

    if isinstance(media, list | tuple):
        for medium in media:
            yield from _digests_of(medium, files)
    elif media is not None and media != "":
        try:
            yield xxhash.xxh3_128_hexdigest(files.content(media))
        except Unusable:
            yield repr(media)


def _as_text(value: object) -> str:
    return json.dumps(value, sort_keys=True, default=repr)
