"""Reading a source as the jobs do, and making files for that."""

import re
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from unittest import mock
from xml.sax.saxutils import escape

import numpy as np
import pytest

import hf_dataprep as hd
from hf_dataprep.core.workers import Runner
from hf_dataprep.io.arrow import table_to_rows
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.pipeline.scratch import Scratch, StoredTable
from hf_dataprep.pipeline.stage import Batch, Outcome, Stage
from hf_dataprep.pipeline.tables import Tables


@dataclass(frozen=True)
class ReadTexts(Stage[Batch, list[str]]):
    label = "Reading"

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[list[str]]:
        return Outcome(batch.texts.to_pylist())


@dataclass(frozen=True)
class ReadTable(Stage[Batch, StoredTable]):
    label = "Reading"
    reads = "rows"

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[StoredTable]:
        return Outcome(scratch.store_table(batch.table))


class Read(NamedTuple):
    texts: list
    rows: list
    corpus: Corpus


def read(source, text_columns=None, **options):
    """The readable rows: their texts from one pass and all their columns from a second, as `select` reads them."""
    corpus = Corpus(source, runner=Runner(2), text_columns=text_columns, **options)
    texts = [text for scanned in corpus.scan(ReadTexts()) for text in scanned.value]
    readable = np.setdiff1d(np.arange(corpus.ledger.num_rows), corpus.ledger.left_out_rows)
    tables = Tables()
    for scanned in corpus.fetch(ReadTable(), readable):
        tables.add(scanned.value)
    return Read(texts, [row for table in tables.load_each() for row in table_to_rows(table)], corpus)


def converted(content, suffix):
    """`hd.convert`'s result for one file. The workers stay for the next, which spares each test their start."""
    with tempfile.TemporaryDirectory() as folder, mock.patch("hf_dataprep.pipeline.corpus.stop_idle_workers"):
        file = Path(folder) / f"document{suffix}"
        file.write_bytes(content)
        return hd.convert(file)


def converted_text(content, suffix):
    return read(converted(content, suffix)).texts[0]


def reason_of(content, suffix):
    """Why a file gives no row."""
    with pytest.raises(hd.DataprepError, match="No document could be read") as caught:
        converted(content, suffix)
    return re.search(r": (.+?) \(1\)", str(caught.value))[1]


def _cell(place, value):
    if value is None:
        return ""
    if isinstance(value, str):
        return f'<c r="{place}" t="inlineStr"><is><t xml:space="preserve">{escape(value)}</t></is></c>'
    return f'<c r="{place}"><v>{value}</v></c>'


def _sheet(rows):
    written = []
    for number, row in enumerate(rows, 1):
        cells = [_cell(f"{'ABCDEFGH'[column]}{number}", value) for column, value in enumerate(row)]
        written.append(f'<row r="{number}">{"".join(cells)}</row>')
    return f"<worksheet><sheetData>{''.join(written)}</sheetData></worksheet>"


def write_workbook(path, **sheets):
    """The least that is an .xlsx file. Each sheet is a list of rows."""
    office = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    listed = [f'<sheet name="{name}" sheetId="{number}" r:id="{name}"/>' for number, name in enumerate(sheets, 1)]
    links = [f'<Relationship Id="{name}" Type="{office}/worksheet" Target="worksheets/{name}.xml"/>' for name in sheets]
    start = f'<Relationship Id="book" Type="{office}/officeDocument" Target="xl/workbook.xml"/>'
    with zipfile.ZipFile(path, "w") as book:
        book.writestr("_rels/.rels", f"<Relationships>{start}</Relationships>")
        book.writestr("xl/workbook.xml", f'<workbook xmlns:r="{office}"><sheets>{"".join(listed)}</sheets></workbook>')
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{''.join(links)}</Relationships>")
        for name, rows in sheets.items():
            book.writestr(f"xl/worksheets/{name}.xml", _sheet(rows))
    return path
