"""Our parsers on mangled files: a result or a `DataprepError`, and the fast paths give what the plain ones do."""

import csv
import io
import json
import os
import random

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hf_dataprep as hd
from hf_dataprep.bpe.chunks.patterns import resolve
from hf_dataprep.bpe.extend.words.reading import read_words
from hf_dataprep.bpe.formats.files import read_spec
from hf_dataprep.cli import COMMANDS
from hf_dataprep.io.corpus import Corpus
from hf_dataprep.io.json_files import JsonLinesBlock
from hf_dataprep.io.row_text import block_texts
from hf_dataprep.packing.mix import read_mix
from hf_dataprep.recipe.reading import read_recipe
from tests.io.test_saved_files import RANKS

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 300))
PIECES = [bytes([byte]) for byte in b'"\\\n\r\t ,;:|{}[]()*&!?-+.0u\0\xff\xc3']
PIECES += [b"\\ud800", b"\\udc00", b"\\u00e9", b"null", b"NaN", b"1e999", b"\xef\xbb\xbf", b'"text"', b"9" * 5000]
PIECES += [b"!!set ", b"!!int ", b"<<: ", b"? ", b"\\0", b"${", b"sep=", b"word", b"~x"]


def mangled(content, rounds=ROUNDS):
    generator = random.Random(0)
    for _ in range(rounds):
        data = bytearray(content.encode())
        for _ in range(generator.randint(1, 3)):
            start, other = generator.randrange(len(data) + 1), generator.randrange(len(data) + 1)
            piece = generator.choice([b"", data[other : other + 12], *generator.choices(PIECES, k=4)])
            data[start : start + generator.choice([0, 0, 1, 1, 4, 40])] = piece
        yield bytes(data)


def assert_kernel_agrees(data):
    """Returns whether the kernel took the block."""
    fast, plain = JsonLinesBlock(data, 1), JsonLinesBlock(data, 1)
    if (texts := fast.text_column("text")) is not None:
        assert texts.to_pylist() == [row["text"] for row in plain.rows()], data
        assert (fast.columns, fast.lines, plain.problems) == (plain.columns, plain.lines, {}), data
    return texts is not None


LINES = '{"id": -1.5e+3, "text": "é\\n\\u4e2d\\ud83d\\ude00", "m": {"text": [true, null, {}]}}\r\n\n{"text":"","a":0}\n'
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=8,
)
EXTRAS = st.dictionaries(st.text(max_size=2), VALUES, max_size=3)


@given(st.lists(st.tuples(EXTRAS, st.text(), EXTRAS), min_size=1, max_size=4), st.booleans())
def test_the_json_kernel_reads_valid_rows(rows, ensure_ascii):
    lines = [json.dumps({**before, "text": text, **after}, ensure_ascii=ensure_ascii) for before, text, after in rows]
    assert assert_kernel_agrees("\n".join([*lines, ""]).encode())


def test_the_json_kernel_takes_nothing_that_python_refuses():
    taken = sum(assert_kernel_agrees(data + b"\n") for data in mangled(LINES, 100 * ROUNDS))
    assert 5 * ROUNDS < taken < 50 * ROUNDS
    assert not assert_kernel_agrees(json.dumps({"text": "a"} | dict.fromkeys(map(str, range(300)))).encode() + b"\n")


@given(
    st.lists(st.tuples(st.text('a,;"\n\r ', min_size=1).map("x".__add__), st.text('a,"\n')), min_size=1),
    st.sampled_from(",;\t|"),
)
def test_csv_files_give_what_the_standard_writer_wrote(tmp_path, small_blocks, rows, delimiter):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([("text", "other"), *rows])
    (tmp_path / "a.csv").write_bytes(text.getvalue().encode())
    found = [row for block in Corpus(tmp_path / "a.csv").scan(lambda block: block.rows(), "") for row in block]
    assert [tuple(row.values()) for row in found] == rows


def read_rows(path):
    def stage(block):
        texts = block_texts(block, None)
        good = [position for position in range(block.num_rows) if position not in block.problems]
        assert block.take(good).num_rows == len(good) and len(texts) == block.num_rows
        return pa.Array.validate(texts, full=True)

    return list(Corpus(path, on_error="skip").scan(stage, ""))


RECIPE = "version: 1\nout: o\nsteps:\n  a: &a {command: meaning, size: 5}\n  b:\n    command: push\n    folder: ${a}\n"
PARSERS = {
    "a.jsonl": (read_rows, LINES),
    "a.json": (
        read_rows,
        json.dumps([{"text": "é", "b": [1, {"c": None}]}, {"messages": [{"content": "a"}]}], indent=1),
    ),
    "a.csv": (read_rows, 'Title\nid,text\n1,"a,""b""\nc"\r\n2,é\n'),
    "a.txt": (read_rows, "one\r\n\né\n"),
    "counts.csv": (lambda path: hd.train_tokenizer(path, 262), 'text_chunk,count\n"ab",3\n" é",2\n"[a-z]+| ",0\n'),
    "words.csv": (read_words, 'Title\nword,count\n"a\nb",3\né,2.0\n'),
    "words.tsv": (read_words, "a\t3\n b 2\nc\n"),
    "words.json": (read_words, '[{"word": "a", "count": 2}, ["b", 3], "c"]'),
    "a.tiktoken": (read_spec, RANKS),
    "a.model": (read_spec, "minbpe v1\n[a-z]+|.\n1\n<|end|> 258\n97 98\n256 99\n"),
    "mix.yaml": (read_mix, "dataset:\n  a: &a {data_paths: [x.jsonl], ratio: 0.5, num: 3}\n  b: *a\n"),
    "recipe.yaml": (lambda path: read_recipe(path, COMMANDS), RECIPE + "    repo-id: me/it\n"),
    "pattern": (lambda path: resolve(path.read_text(errors="replace")), r"^'(?i:s|t)| ?\p{L}++|\d{1,3}+|[^\s\]]$"),
}


@pytest.mark.parametrize("name", PARSERS)
def test_a_mangled_file_gives_a_result_or_our_own_error(name, tmp_path, monkeypatch):
    (parse, content), path, refused = PARSERS[name], tmp_path / name, 0
    monkeypatch.chdir(tmp_path)
    path.write_bytes(content.encode())
    assert parse(path)
    for data in mangled(content):
        path.write_bytes(data)
        try:
            parse(path)
        except hd.DataprepError as error:
            refused += 1
            assert len(str(error)) < 1000, data
        except Exception as error:
            raise AssertionError(data) from error
    assert refused < ROUNDS
