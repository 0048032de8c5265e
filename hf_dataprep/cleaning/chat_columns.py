"""For `convert`: a batch's chats as standard rows, and those in the place of the columns that they were read from."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dataprep.chat.media import MediaFiles
from hf_dataprep.chat.messages import ASSISTANT, USER, Unusable, join_paragraphs, read_text
from hf_dataprep.chat.preferences import InputHints, label_hints
from hf_dataprep.chat.reading import ChatReader, is_transcript
from hf_dataprep.chat.standard import Standardized, Standardizer, rows_in
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import Problem, Row, column_values, json_array, rows_to_table, set_columns
from hf_dataprep.io.rows import ANSWER_COLUMNS, TURN_COLUMNS, RowType, look_up
from hf_dataprep.io.schemas import with_feature
from hf_dataprep.pipeline.origins import chats_in
from hf_dataprep.pipeline.stage import Batch

TEMPLATE_ARGUMENTS = "chat_template_kwargs"

# Beside a standard chat, `pack` or TRL would take one of these for a part of it.
_MISLEADING_COLUMNS = frozenset([*TURN_COLUMNS, *ANSWER_COLUMNS, "instruction", "prompt", "rejected"])
_MESSAGE_COLUMNS = ("messages", "prompt", "chosen", "rejected", "completion")
_EXCHANGE = "<exchange>"  # where a row holds the messages that were made of its named columns
_MEDIA_TYPE = pa.list_(pa.struct({"bytes": pa.binary(), "path": pa.string()}))
_PICTURES_FEATURE = {"_type": "List", "feature": {"_type": "Image"}}


@dataclass(frozen=True)
class ChatsSeen:
    """What the driver needs, to tell whether the chats go together."""

    types: dict[str, int]
    label_hints: InputHints


@dataclass
class ReadChats:
    """By index in the batch."""

    rows: dict[int, Standardized] = field(default_factory=dict)
    problems: dict[int, Problem] = field(default_factory=dict)
    label_hints: InputHints = field(default_factory=list)
    files: set[str] = field(default_factory=set)  # the media that were looked for

    @property
    def seen(self) -> ChatsSeen:
        return ChatsSeen(dict(Counter(one.given_type for one in self.rows.values())), self.label_hints)


@dataclass(frozen=True)
class ChatColumns:
    messages_column: str | None
    label_column: str | None
    to: RowType | None
    media_root: str | None
    exchange_columns: Sequence[str] = ()  # those of the prompt, and then that of the answer

    def read(self, batch: Batch, texts: pa.Array) -> ReadChats:
        messages_column = _EXCHANGE if self.exchange_columns else self.messages_column
        reader = ChatReader(messages_column=self.messages_column, label_column=self.label_column)
        standardizer = Standardizer(messages_column, self.label_column, self.to)
        is_chat = _are_transcripts(texts) | bool(messages_column)
        is_chat[chats_in(batch)] = True
        found = ReadChats()
        for start, segment in batch.numbered_segments():
            indices = start + np.flatnonzero(is_chat[start : start + len(segment)])
            rows = dict(rows_in(batch, indices.tolist(), reader))
            files = MediaFiles(self.media_root or segment.folder)
            for index, row in rows.items():
                try:
                    if self.exchange_columns:
                        rows[index] = _with_exchange(row, self.exchange_columns)
                    found.rows[index] = standardizer.standardize(rows[index], files)
                    found.rows[index].columns_read.extend(self.exchange_columns)
                except Unusable as error:
                    is_document = error.problem.reason == "not a chat" and row.get("text") and not self.messages_column
                    if not is_document:
                        found.problems[index] = error.problem
            hints = label_hints(rows.values(), self.label_column)
            found.label_hints += [(segment.input_number, hint) for hint in sorted(hints)]
            found.files |= files.files_sought
        return found


def _with_exchange(row: Row, columns: Sequence[str]) -> Row:
    """The named columns go, so that one called `label` or `system` is not read a second time, as that."""
    values = [(look_up(row, name), f"Column {name!r}") for name in columns]
    *prompts, answer = ["" if value is None else read_text(value, owner) for value, owner in values]
    prompt = join_paragraphs(prompts)
    if not answer.strip():
        raise Unusable("no answer", f"It has nothing in {columns[-1]!r}.", is_expected=True)
    if not prompt.strip():
        raise Unusable("no prompt", f"It has nothing in {columns[0]!r}.", is_expected=True)

    named = {name.lower() for name in columns}
    others = {name: value for name, value in row.items() if str(name).lower() not in named}
    return others | {_EXCHANGE: [{"role": USER, "content": prompt}, {"role": ASSISTANT, "content": answer}]}


def _are_transcripts(texts: pa.Array) -> np.ndarray:
    may_be = np.from_dlpack(pc.match_substring_regex(texts, r"^\s*Human:").cast(pa.uint8())).astype(bool)
    may_be[may_be] = [is_transcript(texts[index].as_py()) for index in np.flatnonzero(may_be).tolist()]
    return may_be


def with_chat_columns(
    table: pa.Table, indices: Sequence[int], chats: Mapping[int, Standardized]
) -> tuple[pa.Table, list[str]]:
    """`indices` are those of the table's rows in their batch. Also returns the columns that were emptied."""
    if not chats:
        return table, []
    unused = {index: iter(chat.rows) for index, chat in chats.items()}
    new_rows = [next(unused[index]) if index in chats else {} for index in indices]
    columns_read = [set(map(str.lower, chats[index].columns_read)) if index in chats else None for index in indices]
    new_names = list(dict.fromkeys(name for row in new_rows for name in row))
    affected = _MISLEADING_COLUMNS.union(new_names, *filter(None, columns_read))

    columns: dict[str, list[object]] = {}
    for name in [name for name in table.column_names if name.lower() in affected]:
        is_in_the_way = name.lower() in _MISLEADING_COLUMNS or name in new_names
        columns.setdefault(name, [None] * len(indices))
        for place, (value, read) in enumerate(zip(column_values(table[name]), columns_read, strict=True)):
            if read is None or (value not in (None, "") and name.lower() not in read):
                target = name_aside(name, table) if read is not None and is_in_the_way else name
                columns.setdefault(target, [None] * len(indices))[place] = value
    for place, row in enumerate(new_rows):
        for name, value in row.items():
            columns.setdefault(name, [None] * len(indices))[place] = value

    emptied = [name for name, values in columns.items() if all(value is None for value in values)]
    arrays = {name: _array(name, columns[name]) for name in [*new_names, *columns] if name not in emptied}
    table = set_columns(table, arrays).drop_columns(emptied)
    schema = table.schema
    for name in columns:  # what `datasets` knew of the old column does not hold for the new one
        is_pictures = name == "images" and name in arrays and arrays[name].type == _MEDIA_TYPE
        schema = with_feature(schema, name, _PICTURES_FEATURE if is_pictures else None)
    return table.replace_schema_metadata(schema.metadata), emptied


def name_aside(name: str, table: pa.Table) -> str:
    """The column to which the data's own moves, where a standard one takes its name."""
    aside = f"original_{name}"
    if aside in table.column_names:
        raise DataprepError(f"`convert` moves the data's own {name!r} to {aside!r}, which it has too. Rename one.")
    return aside


def _array(name: str, values: list[object]) -> pa.Array:
    """Tools and arguments are stored as JSON. Arrow's structs would reorder their keys, and make 1 into 1.0."""
    if name in ("images", "videos") and all(value is None or _are_media(value) for value in values):
        return pa.array(values, _MEDIA_TYPE)
    if name in ("tools", TEMPLATE_ARGUMENTS) or (name in _MESSAGE_COLUMNS and any(map(_has_calls, values))):
        return json_array(name, values)
    return rows_to_table([{name: value} for value in values])[name]


def _are_media(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(entry, dict) and "bytes" in entry for entry in value)


def _has_calls(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(message, dict) and "tool_calls" in message for message in value)


def with_template_arguments(table: pa.Table) -> pa.Table:
    """TRL fails on a null there, so a row that has none gets an empty object."""
    has_column = TEMPLATE_ARGUMENTS in table.column_names
    values = column_values(table[TEMPLATE_ARGUMENTS]) if has_column else [None] * len(table)
    return set_columns(table, {TEMPLATE_ARGUMENTS: json_array(TEMPLATE_ARGUMENTS, [one or {} for one in values])})
