"""The `convert` job. Every job reads every format, so this one only keeps the rows, in a standard form."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dataprep.chat.messages import join_paragraphs
from hf_dataprep.chat.preferences import once_labels_are_clear
from hf_dataprep.cleaning.chat_columns import (
    TEMPLATE_ARGUMENTS,
    ChatColumns,
    ChatsSeen,
    ReadChats,
    name_aside,
    with_chat_columns,
    with_template_arguments,
)
from hf_dataprep.cleaning.options import ConvertOptions
from hf_dataprep.cleaning.words import sizes_of
from hf_dataprep.core.options import as_column_list, takes
from hf_dataprep.core.wording import counted
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import (
    column_values,
    is_text,
    number_array,
    rows_to_table,
    set_columns,
    take_rows,
    text_array,
)
from hf_dataprep.io.formats.blocks import check_text_columns
from hf_dataprep.io.location import Location
from hf_dataprep.io.rows import ANSWER_COLUMNS, HOW_TO_MAKE_CHATS, NO_TEXT, look_up
from hf_dataprep.pipeline.corpus import Corpus, Scanned
from hf_dataprep.pipeline.kept import Judged, KeptRows, Removal, Verdicts
from hf_dataprep.pipeline.origins import kinds_of
from hf_dataprep.pipeline.records import Origins
from hf_dataprep.pipeline.results import records_history
from hf_dataprep.pipeline.row_kinds import CHAT_COLUMNS, Kind
from hf_dataprep.pipeline.scratch import Scratch
from hf_dataprep.pipeline.stage import Batch, Outcome, Stage
from hf_dataprep.pipeline.tables import ChangedOnLoading, LazyTable, Tables

_STANDARD_COLUMNS = ("text", "source", "kind")
_COLUMNS_OF_CHATS = {*CHAT_COLUMNS, *ANSWER_COLUMNS, "answer", "rejected"}
_COLUMNS_OF_TYPE = {
    "messages": "messages",
    "pairs": "prompt, chosen and rejected",
    "kto": "prompt, completion and label",
}


class Converted(KeptRows):
    """`dataset` holds the standard rows in input order, `indices` their numbers, and `removed` says why others went."""

    _template = "cleaning/converted.md.jinja"
    _tag = "converted"

    def __init__(self, options: ConvertOptions, corpus: Corpus, batches: Sequence[Scanned["_Standardized"]]) -> None:
        verdicts = Verdicts([Scanned(batch.value.judged, batch.row_numbers) for batch in batches])
        super().__init__("convert", options, corpus, verdicts)
        self._other_files = corpus.other_files
        kinds = sum((Counter(batch.value.kinds) for batch in batches), Counter[str]())
        self.report["rows_by_kind"] = dict(sorted(kinds.items()))
        types = sum((Counter(batch.value.chats.types) for batch in batches), Counter[str]())
        self.report["chats_by_type"] = dict(sorted(types.items()))
        if len(types) > 1 and not options.to:
            raise DataprepError(_how_to_choose(types))

        moved = {name for batch in batches for name in batch.value.moved_columns}
        schema = _standard_schema(self._rows.schema, moved, has_rows=bool(kinds))
        self._rows = Tables(schema, _with_sources(self._rows, self._origins), corpus.runner)

    def __str__(self) -> str:
        lines = [super().__str__()]
        if kinds := self.report["rows_by_kind"]:
            lines.append("By kind: " + ", ".join(f"{count:,} {kind}" for kind, count in kinds.items()))
        types = self.report["chats_by_type"]
        if types:
            lines.append(f"Chats are written as {_COLUMNS_OF_TYPE[self.report['options']['to'] or min(types)]}.")
        elif "not a chat" in self.report["rows_left_out"]:
            lines.append(HOW_TO_MAKE_CHATS)
        if self.report["options"]["to"] == "kto" and "pairs" in types:
            lines.append(f"{counted(types['pairs'], 'pair')} became two rows each.")
        return "\n".join(lines)


def _how_to_choose(types: Counter[str]) -> str:
    names = {"messages": "plain chats", "pairs": "preference pairs", "kto": "labelled answers"}
    found = " and ".join(f"{count:,} {names[name]}" for name, count in types.most_common())
    return (
        f"The data has {found}, and a trainer takes only one type. Choose: "
        '`to="messages"` keeps the chosen and the good answers, `to="pairs"` keeps only the pairs, and '
        '`to="kto"` labels every answer.'
    )


@takes(ConvertOptions)
@records_history(text_from=["data"])
def convert(options: ConvertOptions) -> Converted:
    """Write documents as rows with `text`, and chats as TRL's conversational rows. Each has its `source` and `kind`.

    Nothing is cleaned, but a row with no text is left out. `text_columns` become `text`, and other columns stay. One
    that is in the way, such as a `kind` of "news" or a `prompt` beside `messages`, moves to `original_kind` and so on.

    `prompt_columns` and `answer_column` make a chat of each row of any table. A row that lacks either is left out.

    Pictures and videos go into the rows, in `images` and `videos`, but a URL stays one, and a video cannot be a folder
    of frames. An answer that is only context gets `"weight": 0`, which `pack` obeys and TRL does not.

    Example:
        rows = hd.convert(["site/", "papers/", "crawl.warc.gz"])
        rows.dataset[0]  # {"text": "# Install ...", "source": "site/install.html", "kind": "prose"}
        hd.convert(["sharegpt.json", "alpaca.jsonl", "dpo.parquet"], to="messages").save("chats")
        hd.convert("tickets.csv", prompt_columns="Customer message", answer_column="Agent reply")
    """
    text_columns = as_column_list(options.text_columns)
    exchange_columns = [*(as_column_list(options.prompt_columns) or ()), *filter(None, [options.answer_column])]
    columns_with_words = text_columns or exchange_columns or as_column_list(options.messages_column)
    corpus = Corpus(options.data, runner=options.runner, on_error=options.on_error, text_columns=columns_with_words)
    media_root = None if options.media_root is None else Location.parse(options.media_root).url
    chats = ChatColumns(options.messages_column, options.label_column, options.to, media_root, exchange_columns)
    stage = _StandardizeExchanges if exchange_columns else _Standardize
    batches = once_labels_are_clear(
        corpus.scan(stage(text_columns, chats)),
        lambda batch: batch.value.chats.label_hints,
        [one.label for one in corpus.inputs],
    )
    return Converted(options, corpus, list(batches))


@dataclass(frozen=True)
class _Standardized:
    judged: Judged
    kinds: dict[str, int]
    moved_columns: list[str]  # those that became standard ones
    chats: ChatsSeen


@dataclass(frozen=True)
class _Standardize(Stage[Batch, _Standardized]):
    """It leaves `source` to `_WithSources`, since only the driver has the record of where rows came from."""

    label = "Converting"
    text_columns: Sequence[str] | None
    chats: ChatColumns

    def check_columns(self, label: str, columns: Sequence[str], text_columns: Sequence[str] | None) -> None:
        wants_chats = self.chats.to or self.chats.messages_column
        check_text_columns(label, columns, text_columns, fix=HOW_TO_MAKE_CHATS if wants_chats else None)

    def _texts_of(self, batch: Batch) -> pa.Array:
        return batch.texts

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[_Standardized]:
        every_text = self._texts_of(batch)
        sizes = sizes_of(every_text)
        is_blank = (sizes == 0) | np.from_dlpack(pc.utf8_is_space(every_text).cast(pa.uint8())).astype(bool)
        every_kind = kinds_of(batch)
        chats = ReadChats() if self.text_columns else self.chats.read(batch, every_text)

        reasons = dict.fromkeys(np.flatnonzero(is_blank).tolist(), NO_TEXT)
        if self.chats.to:
            reasons |= {index: "not a chat" for index in range(len(batch)) if index not in chats.rows}
        reasons |= {index: problem.reason for index, problem in chats.problems.items()}
        rejected = {index: problem for index, problem in chats.problems.items() if not problem.is_expected}

        copies = np.ones(len(batch), np.int64)
        copies[list(rejected)] = 0
        for index, converted in chats.rows.items():
            copies[index] = len(converted.rows)
            every_kind[index] = "pair" if "rejected" in converted.rows[0] else "chat"
            reasons.pop(index, None)
        rows = np.repeat(np.arange(len(batch)), copies)
        passed = rows[~np.isin(rows, list(reasons))]
        kinds = [every_kind[index] for index in passed.tolist()]

        distinct, places = np.unique(passed, return_inverse=True)
        table = batch.take(distinct)
        table = table if len(distinct) == len(passed) else take_rows(table, places)
        moved: list[str] = []
        if kinds:
            table, chat_columns = with_chat_columns(table, passed.tolist(), chats.rows)
            table, moved = self._with_text(table, every_text.take(number_array(passed)), kinds)
            moved += chat_columns
            table = _overwrite(table, "kind", kinds)
            if "source" in table.column_names and not is_text(table["source"].type):
                table = _overwrite(table, "source", _strings_in(table, "source"))

        removals = []
        for reason in sorted(set(reasons.values())):
            texts = np.flatnonzero(np.isin(rows, [index for index in reasons if reasons[index] == reason]))
            removals.append(Removal(reason, texts, np.zeros(len(texts))))
        judged = Judged(rows, sizes[rows] // copies[rows], removals, scratch.store_table(table))
        return Outcome(_Standardized(judged, dict(Counter(kinds)), moved, chats.seen), rejected, chats.files)

    def _with_text(self, table: pa.Table, texts: pa.Array, kinds: Sequence[Kind]) -> tuple[pa.Table, list[str]]:
        """Also the columns that it dropped, since all that they held is in `text`."""
        if "text" in table.column_names and _holds_only(table["text"], texts) and not table["text"].null_count:
            standard = table
        elif self.text_columns:
            standard = _overwrite(table, "text", texts.to_pylist())
        else:  # a chat's turns are not joined into a text
            rows = zip(kinds, texts.to_pylist(), _strings_in(table, "text"), strict=True)
            standard = _overwrite(
                table, "text", [own if kind in ("chat", "pair") else text for kind, text, own in rows]
            )

        names = {name.lower() for name in self.text_columns or ["text"]} - _COLUMNS_OF_CHATS
        named = [name for name in table.column_names if name != "text" and name.lower() in names]
        moved = [name for name in named if _holds_only(table[name], standard["text"])]
        return standard.drop_columns(moved), moved


@dataclass(frozen=True)
class _StandardizeExchanges(_Standardize):
    """For a named prompt and answer. It reads rows, since a cell that holds a number is an answer too."""

    reads = "rows"

    def check_columns(self, label: str, columns: Sequence[str], text_columns: Sequence[str] | None) -> None:
        check_text_columns(label, columns, text_columns, fix="Check `prompt_columns` and `answer_column`.")

    def _texts_of(self, batch: Batch) -> pa.Array:
        cells = ([look_up(row, name) for name in self.chats.exchange_columns] for row in batch.rows)
        return text_array([join_paragraphs(str(cell) for cell in row if cell is not None) for row in cells])


def _holds_only(column: pa.ChunkedArray, texts: pa.Array | pa.ChunkedArray) -> bool:
    """Whether each of its values is null, or that row's text."""
    if not is_text(column.type):
        return False
    is_same = pc.equal(column.cast(pa.large_string()), texts.cast(pa.large_string()))
    return bool((pc.sum(is_same).as_py() or 0) == len(column) - column.null_count)


def _strings_in(table: pa.Table, name: str) -> list[str | None]:
    if name not in table.column_names:
        return [None] * len(table)
    return [value if isinstance(value, str) else None for value in column_values(table[name])]


def _overwrite(table: pa.Table, name: str, values: Sequence[str | None]) -> pa.Table:
    """Set a standard column. What it held instead, such as a `kind` of "news", goes to `original_kind` or the like."""
    columns = rows_to_table([{name: value} for value in values])
    if name not in table.column_names:
        return table.append_column(name, columns[name])

    pairs = zip(column_values(table[name]), values, strict=True)
    displaced = [None if old in (new, "") else old for old, new in pairs]
    if any(old is not None for old in displaced):
        aside = name_aside(name, table)
        table = table.append_column(aside, rows_to_table([{aside: old} for old in displaced])[aside])
    return set_columns(table, {name: columns[name]})


@dataclass(frozen=True)
class _WithSources(ChangedOnLoading):
    """Stored rows, which get their `source` as they are loaded."""

    origins: Origins
    has_template_arguments: bool  # whether any row of the result has them

    def load(self) -> pa.Table:
        table = self.rows.load()
        [described] = self.origins.describe([table])
        table = set_columns(table, {"source": described["source"]})
        return with_template_arguments(table) if self.has_template_arguments else table


def _with_sources(rows: Tables, origins: Origins | None) -> list[LazyTable]:
    if origins is None:
        raise RuntimeError("Kept rows must have a record.")
    tables: list[LazyTable] = []
    start = 0
    for table in rows.lazy_tables:
        part = origins[start : start + table.num_rows]
        start += table.num_rows
        # Each may travel to one of Ray's workers, so it has only its own rows' names.
        used, places = np.unique(part.sources, return_inverse=True)
        names = [part.names[place] for place in used.tolist()]
        own = replace(part, sources=places.astype(np.int32), names=names)
        tables.append(_WithSources(table, own, TEMPLATE_ARGUMENTS in rows.schema.names))
    return tables


def _standard_schema(stored: pa.Schema, moved: set[str], has_rows: bool) -> pa.Schema:
    """The standard columns come first. Where all the rows are chats, there is no `text`."""
    empty = {field.name for field in stored if pa.types.is_null(field.type)}
    has_text = not has_rows or ("text" in stored.names and "text" not in empty)
    standard = [pa.field(name, pa.string()) for name in _STANDARD_COLUMNS if name != "text" or has_text]
    others = [field for field in stored if field.name not in {*_STANDARD_COLUMNS, *(moved & empty)}]
    return pa.schema([*standard, *others], metadata=stored.metadata)
