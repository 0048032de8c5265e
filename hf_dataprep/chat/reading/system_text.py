"""A system text from a column or an option, and the option that repeats it before each question."""

from hf_dataprep.chat.model import SYSTEM, USER, Fields, Part, Turn
from hf_dataprep.chat.reading.values import join_paragraphs, read_text


def with_system_turn(turns: list[Turn], row: Fields, default: str | None) -> list[Turn]:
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


def move_into_user_turns(turns: list[Turn]) -> list[Turn]:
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
