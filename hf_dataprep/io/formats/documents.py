"""Documents as rows of `text`, `source` and `kind`, and a table's column of HTML as text.

A reader only fetches bytes. The thread that first asks for a block's rows has a worker process extract them. A document
that gives no text keeps its position, is counted by reason, and stops no job.
"""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from hf_dataprep.core.processes import Call, Failure, run_calls
from hf_dataprep.errors import DataprepError, suggest
from hf_dataprep.io.arrow import INVALID_UTF8, Problem, Row, find_column, set_columns, text_array
from hf_dataprep.io.formats import blocks
from hf_dataprep.io.formats.blocks import Block, Parsed, RowsBlock
from hf_dataprep.io.formats.names import ForeignContent
from hf_dataprep.io.formats.streams import DamagedFile, OpenFile

SECONDS_A_DOCUMENT = 60
SECONDS_A_MEGABYTE = 10  # on top of that

DAMAGED = "damaged file"
TOO_LARGE = Problem("too large", f"A document may have {blocks.MAX_ROW_BYTES >> 20} MB. Split it.", is_expected=True)

_EMPTY = Problem("empty document", "It has no text.", is_expected=True)
_NO_MAIN_TEXT = Problem("no main text", "It has only menus and the like, or scripts write its text.", is_expected=True)
_NOT_UTF8 = Problem(INVALID_UTF8.reason, INVALID_UTF8.detail, is_expected=True)
_NOT_HTML = Problem("not text", "Its column of HTML holds something else. Check `Source(html_column=...)`.")


class Document(NamedTuple):
    """With no extractor, the content is the text."""

    content: bytes | str
    extractor: str | None
    encoding: str | None = None  # as the user or a server stated it
    source: str = ""
    kind: str = "prose"
    flag: str | None = None  # if it is known to be only a part


def _extract_texts(documents: Sequence[Document | Problem]) -> tuple[list[str | Problem], dict[int, str]]:
    """And by position, the flags of those that were read only in part."""
    calls = {
        position: _call_for(one, one.extractor)
        for position, one in enumerate(documents)
        if isinstance(one, Document) and one.extractor and one.content
    }
    extracted = dict(zip(calls, run_calls(list(calls.values())), strict=True))
    texts: list[str | Problem] = []
    flags = {position: one.flag for position, one in enumerate(documents) if isinstance(one, Document) and one.flag}
    for position, document in enumerate(documents):
        if isinstance(document, Problem):
            texts.append(document)
        elif position not in extracted:
            texts.append(_as_written(document))
        elif isinstance(outcome := extracted[position], Failure):
            texts.append(_problem_of(outcome, calls[position]))
        elif isinstance(outcome, str):
            texts.append(outcome if outcome.strip() else _NO_MAIN_TEXT)
        else:  # a `PartlyRead`
            text, flags[position] = outcome
            texts.append(text)
    return texts, flags


def _call_for(document: Document, extractor: str) -> Call:
    arguments = [document.content, document.encoding] if document.encoding else [document.content]
    return Call(extractor, arguments, SECONDS_A_DOCUMENT + SECONDS_A_MEGABYTE * (len(document.content) >> 20))


def _as_written(document: Document) -> str | Problem:
    content = document.content
    try:
        text = content if isinstance(content, str) else content.decode(document.encoding or "utf-8")
    except LookupError:  # a server may state anything
        return _as_written(document._replace(encoding=None))
    except UnicodeError:
        return _NOT_UTF8
    return text.removeprefix("\ufeff") if text.strip("\ufeff").strip() else _EMPTY


def _problem_of(failure: Failure, call: Call) -> Problem:
    if failure.kind == "timed out":
        return Problem("timed out", f"Its parser was stopped after {call.seconds:g} seconds.", is_expected=True)
    if failure.kind == "crashed":
        return Problem("parser crashed", f"Its parser's process ended with {failure.message}.", is_expected=True)
    return Problem(failure.reason or DAMAGED, failure.message, is_expected=True)


class _ExtractingBlock(Block):
    _block: RowsBlock | None = None
    _flags: Mapping[int, str]

    @abstractmethod
    def _extract(self) -> RowsBlock: ...

    def _extracted(self) -> RowsBlock:
        if self._block is None:  # before Python 3.12, a `cached_property` would let only one thread work at a time
            self._block = self._extract()
        return self._block

    def rows(self) -> Parsed[Sequence[Row | None]]:
        return self._extracted().rows()

    def flags(self) -> Mapping[int, str]:
        self._extracted()
        return self._flags

    def take(self, positions: Sequence[int]) -> pa.Table:
        return self._extracted().take(positions)


class DocumentsBlock(_ExtractingBlock):
    """With `names_sources`, a problem says which document has it, since the input's name does not."""

    has_header = True

    def __init__(self, documents: Sequence[Document | Problem], size: int, names_sources: bool = False) -> None:
        self.size = size
        self._documents = documents
        self._names_sources = names_sources

    def _extract(self) -> RowsBlock:
        texts, self._flags = _extract_texts(self._documents)
        entries: list[Row | Problem] = []
        for document, text in zip(self._documents, texts, strict=True):
            if isinstance(document, Problem):
                entries.append(document)
            elif isinstance(text, str):
                entries.append({"text": text, "source": document.source, "kind": document.kind})
            else:
                entries.append(naming(document.source, text) if self._names_sources else text)
        self._documents = ()
        return RowsBlock(entries, self.size)


def naming(source: str, problem: Problem) -> Problem:
    return Problem(problem.reason, f"{source}: {problem.detail}", is_expected=True)


def document_blocks(file: OpenFile, extractor: str | None, is_binary: bool, kind: str) -> Iterator[Block]:
    """A stated encoding is applied here, so an extractor is told only that it has UTF-8."""
    is_transcoded = not extractor or (bool(file.settings.encoding) and not is_binary)
    held = []
    size = 0
    for data in file.text() if is_transcoded else file.content():
        held.append(data)
        size += len(data)
        if size > blocks.MAX_ROW_BYTES:
            yield RowsBlock([TOO_LARGE], 0)
            return
    encoding = "utf-8" if is_transcoded else None
    yield DocumentsBlock([Document(b"".join(held), extractor, encoding, file.settings.source_name, kind)], size)


def unreadable_block(error: DamagedFile | ForeignContent) -> Block:
    """For a document whose bytes cannot be had, or are those of something else."""
    if isinstance(error, ForeignContent):
        return RowsBlock([Problem("not a document", f"I{str(error)[1:]}", is_expected=True)], 0)
    return RowsBlock([Problem(error.reason or DAMAGED, f"{error.cause}.", is_expected=True)], 0)


def stand_in_block(source: str) -> Block:
    """What every document's row is like."""
    return DocumentsBlock([Document("Its text.", None, source=source)], 0)


class HtmlColumnBlock(_ExtractingBlock):
    """A table's rows, with the main text of one column as `text`, in place of that column."""

    def __init__(self, block: Block, column: str, extractor: str | None, label: str) -> None:
        self.size = block.size
        self.has_header = block.has_header
        self.first_row = block.first_row
        self._original = block
        self._column = column
        self._extractor = extractor
        self._label = label

    def _extract(self) -> RowsBlock:
        parsed = self._original.rows()
        column = find_column(self._column, parsed.columns)
        if column is None and parsed.columns:
            raise DataprepError(
                f"{self._label} has no column {self._column!r}. Its columns are: {', '.join(parsed.columns[:30])}."
                f"{suggest(self._column, parsed.columns)} Check `Source(html_column=...)`."
            )
        self._column = column or self._column
        documents = [
            parsed.problems[position] if row is None else self._document(row.get(self._column))
            for position, row in enumerate(parsed.values)
        ]
        texts, self._flags = _extract_texts(documents)
        entries: list[Row | Problem] = []
        for row, text in zip(parsed.values, texts, strict=True):
            if isinstance(text, Problem):
                entries.append(text)
            else:
                others = {name: value for name, value in (row or {}).items() if name != self._column}
                entries.append(others | {"text": text})
        return RowsBlock(entries, self.size, parsed.lines)

    def _document(self, html: object) -> Document | Problem:
        if html is None:
            return _EMPTY
        return Document(html, self._extractor) if isinstance(html, str | bytes) else _NOT_HTML

    def take(self, positions: Sequence[int]) -> pa.Table:
        """The other columns keep their types."""
        rows = self.rows().values
        texts = text_array([str((rows[position] or {})["text"]) for position in positions]).cast(pa.string())
        table = self._original.take(positions)
        others = table.select([name for name in table.column_names if name != self._column])
        return set_columns(others, {"text": texts})
