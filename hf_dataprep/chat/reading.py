"""Reads a row as a `Chat`, and checks that it has something to learn.

A row may keep its chat as messages, as a prompt and its answer, as a preference, or as a transcript in one text, with
"Human:" and "Assistant:" before the turns.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from hf_dataprep.chat.choices import AUTO
from hf_dataprep.chat.media import place_media
from hf_dataprep.chat.messages import (
    ASSISTANT,
    SYSTEM,
    USER,
    Chat,
    Fields,
    Part,
    Role,
    Turn,
    Unusable,
    first_present,
    join_paragraphs,
    parse_if_json,
    read_text,
)
from hf_dataprep.chat.preferences import check_label
from hf_dataprep.chat.turns import check_results_have_calls, has_tagged_calls, read_tagged_calls, read_tools, read_turn
from hf_dataprep.io.arrow import Row
from hf_dataprep.io.rows import CHOICE_COLUMNS, HOW_TO_MAKE_CHATS, QUESTION_COLUMNS, TURN_COLUMNS

_TRANSCRIPT_START = re.compile(r"\s*Human:")
_SPEAKER = re.compile(r"\n\n(Human|Assistant): ?")
_OPEN_END = "\n\nAssistant:"

_ANSWER_COLUMNS = ("output", "response", "completion")
_ALPACA_COLUMNS = ("history", "input", "context")  # beside an instruction or a question

MESSAGE_COLUMNS = (*TURN_COLUMNS, "prompt", "chosen", "rejected", "completion")  # those that may hold messages
_MESSAGES_AS_TEXT = re.compile(
    r"""\[?\s*\{\s*["'](?:role|from|content|value)["']\s*:.*["'](?:role|from|content|value)["']""", re.DOTALL
)


@dataclass(frozen=True, kw_only=True)
class ChatReader:
    """It needs no tokenizer, and changes no row."""

    messages_column: str | None = None
    label_column: str | None = AUTO
    system_message: str | None = None  # for chats that have none
    repeats_system_text: bool = False  # before every question
    reads_media: bool | None = None  # always, never, or where there is a sign of them

    def read(self, row: Fields, expects_media: bool = False) -> Chat:
        """Or raise `Unusable`. With `expects_media`, `<image>` is a tag even in a row with no other sign of media."""
        notes: set[str] = set()
        turns = with_system_turn(self.read_turns(row, notes), row, default=self.system_message)
        if self.repeats_system_text:
            turns = _move_into_user_turns(turns)
        _check_no_answer_is_empty(turns)
        chat = Chat(turns, read_tools(row.get("tools") or row.get("functions")), notes)
        chat.template_kwargs = _read_template_kwargs(row.get("chat_template_kwargs"))

        if self.reads_media is not False:
            place_media(chat, row, expects_media)
        elif any(turn.media for turn in turns):
            raise Unusable("media", "It holds an image or a video, and media are turned off. Drop `media=False`.")

        is_from_table = not self.messages_column and not _first_column(row, TURN_COLUMNS)
        _drop_turns_after_last_answer(chat, is_from_table)
        check_results_have_calls(chat.turns)
        return chat

    def read_turns(self, row: Fields, notes: set[str]) -> list[Turn]:
        """The first step of `read`. What it refuses, no tokenizer could encode."""
        check_label(row, self.label_column)
        if not self.messages_column and (unparsed := _messages_as_text(row)):
            detail = f"Its {unparsed[0]} holds messages as text that is no JSON. Write them with `json.dumps`."
            raise Unusable("bad message", detail)
        messages = find_messages(row, self.messages_column, notes)
        turns = [read_turn(message) for message in messages]
        if not self.messages_column:
            for turn in turns[: _count_prompt_messages(row, messages)]:
                if turn.role == ASSISTANT and turn.weight is None:
                    turn.weight = 0
        if has_tagged_calls(turns):
            notes.add("tool calls read from <tool_call> tags")
            return read_tagged_calls(turns)
        return turns


def _read_template_kwargs(value: object) -> dict[str, object]:
    """A null is no argument: Arrow pads each row's object with the keys of other rows."""
    arguments = parse_if_json(value)
    if arguments is None or arguments == "":
        return {}
    if not isinstance(arguments, Mapping):
        detail = f'Expected an object such as {{"enable_thinking": false}}; got {str(value)[:60]!r}.'
        raise Unusable("bad chat_template_kwargs", detail)
    return {str(name): argument for name, argument in arguments.items() if argument is not None}


def _is_empty_answer(turn: Turn) -> bool:
    if turn.role != ASSISTANT or turn.text or turn.calls:
        return False
    return not turn.reasoning and not any(part.text for part in turn.parts)


def _check_no_answer_is_empty(turns: list[Turn]) -> None:
    """Neighbouring answers of one weight count as one answer, so only some of them need to say something."""
    if not any(map(_is_empty_answer, turns)):
        return
    for _, neighbours in groupby(turns, key=lambda turn: (turn.role, turn.weight)):
        if all(map(_is_empty_answer, neighbours)):
            raise Unusable("empty answer", "An assistant's turn has neither text nor a tool call.")


def _drop_turns_after_last_answer(chat: Chat, is_from_table: bool) -> None:
    while chat.turns and chat.turns[-1].role != ASSISTANT:
        chat.turns.pop()
        chat.notes.add("turns after the last answer dropped")
    if not chat.turns:
        fix = f" Its answer may be in a column of another name. {HOW_TO_MAKE_CHATS}" if is_from_table else ""
        raise Unusable("no answer", f"It has no assistant's turn, so there is nothing to learn.{fix}")


def with_system_turn(turns: list[Turn], row: Fields, default: str | None = None) -> list[Turn]:
    """Start with the text of the row's system column, unless a turn has it. `default` is for rows with neither."""
    from_column = row.get("system") or row.get("system_prompt")
    if not from_column and not default:
        return turns

    own_texts = [_paragraphs(turn) for turn in turns if turn.role == SYSTEM]
    if from_column:
        text = read_text(from_column, "system")
        if text not in own_texts:
            return [Turn(SYSTEM, text), *turns]
    elif not own_texts:
        return [Turn(SYSTEM, default), *turns]
    return turns


def _move_into_user_turns(turns: list[Turn]) -> list[Turn]:
    """Drop the system turns, and start each run of user's turns with the latest system text."""
    system_text = ""
    previous_role = None
    for turn in turns:
        if turn.role == SYSTEM and previous_role == SYSTEM:
            system_text = join_paragraphs([system_text, _paragraphs(turn)])
        elif turn.role == SYSTEM:
            system_text = _paragraphs(turn)
        elif turn.role == USER and previous_role != USER and system_text:
            _prepend(turn, f"{system_text}\n\n")
        previous_role = turn.role
    return [turn for turn in turns if turn.role != SYSTEM]


def _paragraphs(turn: Turn) -> str:
    return join_paragraphs(part.text for part in turn.parts if part.kind == "text")


def _prepend(turn: Turn, prefix: str) -> None:
    """The prefix joins the first text, so that no template puts more between the two."""
    if isinstance(turn.content, str):
        turn.content = prefix + turn.content
        return

    parts = list(turn.parts)
    shown = [number for number, part in enumerate(parts) if part.text and part.kind != "reasoning"]
    if shown and parts[shown[0]].kind == "text":
        parts[shown[0]] = Part("text", prefix + parts[shown[0]].text)
    else:
        parts.insert(0, Part("text", prefix))
    turn.content = tuple(parts)


def with_messages_parsed(row: Row) -> Row:
    """A CSV file holds the messages of a prompt and its answers as JSON text."""
    names = _messages_as_text(row)
    return row | {name: parse_if_json(row[name]) for name in names} if names else row


def _messages_as_text(row: Fields) -> list[str]:
    """The columns that hold some. One alone may be a text that quotes a chat."""
    names = [
        name for name in MESSAGE_COLUMNS if isinstance(text := row.get(name), str) and _MESSAGES_AS_TEXT.match(text)
    ]
    return names if len(names) > 1 else []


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
    return _find_by_form(row, notes).messages


def columns_of_messages(row: Fields) -> list[str]:
    """Those that a chat's messages come from. A row may have others, such as an `answer` for grading."""
    return _find_by_form(row, set()).columns


class _Found(NamedTuple):
    messages: list[object]
    columns: list[str]  # that they were taken from


def _find_by_form(row: Fields, notes: set[str]) -> _Found:
    """The first form that fits decides."""
    chosen = row.get("chosen")
    if listed := _first_column(row, TURN_COLUMNS):
        return _Found(_with_chosen(_listed_messages(row[listed[0]]), chosen), [*listed, "chosen"])

    answer = _first_column(row, ("chosen", *_ANSWER_COLUMNS))
    if row.get("instruction") is not None:
        return _Found(_answered(_alpaca_prompt(row, "instruction"), row), ["instruction", *_ALPACA_COLUMNS, *answer])
    if row.get("prompt") is not None:
        return _Found(_answered(_prompt_messages(row["prompt"]), row), ["prompt", *answer])
    if is_transcript(chosen) or _is_whole_chat(chosen):
        return _Found(_with_chosen([], chosen), ["chosen"])
    if question := _first_column(row, QUESTION_COLUMNS):
        answer = answer or _first_column(row, ("answer", "answers"))
        return _Found(_question_and_answer(row, question[0], notes), [*question, *_ALPACA_COLUMNS, *answer])
    if isinstance(chosen, list):
        return _Found(_as_messages(chosen, ASSISTANT), ["chosen"])
    if is_transcript(row.get("text")):
        return _Found(_read_transcript(str(row["text"])), ["text"])
    raise _not_a_chat(row, wanted="messages, conversations, instruction, prompt or question")


def _first_column(row: Fields, names: Sequence[str]) -> list[str]:
    """The first of them that has a value, or none."""
    return [name for name in names if row.get(name) is not None][:1]


def as_if_rejected(row: Fields) -> Fields:
    """A pair's row, in which the rejected answer takes the place of the chosen one."""
    swapped = {**row, "chosen": row["rejected"], "rejected": None}
    ending = _as_messages(row["chosen"], ASSISTANT)
    for column in TURN_COLUMNS:
        if row.get(column) is not None and (listed := _listed_messages(row[column]))[-len(ending) :] == ending:
            swapped[column] = listed[: -len(ending)]
    return swapped


def _count_prompt_messages(row: Fields, messages: list[object]) -> int:
    """How many of the messages are the row's `prompt`, if a completion follows. Answers among them are context."""
    if row.get("prompt") is None or first_present(row, ("chosen", *_ANSWER_COLUMNS)) is None:
        return 0
    prompt = _prompt_messages(row["prompt"])
    is_continued = len(messages) > len(prompt) and messages[: len(prompt)] == prompt
    return len(prompt) if is_continued else 0


def _not_a_chat(row: Fields, wanted: str) -> Unusable:
    # `InputRows.tidied` puts copies in lower case before the row's own columns.
    own_names = {str(name).lower(): name for name in row}.values()
    columns = ", ".join(str(name) for name in row if name in own_names)
    other_fixes = "A column of whole chats needs `messages_column`, and one of documents `text_columns`."
    return Unusable("not a chat", f"It has no {wanted}, only: {columns}. {HOW_TO_MAKE_CHATS} {other_fixes}")


def _message(role: Role, content: object) -> Fields:
    return {"role": role, "content": content}


def _listed_messages(value: object) -> list[object]:
    if is_transcript(value):
        return _read_transcript(str(value))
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
    if _is_open_transcript(prompt):
        return _read_transcript(str(prompt))[:-1]
    return _as_messages(prompt, USER)


def _answered(prompt: list[object], row: Fields) -> list[object]:
    """The prompt's messages, and then the row's answer if it has one."""
    answer = first_present(row, ("chosen", *_ANSWER_COLUMNS))
    if answer is None:
        return prompt
    if isinstance(answer, str) and _is_open_transcript(row.get("prompt")):
        answer = answer.removeprefix(" ")  # the one after "Assistant:"
    if row.get("chosen") is not None:
        return _with_chosen(prompt, answer)
    return prompt + _as_messages(answer, ASSISTANT)


def _question_and_answer(row: Fields, column: str, notes: set[str]) -> list[object]:
    if first_present(row, CHOICE_COLUMNS):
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
        return _read_transcript(str(chosen))
    ending = _as_messages(chosen, ASSISTANT)
    if _is_whole_chat(chosen):
        return ending
    is_included_already = messages[-len(ending) :] == ending
    if is_included_already:
        return messages
    return messages + ending


def is_transcript(value: object) -> bool:
    return isinstance(value, str) and _TRANSCRIPT_START.match(value) is not None and _OPEN_END in value


def _is_open_transcript(value: object) -> bool:
    """Whether it is a prompt that stops where the assistant is to speak."""
    return is_transcript(value) and str(value).rstrip(" ").endswith(_OPEN_END)


def _read_transcript(text: str) -> list[object]:
    _, *speakers_and_texts = _SPEAKER.split("\n\n" + text.lstrip())
    speakers = speakers_and_texts[::2]
    texts = speakers_and_texts[1::2]
    return [
        {"role": USER if speaker == "Human" else ASSISTANT, "content": content}
        for speaker, content in zip(speakers, texts, strict=True)
    ]
