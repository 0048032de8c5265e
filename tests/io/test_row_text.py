"""One definition of a row's text, whatever the row was read from."""

import pyarrow as pa
import pytest

import hf_dataprep as hd
from hf_dataprep.engine.progress import NoProgress
from hf_dataprep.io.formats.texts import Preferred, read_texts
from hf_dataprep.io.row_text import NO_TEXT, PARTLY_UNREAD, row_text
from hf_dataprep.io.sources.map_batches import batch_texts
from hf_dataprep.io.sources.resolve import resolve
from tests.support.files import write_rows
from tests.support.reading import read

CALL = {"role": "assistant", "content": "b", "reasoning_content": "hm"}
PICTURE = {"role": "user", "content": [{"type": "image", "text": None}, {"type": "text", "text": "a"}]}

# A row, the named columns, its text with bars for blank lines, and its note.
CASES = [
    ({"text": "a", "prompt": "b"}, None, "a", None),
    ({"text": None, "TEXT": "a"}, None, "a", None),
    ({"text": "", "prompt": "a", "completion": "b"}, None, "a|b", None),
    ({"text": ""}, None, "", NO_TEXT),
    ({"text": None, "content": "a"}, None, "", NO_TEXT),
    ({"text": [1, 2]}, None, "", NO_TEXT),
    ({"text": ["a", "b"]}, None, "a|b", None),
    ({"text": "a", "scores": [1, 2]}, ["text", "scores"], "a", PARTLY_UNREAD),
    ({"prompt": "a", "answer": "b"}, None, "a|b", None),
    ({"prompt": "a", "response": "b", "answer": "4"}, None, "a|b", None),
    ({"prompt": "a", "solution": "a long one"}, None, "a", PARTLY_UNREAD),
    ({"prompt": "a", "id": "x-1"}, None, "a", None),
    ({"instruction": "c", "output": "d", "history": [["a", "b"]], "system": "s"}, None, "s|a|b|c|d", None),
    ({"messages": [{"role": "user", "content": "a"}, CALL]}, None, "a|b", PARTLY_UNREAD),
    ({"messages": [PICTURE]}, None, "a", None),
    ({"system": "s", "conversation": [{"human": "a", "assistant": "b"}]}, None, "s", PARTLY_UNREAD),
    ({"doc": {"Body": "a"}, "title": "t"}, ["title", "doc.body"], "t|a", None),
    ({"doc": {"pages": [{"body": "a"}, {"body": "b"}]}}, ["doc.pages.body"], "a|b", None),
    ({"doc.body": "a", "doc": {"body": "b"}}, ["doc.body"], "a", None),
    ({"doc": {"body": "a"}}, ["doc.bdy"], "", NO_TEXT),
    ({"body": "", "text": "a"}, Preferred(["body"]), "a", None),
]


@pytest.mark.parametrize(("row", "text_columns", "text", "note"), CASES)
def test_every_path_gives_the_same_text_and_note(tmp_path, monkeypatch, row, text_columns, text, note):
    monkeypatch.setattr("hf_dataprep.io.formats.blocks.TINY_BLOCK_BYTES", 0)
    text = text.replace("|", "\n\n")
    assert row_text(row, text_columns) == text
    assert batch_texts({name: [value] for name, value in row.items()}, text_columns).to_pylist() == [text]
    sources = [write_rows(tmp_path / "a.jsonl", [row]), [row]]
    if "messages" not in row:  # Arrow has no type for their mixed content
        sources.append(pa.Table.from_pylist([row]))
    for one in resolve(sources, text_columns or ()):
        texts = read_texts(next(one.read(None, NoProgress())), text_columns)
        assert texts.values.to_pylist() == [text]
        assert texts.notes == ({0: note} if note else {})


def test_a_column_of_objects_says_which_nested_column_to_name():
    rows = [{"doc": {"id": 1, "body": "a"}}]
    with pytest.raises(hd.DataprepError, match='row 1: not text.*`text_columns="doc.body"`'):
        read(rows, ["doc"])
    assert read(rows, ["doc.body"]).texts == ["a"]
    with pytest.raises(hd.DataprepError, match="no column 'dok.body'. Its columns are: doc"):
        read(rows, ["dok.body"])


def test_a_job_counts_the_rows_that_lack_text_and_warns_when_most_do(caplog):
    rows = [{"text": "one"}, *[{"content": "other"}] * 9]
    assert hd.fit_dsir(rows).report["rows_flagged"] == {NO_TEXT: 9}
    assert "MOST ROWS HAVE NO TEXT (9 of 10)" in caplog.text
    assert hd.fit_dsir(rows, text_columns=["text", "content"]).report["rows_flagged"] == {}
