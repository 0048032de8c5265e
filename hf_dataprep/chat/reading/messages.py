"""Reads a row's messages as a `Chat`, and checks that it has something to learn."""

from itertools import groupby

from hf_dataprep.chat.model import ASSISTANT, Chat, Fields, Turn, Unusable
from hf_dataprep.chat.options import EncodingOptions
from hf_dataprep.chat.reading.media_tags import place_media
from hf_dataprep.chat.reading.row_forms import MESSAGE_COLUMNS as MESSAGE_COLUMNS
from hf_dataprep.chat.reading.row_forms import find_messages
from hf_dataprep.chat.reading.system_text import move_into_user_turns, with_system_turn
from hf_dataprep.chat.reading.tools import check_results_have_calls, read_tools
from hf_dataprep.chat.reading.turns import read_turn

_BAD_LABELS = ("false", "0", "0.0", "bad", "rejected")


def read_chat(row: Fields, options: EncodingOptions, expects_media: bool) -> Chat:
    """The row's chat, or `Unusable` with the reason. The row is not changed.

    With `expects_media`, `<image>` is a tag even in a row with no other sign of media.
    """
    _check_label(row, options.label_column)

    turns = [read_turn(message) for message in find_messages(row, options.messages_column)]
    turns = with_system_turn(turns, row, default=options.system_message)
    if options.system_placement == "every":
        turns = move_into_user_turns(turns)
    _check_no_answer_is_empty(turns)
    chat = Chat(turns, read_tools(row.get("tools") or row.get("functions")))

    if options.media is not False:
        place_media(chat, row, expects_media)
    elif any(turn.media for turn in turns):
        raise Unusable("media", "It holds an image or a video, and media are turned off. Drop `media=False`.")

    _drop_turns_after_last_answer(chat)
    check_results_have_calls(chat.turns)
    return chat


def _check_label(row: Fields, label_column: str | None) -> None:
    """Leave out a row that preference data marks as a bad answer."""
    if not label_column:
        return
    columns = ("label", "kto_tag") if label_column == "label" else (label_column,)
    for column in columns:
        label = row.get(column)
        if label is not None and str(label).strip().lower() in _BAD_LABELS:
            detail = f'Its {column} is {label!r}. If that column does not mark bad answers, set `label_column=""`.'
            raise Unusable("labelled as bad", detail, is_expected=True)


def _is_empty_answer(turn: Turn) -> bool:
    return turn.role == ASSISTANT and not turn.text and not turn.calls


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
