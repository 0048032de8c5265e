"""Our parsers on mangled files: a result or a `DataprepError`, and the fast paths give what the plain ones do."""

import csv
import io
import itertools
import json
import os
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hf_dataprep as hd
from hf_dataprep.cli.recipe import read_recipe
from hf_dataprep.core.workers import NoProgress
from hf_dataprep.io.formats.blocks import Block, read_texts
from hf_dataprep.io.formats.json_lines import JsonLinesBlock
from hf_dataprep.io.resolve import resolve as resolve_source
from hf_dataprep.packing.mix import read_mix
from hf_dataprep.tokenizer.formats import read_spec
from hf_dataprep.tokenizer.patterns import resolve
from hf_dataprep.vocab.word_lists import read_words
from tests.io.test_saved_files import RANKS
from tests.support.reading import read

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


@pytest.fixture
def arrow_reads_tiny_blocks(monkeypatch):
    monkeypatch.setattr("hf_dataprep.io.formats.blocks.TINY_BLOCK_BYTES", 0)


def assert_same_table(fast, plain):
    assert fast.schema == plain.schema
    assert repr(fast.to_pylist()) == repr(plain.to_pylist())  # which tells 1 from 1.0, and 0.0 from -0.0


def assert_arrow_agrees(data):
    """Returns whether Arrow took the block."""
    block = JsonLinesBlock(data, 1)
    fast = block.text_column("text")
    if fast is not None:
        for positions in (range(len(fast.values)), range(len(fast.values))[-1:]):
            assert_same_table(block.take(positions), JsonLinesBlock(data, 1).take(positions))
        plain = block.rows()
        assert (fast.columns, fast.lines, {}) == (plain.columns, plain.lines, plain.problems), data
        assert fast.values.to_pylist() == [row.get("text") for row in plain.values], data
    return fast is not None


LINES = '{"id": -1.5e+3, "text": "é\\n\\u4e2d\\ud83d\\ude00", "m": {"text": [true, null]}}\r\n\n{"text":"","a":0}\n'
INTEGERS = st.integers(-(2**63), 2**63)
SCALARS = st.none() | st.booleans() | INTEGERS | st.floats(allow_nan=False, allow_infinity=False) | st.text()
VALUES = SCALARS | st.lists(st.text()) | st.lists(INTEGERS) | st.dictionaries(st.text(max_size=2), SCALARS)
EXTRAS = st.dictionaries(st.text(max_size=2), VALUES, max_size=3)


@given(EXTRAS, st.lists(st.text(), min_size=1, max_size=12), EXTRAS, st.booleans())
def test_arrow_reads_rows_of_one_shape(arrow_reads_tiny_blocks, before, texts, after, ensure_ascii):
    lines = [json.dumps({**before, "text": text, **after}, ensure_ascii=ensure_ascii) for text in texts]
    assert assert_arrow_agrees("\n".join([*lines, ""]).encode())


SPELLINGS = ["null", "1", "1.0", "1e2", "-0", "-0.0", "0.1", "true", '"1"', '"2020-01-01"', str(2**53 + 1), str(2**63)]
SPELLINGS += ["[]", "[1]", "[1, 0.5]", "[null]", '["a"]', '[{"a": 1}]', '[{"a": 1}, {}]', "[[1], []]", "{}"]
SPELLINGS += ['{"a": 1}', '{"a": null}', '{"a": 1, "b": "x"}', '{"b": "x", "a": 1}', '{"a": [0.5]}', '{"a": 1, "a": 2}']


def test_rows_taken_from_arrow_are_those_that_python_gives(arrow_reads_tiny_blocks):
    lines = [f'{{"text": "a", "x": {value}}}\n' for value in SPELLINGS] + ['{"text": "a"}\n', '{"x": 1, "text": "a"}\n']
    for first, other in itertools.product(lines, repeat=2):
        assert_arrow_agrees((first + other).encode())
        assert_arrow_agrees((first * 8 + other).encode())  # the types are guessed without it


def test_usual_rows_are_not_parsed_again(arrow_reads_tiny_blocks, monkeypatch):
    row = {"text": "a", "id": 7, "score": 0.5, "meta": {"tags": ["x"], "is_new": True}}
    block = JsonLinesBlock((json.dumps(row) + "\n").encode() * 50, 1)
    block.text_column("text")
    parsed = []
    monkeypatch.setattr("hf_dataprep.io.formats.json_lines._parse_line", lambda line: parsed.append(line) or row)
    assert block.take(range(3, 40)).to_pylist() == [row] * 37
    assert len(parsed) == 1


def test_arrow_takes_nothing_that_python_refuses(arrow_reads_tiny_blocks):
    sampled = LINES.encode() * 4  # Python parses the first lines itself, to guess their types
    taken = sum(assert_arrow_agrees(sampled + data + b"\n") for data in mangled(LINES, 30 * ROUNDS))
    assert ROUNDS < taken < 15 * ROUNDS
    assert not assert_arrow_agrees(json.dumps({"text": "a"} | dict.fromkeys(map(str, range(300)))).encode() + b"\n")


ODD_NUMBERS = ["Inf", "-Inf", "-NaN", "01", "1.", "9" * 5000, "9" * 5000 + "e-4990", "1e999", str(2**70)]
ODD_LINES = [f'{{"text": "a", "id": {number}}}' for number in ODD_NUMBERS]
ODD_LINES += ['{"text": "a", "text": "b"}', '{"text": "a"}{"text": "b"}', '{"text": "a"}\0}', '{"text": 5}']
ODD_LINES += ['{"text": "\\udc00"}', '{"text": "a", "\\udc00": 1}', '{"text": "a\tb"}', '{"text": "a"}\r{"text": "b"}']


@pytest.mark.parametrize("line", ODD_LINES, ids=range(len(ODD_LINES)))
def test_arrow_agrees_on_odd_lines(arrow_reads_tiny_blocks, line):
    assert assert_arrow_agrees(LINES.encode() * 4)
    assert_arrow_agrees(f"{LINES * 4}{line}\n".encode())


@given(
    st.lists(st.tuples(st.text('a,;"\n\r ', min_size=1).map("x".__add__), st.text('a,"\n')), min_size=1),
    st.sampled_from(",;\t|"),
)
def test_csv_files_give_what_the_standard_writer_wrote(tmp_path, small_blocks, rows, delimiter):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([("text", "other"), *rows])
    (tmp_path / "a.csv").write_bytes(text.getvalue().encode())
    assert [tuple(row.values()) for row in read(tmp_path / "a.csv").rows] == rows


def read_rows(path):
    blocks = [block for block in resolve_source(path)[0].read(None, NoProgress()) if isinstance(block, Block)]
    for block in blocks:
        texts = read_texts(block, None)
        texts.values.validate(full=True)
        good = [position for position in range(len(texts.values)) if position not in texts.problems]
        assert block.take(good).num_rows == len(good) and len(texts.values) == len(block.rows().values)
    return blocks


RECIPE = "version: 1\nout: o\nsteps:\n  a: &a {command: meaning, size: 5}\n  b:\n    command: push\n    folder: ${a}\n"
PARSERS = {
    "a.jsonl": (read_rows, LINES),
    "a.json": (
        read_rows,
        json.dumps([{"text": "é", "b": [1, {"c": None}]}, {"messages": [{"content": "a"}]}], indent=1),
    ),
    "wrapped.json": (read_rows, '{"version": 1, "data": [{"text": "a"}, {"text": "b"}]}'),
    "lists.json": (read_rows, '{"text": ["a", "b"], "n": [1, 2]}'),
    "columns.json": (read_rows, '{"text": {"0": "a", "1": "b"}, "n": {"0": 1, "1": 2}}'),
    "split.json": (read_rows, '{"columns": ["text", "n"], "data": [["a", 1], ["b", 2]]}'),
    "a.csv": (read_rows, 'Title\nid,text\n1,"a,""b""\nc"\r\n2,é\n'),
    "a.txt": (read_rows, "one\r\n\né\n"),
    "counts.csv": (lambda path: hd.train_tokenizer(path, 262), 'text_chunk,count\n"ab",3\n" é",2\n"[a-z]+| ",0\n'),
    "words.csv": (read_words, 'Title\nword,count\n"a\nb",3\né,2.0\n'),
    "words.tsv": (read_words, "a\t3\n b\t2\nc\n"),
    "words.json": (read_words, '[{"word": "a", "count": 2}, ["b", 3], "c"]'),
    "a.tiktoken": (lambda path: read_spec(path, pattern="qwen"), RANKS),
    "a.model": (read_spec, "minbpe v1\n[a-z]+|.\n1\n<|end|> 258\n97 98\n256 99\n"),
    "mix.yaml": (read_mix, "dataset:\n  a: &a {data_paths: [x.jsonl], ratio: 0.5, num: 3}\n  b: *a\n"),
    "recipe.yaml": (lambda path: read_recipe(path), RECIPE + "    repo-id: me/it\n"),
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
