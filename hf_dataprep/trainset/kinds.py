"""What an input holds, told from its first row: documents, chats, or prompts and their completions."""

from typing import Literal, NamedTuple

from hf_dataprep.chat.model import Unusable
from hf_dataprep.chat.reading.row_forms import MESSAGE_COLUMNS, find_messages
from hf_dataprep.io.rows.arrow import Row
from hf_dataprep.packing.options import Kind

# A prompt and a completion are a chat for a tokenizer that has a template, and plain text for one that has none.
SeenKind = Kind | Literal["chats or completions"]


class Reading(NamedTuple):
    """How the rows of one input are read. Rows that already have ids count as chats."""

    kind: SeenKind
    text_columns: tuple[str, ...] | None = None


def kind_of(row: Row | None) -> SeenKind:
    fields = {str(name).lower(): value for name, value in (row or {}).items() if value is not None}
    if "input_ids" in fields or not fields.keys().isdisjoint(MESSAGE_COLUMNS):
        return "chats"
    if isinstance(fields.get("prompt"), str) and isinstance(fields.get("completion"), str):
        return "chats or completions"
    return "documents" if "text" in fields and not _holds_a_chat(fields) else "chats"


def _holds_a_chat(fields: Row) -> bool:
    """A prompt with no answer is none: some corpora keep the prompt that a text was written from."""
    try:
        return len(find_messages(fields, None, set())) > 1
    except Unusable as error:
        return error.problem.reason != "not a chat"
