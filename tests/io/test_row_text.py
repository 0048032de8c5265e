"""One definition of a row's text, whatever the row was read from."""

import pandas as pd
import pyarrow as pa
import pytest

import hf_dataprep as hd
from hf_dataprep.core.workers import NoProgress
from hf_dataprep.io.formats.blocks import read_texts
from hf_dataprep.io.inputs import batch_texts
from hf_dataprep.io.resolve import resolve
from hf_dataprep.io.rows import NO_TEXT, PARTLY_UNREAD, Preferred, row_text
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
    ({"text": None, "id": "x-1", "title": "Not found"}, None, "", NO_TEXT),
    ({"text": "", "title": "A title of more than five words"}, None, "", NO_TEXT),
    ({"input": "", "text": "a"}, ["input"], "", NO_TEXT),
    ({"text": [1, 2]}, None, "", NO_TEXT),
    ({"text": ["a", "b"]}, None, "a|b", None),
    ({"text": "a", "scores": [1, 2]}, ["text", "scores"], "a", PARTLY_UNREAD),
    ({"prompt": "a", "answer": "b"}, None, "a|b", None),
    ({"prompt": "a", "response": "b", "answer": "4"}, None, "a|b", None),
    ({"prompt": "a", "category": "Open QA"}, None, "a", None),
    ({"prompt": "a", "id": "x-1"}, None, "a", None),
    ({"instruction": "c", "output": "d", "history": [["a", "b"]], "system": "s"}, None, "s|a|b|c|d", None),
    ({"messages": [{"role": "user", "content": "a"}, CALL]}, None, "a|b", None),
    ({"question": "a", "context": "b", "answers": {"text": ["c"]}}, None, "a|b|c", None),
    ({"messages": [PICTURE]}, None, "a", None),
    ({"system": "s", "conversation": [{"human": "a", "assistant": "b"}]}, None, "s|a|b", None),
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
    rows = [{"text": "one"}, *[{"text": None}] * 9]
    assert hd.fit_dsir(rows).report["rows_flagged"] == {NO_TEXT: 9}
    assert "most rows have no text (9 of 10)" in caplog.text


@pytest.mark.parametrize("block_bytes", [100, 2 << 20])
@pytest.mark.parametrize("form", ["jsonl", "parquet", "csv", "rows", "generator"])
@pytest.mark.parametrize("first", [0, 7, 20])
def test_rows_whose_text_is_under_another_key_are_bad_rows(tmp_path, monkeypatch, block_bytes, form, first):
    monkeypatch.setattr("hf_dataprep.io.formats.blocks.TINY_BLOCK_BYTES", 0)
    monkeypatch.setattr("hf_dataprep.io.formats.blocks.BLOCK_BYTES", block_bytes)
    monkeypatch.setattr("hf_dataprep.io.formats.streams.READ_BYTES", block_bytes)
    monkeypatch.setattr("hf_dataprep.pipeline.shards.SHARD_BYTES", 5 * block_bytes)
    rows = [{"content" if first <= number < first + 10 else "text": f"row{number}"} for number in range(30)]
    pd.DataFrame(rows).to_parquet(tmp_path / "a.parquet", row_group_size=4)
    pd.DataFrame(rows).to_csv(tmp_path / "a.csv", index=False)
    write_rows(tmp_path / "a.jsonl", rows)

    def source():
        return {"rows": rows, "generator": iter(rows)}.get(form, tmp_path / f"a.{form}")

    with pytest.raises(hd.DataprepError, match="text in another column.*'content'|Its columns are: content"):
        hd.fit_dsir(source())
    if first:  # a file that starts with a whole shard of them may have no such column at all
        assert hd.fit_dsir(source(), on_error="skip").report["rows_left_out"] == {"text in another column": 10}
        report = hd.fit_dsir(source(), text_columns=["text", "content"]).report
        assert (report["rows_out"], report["rows_flagged"]) == (30, {})


@pytest.mark.parametrize(
    ("row", "text_columns", "named"),
    [
        ({"id": "x-1", "review": "It broke on the second day."}, None, "review"),
        ({"正文": "这是一个没有空格的完整句子。"}, None, "正文"),
        ({"page": {"words": ["It broke on the second day."]}}, None, "page"),
        ({"messages": [{"role": "user", "content": "What is the capital of Peru?"}]}, ["text"], "messages"),
        ({"prompt": "Two and two?", "solution": "Two and two make four."}, None, "solution"),
    ],
)
def test_text_under_any_other_name_is_named(row, text_columns, named):
    with pytest.raises(hd.DataprepError, match=f"row 2: text in another column.*'{named}'"):
        hd.dedup([{"text": "one"}, row], text_columns=text_columns)
