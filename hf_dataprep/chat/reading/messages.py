"""Reads a row's messages as a `Chat`, and checks that it has something to learn."""

from collections.abc import Mapping
from itertools import groupby

from hf_dataprep.chat.model import ASSISTANT, Chat, Fields, Turn, Unusable
from hf_dataprep.chat.options import EncodingOptions
from hf_dataprep.chat.reading.hermes import has_tagged_calls, read_tagged_calls
from hf_dataprep.chat.reading.media_tags import place_media
from hf_dataprep.chat.reading.preferences import check_label
from hf_dataprep.chat.reading.row_forms import MESSAGE_COLUMNS as MESSAGE_COLUMNS
from hf_dataprep.chat.reading.row_forms import count_prompt_messages, find_messages
from hf_dataprep.chat.reading.system_text import move_into_user_turns, with_system_turn
from hf_dataprep.chat.reading.tools import check_results_have_calls, read_tools
from hf_dataprep.chat.reading.turns import read_turn
from hf_dataprep.chat.reading.values import parse_if_json


def read_chat(row: Fields, options: EncodingOptions, expects_media: bool) -> Chat:
    """The row's chat, or `Unusable` with the reason. The row is not changed.

    With `expects_media`, `<image>` is a tag even in a row with no other sign of media.
    """
    check_label(row, options.label_column)

    notes: set[str] = set()
    turns = _read_turns(row, options.messages_column, notes)
    turns = with_system_turn(turns, row, default=options.system_message)
    if options.system_placement == "every":
        turns = move_into_user_turns(turns)
    _check_no_answer_is_empty(turns)
    chat = Chat(turns, read_tools(row.get("tools") or row.get("functions")), notes)
    chat.template_kwargs = _read_template_kwargs(row.get("chat_template_kwargs"))

    if options.media is not False:
        place_media(chat, row, expects_media)
    elif any(turn.media for turn in turns):
        raise Unusable("media", "It holds an image or a video, and media are turned off. Drop `media=False`.")

    _drop_turns_after_last_answer(chat)
    check_results_have_calls(chat.turns)
    return chat


def check_form(row: Fields, options: EncodingOptions) -> None:
    """The first of `read_chat`'s checks: those that are the same with any tokenizer."""
    check_label(row, options.label_column)
    _read_turns(row, options.messages_column, set())


def _read_turns(row: Fields, messages_column: str | None, notes: set[str]) -> list[Turn]:
    messages = find_messages(row, messages_column, notes)
    turns = [read_turn(message) for message in messages]
    if not messages_column:
        for turn in turns[: count_prompt_messages(row, messages)]:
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


def _drop_turns_after_last_answer(chat: Chat) -> None:
    while chat.turns and chat.turns[-1].role != ASSISTANT:
        chat.turns.pop()
        chat.notes.add("turns after the last answer dropped")
    if not chat.turns:
        raise Unusable("no answer", "It has no assistant's turn, so there is nothing to learn.")
