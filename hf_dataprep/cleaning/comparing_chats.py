"""What a chat and a row's pictures are compared by. It is apart from `comparing.py` because its imports are slow."""

import json
from collections.abc import Iterator
from contextlib import suppress

import xxhash

from hf_dataprep.chat.media import MediaFiles, place_media
from hf_dataprep.chat.messages import SYSTEM, Chat, Turn, Unusable, parse_if_json, without_nulls
from hf_dataprep.chat.reading import columns_of_messages, with_system_turn
from hf_dataprep.chat.standard import is_pair
from hf_dataprep.cleaning.minhash import Compared
from hf_dataprep.cleaning.parsed_rows import ParsedRow
from hf_dataprep.cleaning.tokens import TURN
from hf_dataprep.io.rows import ANSWER_COLUMNS, CHOICE_COLUMNS
from hf_dataprep.pipeline.row_kinds import CHAT_COLUMNS

_LABEL_COLUMNS = ("label", "kto_tag", "chat_template_kwargs")
_SETTING_COLUMNS = ("system", "system_prompt", "tools", "functions", "rejected")
_WORD_COLUMNS = sorted(
    {*CHAT_COLUMNS, *ANSWER_COLUMNS, *CHOICE_COLUMNS, "answer", "answers", "history", "input", "context", "text"}
)


def compared_chat(chat: ParsedRow, files: MediaFiles, loosely: bool) -> Compared:
    """It has no parts if the turns cannot be read. The row's text then stands in."""
    row = chat.row
    labels = [row.get(name) for name in _LABEL_COLUMNS]
    try:
        turns = _turns_of(chat)
        if is_pair(row) and not loosely:
            turns = turns + _turns_of(chat.rejected)
        tools = [tool.function for tool in chat.tools]
    except Unusable:  # so only a row with the same values repeats it
        values = [row.get(name) for name in (*_WORD_COLUMNS, *_SETTING_COLUMNS)]
        return Compared([], TURN, "" if loosely else _as_text(without_nulls([values, labels])))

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
            media = [*digests_of([medium.value for medium in turn.media], files)]
            frame.append([turn.role, calls, media, turn.weight != 0, turn.is_wrong])
    if loosely:
        return Compared(["\n".join(parts)], TURN)

    read = columns_of_messages(row)
    unread = {name: row[name] for name in _WORD_COLUMNS if name not in read and row.get(name) not in (None, "", [])}
    return Compared(parts or [""], TURN, _as_text(without_nulls([frame, tools, labels, unread])))


def _turns_of(chat: ParsedRow) -> list[Turn]:
    turns = with_system_turn(chat.turns, chat.row)
    with suppress(Unusable):  # media with no tag still count, through their column
        place_media(Chat(turns), chat.row, expects_media=False)
    return turns


def digests_of(media: object, files: MediaFiles) -> Iterator[str]:
    """By content, or by name where that cannot be read."""
    if isinstance(media, list | tuple):
        for medium in media:
            yield from digests_of(medium, files)
    elif media is not None and media != "":
        try:
            yield xxhash.xxh3_128_hexdigest(files.content(media))
        except Unusable:
            yield repr(media)


def _as_text(value: object) -> str:
    return json.dumps(value, sort_keys=True, default=repr)
