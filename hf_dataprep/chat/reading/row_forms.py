"""Where a row keeps its chat: as messages or a transcript, as a prompt and its answer, or as a preference."""

from collections.abc import Mapping

from hf_dataprep.chat.model import ASSISTANT, SYSTEM, USER, Fields, Role, Unusable
from hf_dataprep.chat.reading.transcripts import is_open_transcript, is_transcript, read_transcript
from hf_dataprep.chat.reading.turns import read_turn
from hf_dataprep.chat.reading.values import first_present, join_paragraphs, parse_if_json, read_text

MESSAGE_COLUMNS = ("messages", "conversations", "conversation")
_QUESTION_COLUMNS = ("question", "query")
_ANSWER_COLUMNS = ("output", "response", "completion")
_CHOICE_COLUMNS = ("choices", "options")


def find_messages(row: Fields, messages_column: str | None, notes: set[str]) -> list[object]:
    """The row's messages, not checked yet. If the user named a column, nothing else is looked at.

    What the row holds and the messages leave out is added to `notes`.
    """
    if messages_column:
        if row.get(messages_column) is None:
            raise _not_a_chat(row, wanted=messages_column)
        return _listed_messages(row[messages_column])

    if row.get("rejected") not in (None, "", []):
        notes.add("rejected answer ignored")
    chosen = row.get("chosen")
    listed = first_present(row, MESSAGE_COLUMNS)
    if listed is not None:
        return _with_chosen(_listed_messages(listed), chosen)
    if row.get("instruction") is not None:
        return _answered(_alpaca_prompt(row, "instruction"), row)
    if row.get("prompt") is not None:
        return _answered(_prompt_messages(row["prompt"]), row)
    if is_transcript(chosen) or _is_whole_chat(chosen):
        return _with_chosen([], chosen)
    for column in _QUESTION_COLUMNS:
        if row.get(column) is not None:
            return _question_and_answer(row, column, notes)
    if isinstance(chosen, list):
        return _as_messages(chosen, ASSISTANT)
    if is_transcript(row.get("text")):
        return read_transcript(str(row["text"]))
    raise _not_a_chat(row, wanted="messages, conversations, instruction, prompt or question")


def count_prompt_messages(row: Fields, messages: list[object]) -> int:
    """How many of the messages are the row's `prompt`, if a completion follows. Answers among them are context."""
    if row.get("prompt") is None or first_present(row, ("chosen", *_ANSWER_COLUMNS)) is None:
        return 0
    prompt = _prompt_messages(row["prompt"])
    is_continued = len(messages) > len(prompt) and messages[: len(prompt)] == prompt
    return len(prompt) if is_continued else 0


def _not_a_chat(row: Fields, wanted: str) -> Unusable:
    columns = ", ".join(map(str, row))
    return Unusable(
        "not a chat", f"It has no {wanted}, only: {columns}. See `messages_column`, or `text_columns` for documents."
    )


def _message(role: Role, content: object) -> Fields:
    return {"role": role, "content": content}


def _listed_messages(value: object) -> list[object]:
    if is_transcript(value):
        return read_transcript(str(value))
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


def _prompt_messages(prompt: object) -> list[object]:
    if is_open_transcript(prompt):
        return read_transcript(str(prompt))[:-1]
    return _as_messages(prompt, USER)


def _answered(prompt: list[object], row: Fields) -> list[object]:
    """The prompt's messages, and then the row's answer if it has one."""
    answer = first_present(row, ("chosen", *_ANSWER_COLUMNS))
    if answer is None:
        return prompt
    if isinstance(answer, str) and is_open_transcript(row.get("prompt")):
        answer = answer.removeprefix(" ")  # the one after "Assistant:"
    if row.get("chosen") is not None:
        return _with_chosen(prompt, answer)
    return prompt + _as_messages(answer, ASSISTANT)


def _question_and_answer(row: Fields, column: str, notes: set[str]) -> list[object]:
    if first_present(row, _CHOICE_COLUMNS):
        detail = f"Its {column} has choices, and there is no one way to show them. Write a prompt and a completion."
        raise Unusable("not a chat", detail)
    prompt = _alpaca_prompt(row, column)
    if first_present(row, ("chosen", *_ANSWER_COLUMNS)) is not None:
        return _answered(prompt, row)
    answers = first_present(row, ("answer", "answers"))
    if answers is None:
        return prompt
    return prompt + _first_answer(answers, notes)


def _first_answer(answers: object, notes: set[str]) -> list[object]:
    """`answers` holds a text, texts that are all right (SQuAD's are under "text"), or tool calls (xLAM's)."""
    parsed = parse_if_json(answers)
    if parsed == []:
        return []
    if isinstance(parsed, list) and all(map(_is_call, parsed)):
        return [{"role": ASSISTANT, "content": "", "tool_calls": parsed}]

    if isinstance(answers, Mapping) and "text" in answers:
        answers = answers["text"]
    if isinstance(answers, list) and answers and all(isinstance(answer, str) for answer in answers):
        if len(set(answers)) > 1:
            notes.add("answers after the first ignored")
        answers = answers[0]
    return _as_messages(answers, ASSISTANT)


def _is_call(value: object) -> bool:
    return isinstance(value, Mapping) and "name" in value and "arguments" in value


def _alpaca_prompt(row: Fields, instruction_column: str) -> list[object]:
    """The earlier exchanges in `history`, and then the instruction with its input."""
    history = parse_if_json(row.get("history") or [])
    if not isinstance(history, list) or not all(map(_is_pair, history)):
        raise Unusable("bad message", f"Its history must be [question, answer] pairs; got {str(history)[:60]!r}.")

    messages: list[object] = []
    for question, answer in history:
        messages.append(_message(USER, question))
        messages.append(_message(ASSISTANT, answer))

    paragraphs = []
    for column in (instruction_column, "input", "context"):
        if row.get(column) not in (None, []):
            paragraphs.append(read_text(row[column], column))
    messages.append(_message(USER, join_paragraphs(paragraphs)))
    return messages


def _is_pair(value: object) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2


def _is_whole_chat(chosen: object) -> bool:
    if not isinstance(chosen, list | tuple | Mapping) or not chosen:
        return False
    return read_turn(_as_messages(chosen, ASSISTANT)[0]).role in (USER, SYSTEM)


def _with_chosen(messages: list[object], chosen: object) -> list[object]:
    """In preference data, `chosen` is either the answer or the whole chat."""
    if chosen is None:
        return messages
    if is_transcript(chosen):
        return read_transcript(str(chosen))
    ending = _as_messages(chosen, ASSISTANT)
    if _is_whole_chat(chosen):
        return ending
    is_included_already = messages[-len(ending) :] == ending
    if is_included_already:
        return messages
    return messages + ending
