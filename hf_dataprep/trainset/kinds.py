"""What a row is: a document, a chat, or a prompt and its completion. And, if it has ids, what gave them."""

import json
from collections.abc import Sequence
from typing import Literal, NamedTuple

from hf_dataprep.bpe.encoding.job import TokenizedInput
from hf_dataprep.chat.model import Unusable
from hf_dataprep.chat.reading.encoded_rows import is_encoded_document
from hf_dataprep.chat.reading.row_forms import MESSAGE_COLUMNS, find_messages
from hf_dataprep.chat.reading.transcripts import is_transcript
from hf_dataprep.io.output.reports import Report
from hf_dataprep.io.rows.arrow import Row
from hf_dataprep.io.sources.files import FileInput
from hf_dataprep.io.sources.inputs import Input
from hf_dataprep.io.storage.location import Location
from hf_dataprep.io.storage.ownership import REPORT_FILE, is_our_report
from hf_dataprep.packing.options import Kind

# A prompt and a completion are a chat for a tokenizer that has a template, and plain text for one that has none.
SeenKind = Kind | Literal["chats or completions", "encoded documents"]

_CHAT_COLUMNS = frozenset([*MESSAGE_COLUMNS, "instruction", "prompt", "chosen", "question", "query"])


class Tokenizing(NamedTuple):
    """The `tokenize` job that gave an input its ids."""

    input_label: str
    tokenizer_digest: str | None
    has_ended_rows: bool


class Reading(NamedTuple):
    """How the rows of one input are read."""

    usual_kind: SeenKind  # that of its first row, which stands in for a row that shows none
    is_stated: bool = False  # by the user, for every row
    text_columns: tuple[str, ...] | None = None
    tokenizing: Tokenizing | None = None

    def kind_of(self, row: Row) -> SeenKind:
        if not self.is_stated:
            return kind_of(row) or self.usual_kind
        if self.usual_kind == "documents" and not self.text_columns and is_encoded_document(row):
            return "encoded documents"
        return self.usual_kind


def first_row_traits(row: Row | None) -> tuple[SeenKind, bool]:
    """Its kind, and whether it has ids."""
    columns = {str(name).lower() for name in row or ()}
    # The error for a row that is no chat names the options for either kind.
    kind = kind_of(row or {}) or ("documents" if "text" in columns else "chats")
    return kind, "input_ids" in columns


def kind_of(row: Row) -> SeenKind | None:
    """None if it has no text, no ids and no chat. Rows that have ids and say what to learn count as chats."""
    fields = _filled_fields(row)
    if "input_ids" in fields:
        return "encoded documents" if is_encoded_document(fields) else "chats"
    if _CHAT_COLUMNS.isdisjoint(fields):
        if "text" not in fields:
            return None
        return "chats" if is_transcript(fields["text"]) else "documents"
    if not fields.keys().isdisjoint(MESSAGE_COLUMNS):
        return "chats"
    if isinstance(fields.get("prompt"), str) and isinstance(fields.get("completion"), str):
        return "chats or completions"
    if "text" in fields:
        return "chats" if _holds_a_chat(fields) else "documents"
    is_left_empty = ("text" in row or "completion" in row) and not _holds_a_chat(fields)
    return None if is_left_empty else "chats"


def _filled_fields(row: Row) -> Row:
    """A table fills the columns of other kinds of row with null, NaN or the empty text."""
    return {
        str(name).lower(): value
        for name, value in row.items()
        if value is not None and value != "" and not isinstance(value, float)
    }


def _holds_a_chat(fields: Row) -> bool:
    """A prompt with no answer is none: some corpora keep the prompt that a text was written from."""
    try:
        return len(find_messages(fields, None, set())) > 1
    except Unusable as error:
        return error.problem.reason != "not a chat"


def find_tokenizing(inputs: Sequence[Input]) -> dict[Input, Tokenizing]:
    """For those that are a result of `tokenize`, or files in a folder that it saved, however they were named."""
    reports_by_folder: dict[str, Report | None] = {}
    found = {}
    for one in inputs:
        report = one.report if isinstance(one, TokenizedInput) else None
        if isinstance(one, FileInput) and one.location.parent.name == "data":
            folder = one.location.parent.parent
            if folder.url not in reports_by_folder:
                reports_by_folder[folder.url] = _report_in(folder)
            report = reports_by_folder[folder.url]
        if report and report.get("command") == "tokenize" and isinstance(options := report.get("options"), dict):
            has_ended_rows = bool(options.get("append_eos") or options.get("end_token"))
            found[one] = Tokenizing(one.label, options.get("tokenizer_digest"), has_ended_rows)
    return found


def _report_in(folder: Location) -> Report | None:
    file = folder / REPORT_FILE
    try:
        report: Report | None = json.loads(file.read_bytes()) if file.is_file() else None
    except ValueError:  # other tools write such a file too
        return None
    return report if is_our_report(report) else None
