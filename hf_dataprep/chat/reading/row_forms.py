"""Where a row keeps its chat: as messages, in Alpaca's columns, as a prompt and a completion, or as a preference."""

from collections.abc import Mapping

from hf_dataprep.chat.model import ASSISTANT, SYSTEM, USER, Fields, Role, Unusable
from hf_dataprep.chat.reading.turns import read_turn
from hf_dataprep.chat.reading.values import first_present, join_paragraphs, parse_if_json, read_text

MESSAGE_COLUMNS = ("messages", "conversations", "conversation")
_ANSWER_COLUMNS = ("output", "response", "completion")


def find_messages(row: Fields, messages_column: str | None) -> list[object]:
    """The row's messages, not checked yet. If the user named a column, nothing else is looked at."""
    if messages_column:
        if row.get(messages_column) is None:
            raise _not_a_chat(row, wanted=messages_column)
        return _listed_messages(row[messages_column])

    chosen = row.get("chosen")
    listed = first_present(row, MESSAGE_COLUMNS)
    if listed is not None:
        messages = _listed_messages(listed)
    elif row.get("instruction") is not None:
        messages = _alpaca_prompt(row)
    elif row.get("prompt") is not None:
        messages = _as_messages(row["prompt"], USER)
    elif isinstance(chosen, list):
        messages = []
    else:
        raise _not_a_chat(row, wanted="messages, conversations, instruction or prompt")

    if chosen is not None:
        return _with_chosen(messages, chosen)
    if listed is None:
        messages += _answer(row)
    return messages


def _not_a_chat(row: Fields, wanted: str) -> Unusable:
    columns = ", ".join(map(str, row))
    return Unusable("not a chat", f"It has no {wanted}, only: {columns}. See `messages_column`.")


def _message(role: Role, content: object) -> Fields:
    return {"role": role, "content": content}


def _listed_messages(value: object) -> list[object]:
    messages = parse_if_json(value)  # a CSV file holds the list as text
    if not isinstance(messages, list | tuple):
        raise Unusable("bad message", f"Expected a list of messages; got {str(value)[:60]!r}.")
    return list(messages)


def _as_messages(value: object, role: Role) -> list[object]:
    """A column may hold a list of messages, one message, or only the content of one, which then has `role`."""
    if isinstance(value, Mapping):
        return [value]
    if isinstance(value, list | tuple) and (not value or _is_message(value[0])):
        return list(value)
    return [_message(role, value)]


def _is_message(value: object) -> bool:
    """A content part is an object too, but it has a type."""
    return isinstance(value, Mapping) and "type" not in value


def _answer(row: Fields) -> list[object]:
    answer = first_present(row, _ANSWER_COLUMNS)
    if answer is None:
        return []
    return _as_messages(answer, ASSISTANT)


def _alpaca_prompt(row: Fields) -> list[object]:
    """The earlier exchanges in `history`, and then the instruction with its input."""
    history = parse_if_json(row.get("history") or [])
    if not isinstance(history, list) or not all(map(_is_pair, history)):
        raise Unusable("bad message", f"Its history must be [question, answer] pairs; got {str(history)[:60]!r}.")

    messages: list[object] = []
    for question, answer in history:
        messages.append(_message(USER, question))
        messages.append(_message(ASSISTANT, answer))

    paragraphs = []
    for column in ("instruction", "input", "context"):
        if row.get(column) not in (None, []):
            paragraphs.append(read_text(row[column], column))
    messages.append(_message(USER, join_paragraphs(paragraphs)))
    return messages


def _is_pair(value: object) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2


def _with_chosen(messages: list[object], chosen: object) -> list[object]:
    """In preference data, `chosen` is either the answer or the whole chat."""
    ending = _as_messages(chosen, ASSISTANT)
    if not ending:
        return messages
    is_whole_chat = read_turn(ending[0]).role in (USER, SYSTEM)
    if is_whole_chat:
        return ending
    is_included_already = messages[-len(ending) :] == ending
    if is_included_already:
        return messages
    return messages + ending
