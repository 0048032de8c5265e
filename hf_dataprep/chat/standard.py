"""Any row that `pack` reads as a chat, as one of TRL's conversational rows.

    messages    messages, tools
    pairs       prompt, chosen, rejected, tools
    kto         prompt, completion, label, tools

Only the form changes. A chat with no answer, or with a broken call, comes out as it went in, for `clean` to judge.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hf_dataprep.chat.codec import InputRows
from hf_dataprep.chat.jinja.probing import as_tool, reasoning_of
from hf_dataprep.chat.media import MEDIA_COLUMNS, MediaFiles, place_media
from hf_dataprep.chat.messages import (
    ASSISTANT,
    DEVELOPER,
    MEDIA_MARK,
    USER,
    Call,
    Chat,
    Fields,
    Media,
    Turn,
    Unusable,
    parse_if_json,
)
from hf_dataprep.chat.preferences import check_label, is_labelled_bad, preference_column
from hf_dataprep.chat.reading import ChatReader, as_if_rejected, columns_of_messages, with_system_turn
from hf_dataprep.chat.turns import read_tools
from hf_dataprep.io.arrow import Row
from hf_dataprep.io.rows import RowType
from hf_dataprep.pipeline.stage import Batch

_COLUMNS_ALWAYS_READ = ("system", "system_prompt", "tools", "functions", "chat_template_kwargs", *MEDIA_COLUMNS)

# What a `Turn` has read out of a message. Its other keys, such as `name`, stay as they are.
_READ_KEYS = frozenset(
    "role from content value tool_calls function_call reasoning_content reasoning thinking weight train loss".split()
)


def rows_in(batch: Batch, indices: Sequence[int], reader: ChatReader | None = None) -> Iterator[tuple[int, Row]]:
    """Some rows by their ascending indices, each as a `ChatReader` expects it."""
    for start, segment in batch.numbered_segments():
        rows = {index: segment.rows[index - start] for index in indices if 0 <= index - start < len(segment)}
        yield from InputRows(rows, segment.columns, segment.has_padded_objects).tidied(reader or ChatReader())


def is_pair(row: Fields) -> bool:
    return row.get("chosen") is not None and row.get("rejected") not in (None, "", [])


class Standardized(NamedTuple):
    given_type: RowType
    rows: list[Row]  # two, where a pair becomes labelled answers
    columns_read: list[str]  # all that these held is in `rows`


@dataclass(frozen=True)
class Standardizer:
    messages_column: str | None
    label_column: str | None
    to: RowType | None  # by default, each row keeps its type

    def standardize(self, row: Fields, files: MediaFiles) -> Standardized:
        """Or raise `Unusable`."""
        label_column = preference_column(row, self.label_column)
        has_rejected = is_pair(row) and not self.messages_column
        given_type: RowType = "pairs" if has_rejected else "kto" if label_column else "messages"
        to = self.to or given_type
        if to == "pairs" and not has_rejected:
            raise Unusable("not a pair", "It has no rejected answer.", is_expected=True)
        if to == "messages":
            check_label(row, self.label_column)

        chat = self._read(row)
        if to == "messages":
            rows: list[Row] = [{"messages": _messages(chat.turns)}]
        elif has_rejected:
            rows = _from_pair(chat.turns, self._read(as_if_rejected(row)).turns, to)
        else:
            rows = [_labelled(chat.turns, is_good=not is_labelled_bad(row, self.label_column))]

        columns = [self.messages_column] if self.messages_column else columns_of_messages(row)
        columns += [*_COLUMNS_ALWAYS_READ, *(["rejected"] if has_rejected else []), *filter(None, [label_column])]
        shared = _beside_the_messages(chat, row, files)
        return Standardized(given_type, [one | shared for one in rows], columns)

    def _read(self, row: Fields) -> Chat:
        reader = ChatReader(messages_column=self.messages_column, label_column=None)
        turns = with_system_turn(reader.read_turns(row, set()), row)
        chat = Chat(turns, read_tools(row.get("tools") or row.get("functions")))
        place_media(chat, row, expects_media=False)
        return chat


def _beside_the_messages(chat: Chat, row: Fields, files: MediaFiles) -> Row:
    columns: Row = {}
    if chat.tools:
        columns["tools"] = list(map(as_tool, chat.tools))
    if arguments := parse_if_json(row.get("chat_template_kwargs")):
        columns["chat_template_kwargs"] = arguments
    for turn in chat.turns:
        for medium in turn.media:
            columns.setdefault(f"{medium.kind}s", []).append(_stored(medium, files))
    return columns


def _stored(medium: Media, files: MediaFiles) -> Row:
    """As `datasets` stores a picture. A file goes into its row, since its path would not hold from another folder."""
    path = medium.value.get("path") if isinstance(medium.value, Mapping) else medium.value
    if isinstance(path, str) and path.startswith(("http://", "https://", "s3://", "gs://", "hf://")):
        return {"bytes": None, "path": path}
    return {"bytes": files.content(medium.value), "path": None}


def _from_pair(chosen_turns: Sequence[Turn], rejected_turns: Sequence[Turn], to: RowType) -> list[Row]:
    """The prompt is what the two chats share, short of their last answers."""
    chosen, rejected = _messages(chosen_turns, has_weights=False), _messages(rejected_turns, has_weights=False)
    shared = 0
    while shared < min(len(chosen), len(rejected)) - 1 and chosen[shared] == rejected[shared]:
        shared += 1
    if not shared or {chosen[shared]["role"], rejected[shared]["role"]} != {ASSISTANT}:
        detail = "Its chosen and rejected chats must start with the same prompt, and part at an answer."
        raise Unusable("pair with no shared prompt", detail, is_expected=True)

    prompt = chosen[:shared]
    if to == "pairs":
        return [{"prompt": prompt, "chosen": chosen[shared:], "rejected": rejected[shared:]}]
    return [
        {"prompt": prompt, "completion": chosen[shared:], "label": True},
        {"prompt": prompt, "completion": rejected[shared:], "label": False},
    ]


def _labelled(turns: Sequence[Turn], is_good: bool) -> Row:
    """The label is for what follows the last question: an answer, or calls, their results and an answer."""
    answers = [number for number, turn in enumerate(turns) if turn.role == ASSISTANT and turn.weight != 0]
    questions = [number for number, turn in enumerate(turns[: max(answers, default=0)]) if turn.role == USER]
    if not questions:
        raise Unusable("no answer", "It has no question and answer for a label to be about.", is_expected=True)
    start = next(number for number in answers if number > questions[-1])
    messages = _messages(turns, has_weights=False)
    return {"prompt": messages[:start], "completion": messages[start : answers[-1] + 1], "label": is_good}


def _messages(turns: Sequence[Turn], has_weights: bool = True) -> list[Row]:
    """Where a prompt has its own column, that says what is not learned."""
    return [_message(turn, has_weights) for turn in turns]


def _message(turn: Turn, has_weight: bool) -> Row:
    message: Row = {"role": DEVELOPER if turn.given_role == DEVELOPER else turn.role, "content": _content(turn)}
    if reasoning := reasoning_of(turn):
        message["reasoning_content"] = reasoning
    if turn.calls:
        message["tool_calls"] = list(map(_call, turn.calls))
    if turn.call_id:
        message["tool_call_id"] = turn.call_id
    if has_weight and turn.weight == 0:
        message["weight"] = 0
    for key, value in (turn.given or {}).items():
        if value is not None and str(key).lower() not in _READ_KEYS:
            message.setdefault(key, value)
    return message


def _content(turn: Turn) -> str | list[Row]:
    """A turn with media has parts, in which each medium stands for the next entry of its column."""
    if not turn.media:
        return turn.text
    first, *others = turn.text.split(MEDIA_MARK)
    parts: list[Row] = [{"type": "text", "text": first}]
    for medium, text in zip(turn.media, others, strict=True):
        parts += [{"type": medium.kind}, {"type": "text", "text": text}]
    return [part for part in parts if part.get("text") != ""]


def _call(call: Call) -> Row:
    """Templates expect the arguments as an object. Text that is no JSON object stays as it is."""
    arguments = {} if call.arguments in (None, "") else parse_if_json(call.arguments)
    function = {"name": call.name, "arguments": arguments if isinstance(arguments, Mapping) else call.arguments}
    entry: Row = {"type": "function", "function": function}
    return entry | {"id": call.id} if call.id else entry
