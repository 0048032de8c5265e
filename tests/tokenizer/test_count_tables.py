import csv
import json

import pytest

import hf_dataprep as hd

# What a spreadsheet would run, rewrite or trim, and what the escaping itself could garble.
FORMULAS = ["=SUM", "+1", "-a", "@b", "\t=1", "\r=1", " =1", "\n=1", "＝1", 'a",=1', "a;=1"]
VALUES = ["007", "1e5", "1/2", "TRUE", "#N/A", "NA", " ", "\r\n", "\0", "\ufeff", "\u2028\x85"]
ESCAPES = ["'=SUM", "'", '"', '""', '"a"', "\\", "\\n", "\\u0041", "سلام", "👩"]
COUNTS = {chunk: count for count, chunk in enumerate([*FORMULAS, *VALUES, *ESCAPES], 1)}


def cells_of(file):
    with file.open(encoding="utf-8", newline="") as lines:
        return list(csv.reader(lines))


def test_chunks_stay_text_in_a_spreadsheet_and_come_back_exactly(tmp_path):
    table = hd.train_tokenizer(COUNTS, 270, pattern=r"-?\p{L}+").save_counts(tmp_path / "a.csv")
    _, *rows = cells = cells_of(table)
    assert all(chunk.startswith('"') for chunk, _ in rows)
    assert {json.loads(chunk): int(count) for chunk, count in rows} == COUNTS | {r"-?\p{L}+": 0}

    saved_again = tmp_path / "b.csv"  # as Excel does in much of Europe
    with saved_again.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows(cells)
    assert hd.train_tokenizer(saved_again, 270).save_counts(tmp_path / "c.csv").read_bytes() == table.read_bytes()


def test_version_1_is_read_as_it_is_also_beside_version_2(tmp_path):
    (tmp_path / "1.csv").write_text('text_chunk,count\n"=SUM",2\n"""a""",3\n')
    (tmp_path / "2.csv").write_text('text_chunk_v2,count\n"""=SUM""",5\n"""a""",7\n')
    trained = hd.train_tokenizer([tmp_path / "1.csv", tmp_path / "2.csv"], 262, pattern="persian")
    both = trained.save_counts(tmp_path / "both.csv")
    assert {json.loads(chunk): count for chunk, count in cells_of(both)[1:-1]} == {"=SUM": "7", '"a"': "3", "a": "7"}


@pytest.mark.parametrize("cell", ["plain", "7", '""', '"open', '"a" "b"', '"\\ud800"', '["a"]'])
def test_a_cell_that_is_no_json_string_is_named(tmp_path, cell):
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["text_chunk_v2", "count"], ['"ab"', 2], [cell, 1]])
    with pytest.raises(hd.DataprepError, match="line 3: bad chunk.*JSON string"):
        hd.train_tokenizer(tmp_path / "a.csv", 262)


def test_a_newer_table_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("text_chunk_v3,count\nab,2\n")
    with pytest.raises(hd.DataprepError, match="Upgrade"):
        hd.train_tokenizer(tmp_path / "a.csv", 262)
