"""Which rows need no template, and their ids: documents, and prompts with their completions."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice, pairwise
from typing import Literal, NamedTuple

import numpy as np

from hf_dataprep.chat.choices import Limits, Overflow
from hf_dataprep.chat.codec import TOO_LONG, TRUNCATED, EncodedRows, InputRows
from hf_dataprep.chat.encoded_rows import is_encoded_document, read_signed_ids
from hf_dataprep.chat.messages import ASSISTANT, EncodedSequence, SignedIds, Unusable
from hf_dataprep.chat.preferences import check_label, label_hints
from hf_dataprep.chat.reading import ChatReader, find_messages, is_transcript
from hf_dataprep.chat.turns import read_turn
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import Problem, Row, text_array
from hf_dataprep.io.files import FileInput
from hf_dataprep.io.guard import REPORT_FILE, is_our_report
from hf_dataprep.io.inputs import Input
from hf_dataprep.io.location import Location
from hf_dataprep.io.rows import NO_TEXT, TURN_COLUMNS, NotText, read_row_text
from hf_dataprep.packing.options import Kind, TrustIds
from hf_dataprep.pipeline.row_kinds import CHAT_COLUMNS, chat_kind, filled_fields
from hf_dataprep.publish.reports import Report
from hf_dataprep.tokenizer.loading import TokenizerLike
from hf_dataprep.tokenizer.text_encoder import NO_END_TOKEN, TextEncoder, with_end_token
from hf_dataprep.tokenizer.tokenize import TokenizedInput

# A prompt and a completion are a chat for a tokenizer that has a template, and plain text for one that has none.
SeenKind = Kind | Literal["chats or completions", "encoded documents"]


_EMPTY = Problem(NO_TEXT, "If the text is in another column, name that with `text_columns`.", is_expected=True)
_NO_PAIR = Problem("not a prompt and completion", "It needs text in both of those columns. Check `kind`.")
_HOW_TO_VOUCH = (
    'If you know that they are this tokenizer\'s, set `trust_ids="whole"`, or `trust_ids="blocks"` if the rows are '
    "parts of longer texts, which get no end token."
)

# For telling whether ids are those of the text beside them. Two tokenizers give next to no pair of ids in common.
_ROWS_COMPARED = 8
_FEWEST_PAIRS = 16  # a shorter row shows nothing
_LEAST_SHARE_IN_COMMON = 0.1

# Without a text, ids are decoded and encoded again. Of another tokenizer's, up to 99 in 100 survive that, so only rows
# that come back whole count.
_TOKENS_DECODED = 20_000
_LEAST_SHARE_THAT_COMES_BACK = 0.9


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

    @classmethod
    def stated(cls, kind: Kind | None, text_columns: Sequence[str]) -> "Reading | None":
        """None if each row's columns are to decide."""
        if kind is None:
            return None
        columns = tuple(text_columns) if text_columns and kind == "documents" else None
        return cls(kind, is_stated=True, text_columns=columns)

    def kind_of(self, row: Row) -> SeenKind:
        if not self.is_stated:
            return _kind_of(row) or self.usual_kind
        if self.usual_kind == "documents" and not self.text_columns and is_encoded_document(row):
            return "encoded documents"
        return self.usual_kind


def first_row_traits(row: Row | None) -> tuple[SeenKind, bool]:
    """Its kind, and whether it has ids."""
    columns = {str(name).lower() for name in row or ()}
    # The error for a row that is no chat names the options for either kind.
    kind = _kind_of(row or {}) or ("documents" if "text" in columns else "chats")
    return kind, "input_ids" in columns


def _kind_of(row: Row) -> SeenKind | None:
    """None if it has no text, no ids and no chat. Rows that have ids and say what to learn count as chats.

    `chat_kind` says which columns make a chat, as it does for every job. This adds what only their values show.
    """
    fields = filled_fields(row)
    if "input_ids" in fields:
        return "encoded documents" if is_encoded_document(fields) else "chats"
    if chat_kind(fields) and (kind := _kind_of_chat(fields, has_text_column="text" in row)):
        return kind
    if "text" in fields:
        return "chats" if _shows_a_chat(fields) else "documents"
    # What is left of a chat is reported as one, unless the row is a document or a completion that was left empty.
    is_left_empty = ("text" in row or "completion" in row) and not _has_an_exchange(fields)
    return None if is_left_empty or CHAT_COLUMNS.isdisjoint(fields) else "chats"


def _kind_of_chat(fields: Row, has_text_column: bool) -> SeenKind | None:
    """Beside a text, only a chat that can be packed counts. A question with choices, say, cannot."""
    if not fields.keys().isdisjoint(TURN_COLUMNS):
        return "chats"
    if isinstance(fields.get("prompt"), str) and isinstance(fields.get("completion"), str):
        return "chats or completions"
    return None if has_text_column and not _has_an_exchange(fields) else "chats"


def _shows_a_chat(fields: Row) -> bool:
    """Whether a text is a transcript, or has beside it a finished chat that no column's name gives away.

    A prompt that still waits for its answer is none, however many turns it has: it may be what led to the text.
    """
    if is_transcript(fields["text"]):
        return _has_an_exchange(fields)
    if CHAT_COLUMNS.isdisjoint(fields):
        return False
    try:
        messages = find_messages(fields, None, set())
        return len(messages) > 1 and read_turn(messages[-1]).role == ASSISTANT
    except Unusable:
        return False


def _has_an_exchange(fields: Row) -> bool:
    """Broken messages count, so that their fault is reported."""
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


class PlainCodec:
    """Encodes text as `tokenizer(text)` does, with control strings kept as text, and ends it with one end token."""

    def __init__(
        self,
        tokenizer: TokenizerLike,
        end_token: str | None,
        reader: ChatReader,
        limits: Limits,
        longest: int,
        trust_ids: TrustIds | None,
    ) -> None:
        self.encoder = TextEncoder(tokenizer, end_token=end_token)
        self._reader = reader
        self._max_length = limits.tokens
        self._longest = longest  # for completions, which packs grow to suit
        self._overflow = limits.overflow or "skip"
        self._trust_ids = trust_ids

    def cache_key(self) -> tuple[object, ...]:
        return self.encoder, self._max_length, self._overflow, self._reader.label_column

    def warm_up(self) -> None:
        self.encoder.encode(text_array(["a"]))

    def encode_documents(self, rows: Mapping[int, Row], text_columns: Sequence[str] | None) -> EncodedRows:
        """Every token is learned but the first. A long document stays whole here, and is cut when it is packed."""
        encoded = EncodedRows()
        texts = {}
        notes = {}
        for position, row in rows.items():
            try:
                text, notes[position] = read_row_text(row, text_columns)
            except NotText as error:
                encoded.problems[position] = Problem(error.reason, str(error))
                continue
            if text and not text.isspace():
                texts[position] = text
            else:
                encoded.problems[position] = _EMPTY

        for position, ids in zip(texts, self._encode(texts.values(), self.encoder.end_token_id), strict=True):
            ids[0] = ~ids[0]
            self._add_document(encoded, position, ids, set(filter(None, [notes[position]])))
        return encoded

    def read_documents(self, rows: Mapping[int, Row], tokenizing: Tokenizing | None) -> EncodedRows:
        """Rows that have ids. They get an end token if they are known to be whole, since others may be blocks."""
        encoded = EncodedRows()
        end_id = self.encoder.end_token_id
        is_known = tokenizing or self._trust_ids
        with_text = {} if is_known else {at: row["text"] for at, row in rows.items() if _has_text(row)}
        own_ids = dict(zip(with_text, self._own_ids(with_text.values()), strict=True))
        for position, row in rows.items():
            try:
                ids = read_signed_ids(row, self.encoder.vocab_size)
            except Unusable as error:
                encoded.problems[position] = error.problem
                continue
            if not len(ids):
                encoded.problems[position] = _EMPTY
                continue
            is_whole = self._trust_ids == "whole" or row["input_ids"] == own_ids.get(position)
            lacks_its_end = not tokenizing.has_ended_rows if tokenizing else is_whole
            if lacks_its_end and row["input_ids"][-1] != end_id:
                ids = np.append(ids, np.int32(_required(end_id)))
            self._add_document(encoded, position, ids, set())
        return encoded

    def encode_completions(self, given: InputRows) -> EncodedRows:
        """The two are encoded as one text, and learned from the first token that the prompt alone does not give.

        It ends with the EOS, and not with the end of text, since the model is to stop there.
        """
        rows = dict(given.tidied(self._reader))
        encoded = EncodedRows(label_hints=label_hints(rows.values(), self._reader.label_column))
        pairs = {}
        for position, row in rows.items():
            try:
                check_label(row, self._reader.label_column)
            except Unusable as error:
                encoded.problems[position] = error.problem
                continue
            prompt, completion = row.get("prompt"), row.get("completion")
            if isinstance(prompt, str) and isinstance(completion, str) and completion:
                pairs[position] = (prompt, prompt + completion)
            else:
                encoded.problems[position] = _NO_PAIR

        all_ids = self._encode([text for pair in pairs.values() for text in pair], self.encoder.eos_token_id)
        for position, prompt_ids, ids in zip(pairs, all_ids[::2], all_ids[1::2], strict=True):
            shared = min(len(prompt_ids), len(ids)) - 1  # without the end token
            differences = np.flatnonzero(prompt_ids[:shared] != ids[:shared])
            first_learned = max(differences[0] if len(differences) else shared, 1)
            ids[:first_learned] = ~ids[:first_learned]
            self._add(encoded, position, EncodedSequence(ids), self._overflow)
        return encoded

    def check_ids(self, rows: Sequence[Row], tokenizing: Tokenizing | None) -> None:
        """Refuse ids that may be another tokenizer's. `tokenize`'s report tells, or the user, or the rows."""
        if tokenizing and not self.encoder.has_digest(tokenizing.tokenizer_digest):
            raise DataprepError(
                f"{tokenizing.input_label} was tokenized with another tokenizer, so its ids mean other text. "
                "Pack with that one, or pack the text itself."
            )
        if tokenizing or self._trust_ids:
            return
        with_text = list(islice(((row, text) for row in rows if (text := self._text_of(row))), _ROWS_COMPARED))
        if not with_text:
            self._check_bare_ids([row for row in rows if isinstance(row["input_ids"], list) and row["input_ids"]])
        elif not self._fit_their_texts(with_text):
            raise DataprepError(
                "The rows' input_ids are not what this tokenizer makes of their text. Pack with the one that gave "
                f"them, or remove input_ids. {_HOW_TO_VOUCH}"
            )

    def _check_bare_ids(self, rows: Sequence[Row]) -> None:
        fix = f"If `tokenize` gave them, pack its result or its folder itself. {_HOW_TO_VOUCH}"
        if not self._come_back(row["input_ids"] for row in rows):
            raise DataprepError(
                f"The rows have input_ids and no text, and the ids seem to be another tokenizer's. {fix}"
            )
        if any(is_encoded_document(row) and row["input_ids"][-1] != self.encoder.end_token_id for row in rows):
            raise DataprepError(
                f"The rows have input_ids, and no text or end token to show that each is a whole document. {fix}"
            )

    def _come_back(self, rows: Iterable[list[int]]) -> bool:
        decoded = 0
        came_back = 0
        for ids in rows:
            decoded += len(ids)
            came_back += len(ids) if self.encoder.would_give(ids) else 0
            if decoded >= _TOKENS_DECODED:
                break
        return came_back >= _LEAST_SHARE_THAT_COMES_BACK * decoded

    def _text_of(self, row: Row) -> str:
        column = self._reader.messages_column
        try:
            return read_row_text(row, [column] if column and column in row else None).text
        except NotText:
            return ""

    def _fit_their_texts(self, rows: Iterable[tuple[Row, str]]) -> bool:
        """Roughly, since the ids may have been truncated or put into a template."""
        in_common = 0
        compared = 0
        for row, text in rows:
            with suppress(TypeError):  # such a row is reported when it is read
                [own_ids] = self._own_ids([text])
                own_pairs = set(pairwise(own_ids))
                given_pairs = set(pairwise(row["input_ids"]))
                if (fewer := min(len(own_pairs), len(given_pairs))) >= _FEWEST_PAIRS:
                    in_common += len(own_pairs & given_pairs)
                    compared += fewer
        return in_common >= _LEAST_SHARE_IN_COMMON * compared

    def _own_ids(self, texts: Iterable[str]) -> list[list[int]]:
        return list(self.encoder.encode(text_array(list(texts))).to_pylist())

    def _encode(self, texts: Iterable[str], end_id: int | None) -> list[SignedIds]:
        ids, offsets = with_end_token(self.encoder.encode(text_array(list(texts))), _required(end_id))
        return [ids[start:end] for start, end in pairwise(offsets.tolist())]

    def _add_document(self, encoded: EncodedRows, position: int, ids: SignedIds, notes: set[str]) -> None:
        sequence = EncodedSequence(ids, notes=notes, is_document=True)
        self._add(encoded, position, sequence, "split" if self._overflow == "skip" else self._overflow)

    def _add(self, encoded: EncodedRows, position: int, sequence: EncodedSequence, overflow: Overflow) -> None:
        length = len(sequence.signed_ids)
        max_length = self._max_length if sequence.is_document else self._longest
        start = sequence.signed_ids[:max_length]
        if length <= max_length or overflow == "split":
            encoded.sequences[position] = sequence
        elif overflow == "truncate" and start.max() >= 0:
            encoded.sequences[position] = replace(sequence, signed_ids=start, notes={TRUNCATED})
            encoded.tokens_left_out[TRUNCATED] += length - max_length
        else:
            detail = f'It has {length:,} tokens, and max_length is {max_length:,}. `overflow="split"` cuts it.'
            encoded.problems[position] = Problem(TOO_LONG, detail, is_expected=True, is_fatal=overflow == "raise")
            encoded.tokens_left_out[TOO_LONG] += length


def _required(end_id: int | None) -> int:
    if end_id is None:
        raise DataprepError(NO_END_TOKEN)
    return end_id


def _has_text(row: Row) -> bool:
    return isinstance(row.get("text"), str)
