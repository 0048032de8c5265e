import pyarrow as pa
import pytest
from datasets import load_dataset

import hf_dataprep as hd
from hf_dataprep.cards.escaping import escape
from hf_dataprep.io.folders import finished_folder
from hf_dataprep.io.parts import public_name
from hf_dataprep.io.results import to_dataset
from hf_dataprep.io.shards import write_shards
from hf_dataprep.io.spool import Spool
from tests.support.files import folder_bytes


def write(folder, content, overwrite=False, inputs=(), error=None):
    with finished_folder(folder, overwrite, inputs) as staging:
        (staging / content).write_text(content)
        if error:
            raise error


def test_existing_output_is_replaced_only_on_request_and_only_whole(tmp_path):
    write(out := tmp_path / "out", "first")
    with pytest.raises(hd.DataprepError, match="--overwrite"):
        write(out, "second")
    with pytest.raises(hd.DataprepError, match="No space left"):
        write(out, "second", True, error=OSError(28, "No space left on device"))
    with pytest.raises(KeyboardInterrupt):
        write(out, "second", True, error=KeyboardInterrupt())
    assert folder_bytes(tmp_path) == {"out/first": b"first"}
    write(out, "second", True)
    assert folder_bytes(tmp_path) == {"out/second": b"second"}


def test_inputs_and_the_working_folder_are_never_replaced(tmp_path, monkeypatch):
    write(data := tmp_path / "data", "rows")
    (tmp_path / "link").symlink_to(data)
    for out, source in [(data, data / "rows"), (tmp_path / "link", data), (data, tmp_path / "link" / "rows")]:
        with pytest.raises(hd.DataprepError, match="would replace the input"):
            write(out, "new", True, [source])
    monkeypatch.chdir(data)
    with pytest.raises(hd.DataprepError, match="working"):
        write("..", "new", True)
    assert folder_bytes(data) == {"rows": b"rows"}


def test_large_output_is_sharded_and_mapped_in_order(tmp_path, monkeypatch, small_blocks):
    monkeypatch.setattr("hf_dataprep.io.shards.SHARD_BYTES", 2000)
    monkeypatch.setattr("hf_dataprep.io.shards._ROW_GROUP_BYTES", 500)
    monkeypatch.setattr("hf_dataprep.io.results._IN_MEMORY_BYTES", 0)
    rows = Spool()
    for start in range(0, 1000, 50):
        rows.append(pa.table({"n": range(start, start + 50)}))
    write_shards(tmp_path, rows)
    assert len(folder_bytes(tmp_path)) > 2
    assert load_dataset(str(tmp_path), split="train")["n"][:] == to_dataset(rows)["n"][:] == list(range(1000))


def test_names_in_reports_hold_no_secret(tmp_path):
    assert public_name(tmp_path / "a.jsonl") == "a.jsonl"
    assert public_name("https://me:secret@example.org/a.jsonl?token=secret") == "https://example.org/a.jsonl"


@pytest.mark.parametrize("text", ["<img src=x>", "a|b", "[x](y)", "**b** `c` _d_", "{{ 7 }}", "http://x.org", "&lt;"])
def test_text_in_a_card_renders_as_itself(text):
    from markdown_it import MarkdownIt

    tokens = MarkdownIt("js-default", {"html": True}).parse(f"| a |\n|---|\n| {escape(text)} |")
    cell = [token for token in tokens if token.type == "inline"][-1]
    assert [(child.type, child.content) for child in cell.children] == [("text", text)]
