"""`convert` writes every row with its text, source and kind, and loses none of a table's values."""

import json

import pytest
from datasets import load_dataset

import hf_dataprep as hd
from tests.support.files import write_rows
from tests.support.processes import command

CHAT = [{"role": "user", "content": "Who?"}, {"role": "assistant", "content": "Me."}]


def filled(result):
    return [{name: value for name, value in row.items() if value is not None} for row in result.dataset]


def test_documents_and_tables_give_the_same_three_columns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "guide.md").write_text("# Guide\n\nRead it.\n")
    (tmp_path / "tool.py").write_text("print(1)\n")
    rows = [{"id": 1, "text": "Plain."}, {"id": 2, "text": "x = 1", "path": "a/b.py"}, {"id": 3, "text": " \n"}]
    write_rows(tmp_path / "rows.jsonl", [*rows, {"id": 4, "text": None}])
    command("convert guide.md tool.py rows.jsonl --out out")

    assert load_dataset("out", split="train").to_dict() == {
        "text": ["# Guide\n\nRead it.\n", "print(1)\n", "Plain.", "x = 1"],
        "source": ["guide.md", "tool.py", "rows.jsonl", "a/b.py"],
        "kind": ["prose", "code", "prose", "code"],
        "id": [None, None, 1, 2],
        "path": [None, None, None, "a/b.py"],
    }
    report = json.loads((tmp_path / "out" / "report.json").read_text())
    assert (report["rows_left_out"], report["rows_by_kind"]) == ({"no text": 2}, {"code": 2, "prose": 2})
    assert "| code | 2 |" in (tmp_path / "out" / "README.md").read_text()
    assert hd.convert("out").dataset.to_dict() == load_dataset("out", split="train").to_dict()


def test_a_source_is_the_one_that_an_earlier_job_recorded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        write_rows(tmp_path / f"{name}.jsonl", [{"text": "Twice."}, {"text": f"Only in {name}."}])
    unique = hd.dedup(["a.jsonl", "b.jsonl"])
    for earlier in unique, unique.save("unique"):
        assert hd.convert(earlier).dataset["source"][:] == ["a.jsonl", "a.jsonl", "b.jsonl"]


def test_chats_and_documents_may_share_a_dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chat = {"messages": CHAT}
    write_rows(tmp_path / "rows.jsonl", [chat, {"text": "Prose."}])
    assert filled(hd.convert("rows.jsonl")) == [
        {"source": "rows.jsonl", "kind": "chat", **chat},
        {"source": "rows.jsonl", "kind": "prose", "text": "Prose."},
    ]
    assert hd.convert([chat]).dataset.column_names == ["source", "kind", "messages"]


@pytest.mark.parametrize(
    ("row", "text_columns", "expected"),
    [
        ({"Text": "Words."}, None, {}),
        ({"body": "Words.", "id": 1}, "body", {"id": 1}),
        ({"source": "Words."}, "source", {}),
        ({"doc": {"body": "Words."}}, "doc.body", {"doc": {"body": "Words."}}),
        ({"a": "One", "b": "Two"}, ["a", "b"], {"text": "One\n\nTwo", "a": "One", "b": "Two"}),
        ({"body": "Words.", "text": "A summary."}, "body", {"original_text": "A summary."}),
        ({"text": "Words.", "kind": "news", "source": 7}, None, {"original_kind": "news", "original_source": 7}),
        ({"prompt": "Words.", "response": "Yes."}, "prompt", {"kind": "chat", "prompt": "Words.", "response": "Yes."}),
    ],
)
def test_no_value_of_a_table_is_lost(row, text_columns, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "rows.jsonl", [row])
    standard = {"text": "Words.", "source": "rows.jsonl", "kind": "prose"}
    assert hd.convert("rows.jsonl", text_columns=text_columns).dataset.to_list() == [standard | expected]


def test_a_value_with_nowhere_to_go_is_refused():
    with pytest.raises(hd.DataprepError, match="'original_kind', which it has too"):
        hd.convert([{"text": "Words.", "kind": "news", "original_kind": "blog"}])


def test_with_no_rows_left_the_columns_are_still_standard(tmp_path):
    result = hd.convert([{"text": ""}])
    result.save(tmp_path / "out")
    assert (len(result.dataset), result.dataset.column_names) == (0, ["text", "source", "kind"])
