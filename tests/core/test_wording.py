"""One of a thing is not plural, in summaries, warnings and cards."""

import re

import hf_dataprep as hd


def test_one_row_and_one_file_are_singular(tmp_path, caplog):
    (folder := tmp_path / "notes").mkdir()
    (folder / "a.md").write_text("a")
    (folder / "b.dat").write_text("b")
    converted = hd.convert(folder)
    card = (converted.save(tmp_path / "out") / "README.md").read_text(encoding="utf-8")
    assert "1 row in, 1 out (1 byte of text in, 1 byte out)" in str(converted)
    assert "not reading 1 file of unknown format" in caplog.text
    assert not re.search(r"\b1 (\w+ )?(rows|files|bytes)", card)
