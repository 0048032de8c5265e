"""Every kind of file that we read, saved in each of the ways that people save it."""

import base64
import csv
import gzip
import io
import json
from dataclasses import replace

import pytest

import hf_dataprep as hd
from hf_dataprep.cli import app
from hf_dataprep.cli.recipe import read_recipe
from hf_dataprep.packing.mix import read_mix
from hf_dataprep.tokenizer.formats import read_spec
from hf_dataprep.vocab.word_lists import read_words
from tests.support.chats import byte_tokenizer
from tests.support.files import write_rows

TEXTS = ["Café un", 'two,\n"lines"', "trois"]
WORDS = [("café", 30), ("two\nlines", 100000), ("kiwi", 2)]


def texts(source, **options):
    tokenizer = byte_tokenizer()
    rows = hd.tokenize(source, tokenizer, add_special_tokens=False, **options).dataset
    return [tokenizer.decode(ids) for ids in rows["input_ids"]]


def chats(source, **options):
    return hd.pack(source, byte_tokenizer(), strategy="in_order", **options).dataset["input_ids"][:]


def words(source):
    return [entry[:2] for entry in read_words(source).entries]


def counts(source):
    return list(hd.train_tokenizer(source, 262)._chunks.items())


def mix(source):
    return [(one.location, entry.ratio, entry.num) for entry in read_mix(source).entries for one in entry.sources]


def recipe(source):
    return read_recipe(source.location, source.encoding).steps[0].values["system_message"]


def as_csv(rows, **dialect):
    csv.writer(text := io.StringIO(), **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


# Each kind: its reader, a table, and what that must give.
TABLES = {
    "corpus": (texts, [("id", "text"), *enumerate(TEXTS)], lambda: TEXTS),
    "chats": (
        chats,
        [("prompt", "completion"), *zip(TEXTS, TEXTS, strict=True)],
        lambda: chats([{"prompt": text, "completion": text} for text in TEXTS]),
    ),
    "words": (words, [("word", "count"), *WORDS], lambda: WORDS),
    "counts": (counts, [("text_chunk", "count"), *WORDS], lambda: WORDS),
}
TABLE_FORMS = {
    "semicolons.csv": lambda rows: as_csv(rows, delimiter=";"),
    "hinted.csv": lambda rows: "sep=;\n" + as_csv(rows, delimiter=";"),
    "quoted.tsv": lambda rows: as_csv(rows, delimiter="\t", quoting=csv.QUOTE_ALL),
    "crlf.csv": lambda rows: as_csv(rows, lineterminator="\r\n"),
    "mac.csv": lambda rows: as_csv(rows, lineterminator="\r", quoting=csv.QUOTE_NONNUMERIC),
    "title.csv": lambda rows: "Export of May\n\nBy:,me\n" + as_csv(rows),
    "padded-title.csv": lambda rows: as_csv([("Export, May", ""), ("", ""), *rows, ("", "")], delimiter=";"),
    "UPPER.CSV": lambda rows: as_csv([[name.upper() for name in rows[0]], *rows[1:]]),
    "reordered.csv": lambda rows: as_csv([("note", *row[::-1]) for row in rows]),
    "joined.csv": lambda rows: as_csv(rows[:2]) + "\ufeff" + as_csv([rows[0], *rows[2:]]),
    "array.jsonl": lambda rows: json.dumps([dict(zip(rows[0], row, strict=True)) for row in rows[1:]], indent=1),
    "late-keys-and-nulls.json": lambda rows: "\n".join(
        json.dumps(dict(zip(rows[0], row, strict=True)) | extra)
        for row, extra in zip(rows[1:], [{}, {"note": None, "x": 1}, {"x": "one"}], strict=True)
    ),
}


@pytest.mark.parametrize("form", TABLE_FORMS)
@pytest.mark.parametrize("kind", TABLES)
def test_tables(kind, form, tmp_path):
    read, rows, expected = TABLES[kind]
    (tmp_path / form).write_bytes(TABLE_FORMS[form](rows).encode())
    assert read(tmp_path / form) == expected()


RANKS = "".join(f"{base64.b64encode(bytes([byte])).decode()} {byte}\n" for byte in range(256)) + "YWI= 256\n"
FILES = {
    "corpus.jsonl": (texts, '{"text": "Café"}\n{"text": "b"}\n'),
    "corpus.txt": (texts, "Café\nb\n"),
    "chats.csv": (chats, "prompt,completion\nCafé,oui\nb,c\n"),
    "words.tsv": (words, "café\t3\nkiwi\t2\n"),
    "counts.csv": (counts, "text_chunk,count\ncafé,3\nkiwi,2\n"),
    "ranks.tiktoken": (lambda source: read_spec(source.location, pattern="qwen"), RANKS),
    "mix.yaml": (mix, "dataset:\n  one:\n    data_paths: [café.jsonl]\n    ratio: 0.50\n    num: 1_000\n"),
    "recipe.yaml": (recipe, "steps:\n  a:\n    command: pack\n    tokenizer: me/it\n    system-message: Café\n"),
}
SAVINGS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "blank lines": lambda text: f"\n{text}\n".replace("\n", "\n\n").encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("name", FILES)
def test_encodings_and_line_ends(name, tmp_path):
    (read, text), source = FILES[name], hd.Source(path := tmp_path / name.upper())
    path.write_bytes(text.encode())
    expected, windows = read(source), replace(source, encoding="cp1252")
    assert expected
    for saving, save in SAVINGS.items():
        path.write_bytes(save(text))
        assert read(source) == expected, saving
    path.write_bytes(text.encode("cp1252"))
    assert read(windows) == expected
    if not text.isascii():
        with pytest.raises(hd.DataprepError, match=r"line \d: invalid UTF-8.*encoding"):
            read(source)
    path.write_bytes(gzip.compress(text.encode())[:-12])
    with pytest.raises(hd.DataprepError, match=rf"{name.upper()}(, line \d+: damaged| cannot be read)"):
        read(source)


def test_a_title_is_told_by_the_named_column_or_settled_by_the_option(tmp_path, caplog):
    (path := tmp_path / "a.csv").write_text("Export\nkind,Body\ntext,one\n")
    assert texts(path, text_columns="body", keep_columns=["KIND"]) == ["one"]
    assert caplog.messages == [f"{path}: the header is on line 2, so the lines above it are not read as rows."]
    path.write_text("message,type\nhello,call\nsee you,text\nbye,call\n")
    with pytest.raises(hd.DataprepError, match="Its columns are: message, type"):
        texts(path)
    path.write_text("Text\nid,text\n1,one\n")
    with pytest.raises(hd.DataprepError, match="line 2: malformed CSV row.*header.line"):
        texts(path)
    assert texts(hd.Source(path, header_line=2)) == ["one"]
    with pytest.raises(hd.DataprepError, match="ends before line 9"):
        texts(hd.Source(path, header_line=9))
    path.write_text("Glossary\nkiwi,2\nlime,3\n")
    with pytest.raises(hd.DataprepError, match="line 1: 'Glossary' may be a word or a header.*header_line=1"):
        words(path)
    assert words(hd.Source(path, header_line=1)) == [("kiwi", 2), ("lime", 3)]


def test_named_chat_columns_in_another_case():
    turns = [{"Role": "user", "Content": "a"}, {"Role": "assistant", "Content": "b"}]
    rows = [{"CHAT": turns, "OK": ok, "LANG": language} for ok, language in [(1, "en"), (0, "en"), (1, "fa")]]
    one = chats([{"prompt": "a", "completion": "b"}])
    assert chats(rows, messages_column="Chat", label_column="Ok", group_by="Lang") == one * 2


def test_bad_words_are_named_or_counted_and_listed(tmp_path):
    (path := tmp_path / "words.tsv").write_bytes(b"kiwi\t1e+05\ncaf\xe9\t2\nlime\t1.000\n")
    assert words(hd.Source(write_rows(tmp_path / "a.json", [{"kiwi": 3, "word": 2}]))) == [("kiwi", 3), ("word", 2)]
    with pytest.raises(hd.DataprepError, match="entry 2: lone surrogate"):
        words(["kiwi", "\ud800"])
    result = hd.extend_vocab(byte_tokenizer(), path, on_error="skip")
    assert read_words(path, "skip").entries[0][:2] == ("kiwi", 100_000)
    skipped = [(row["place"], row["reason"]) for row in result.report["skipped_rows"]]
    assert skipped == [("line 2", "invalid UTF-8"), ("line 3", "bad frequency")]


@pytest.mark.parametrize("text", ["007", "1.10", "2024-01-02", "12:30", "1e3"])
def test_a_recipes_text_is_not_retyped(text, tmp_path):
    (path := tmp_path / "a.yaml").write_text(FILES["recipe.yaml"][1].replace("Café", text))
    assert recipe(hd.Source(path)) == text


def test_the_reading_flags_reach_a_mix_its_files_and_a_recipe(tmp_path):
    (tmp_path / "café.csv").write_bytes("Prompt\nprompt:completion\nCafé:oui\n".encode("cp1252"))
    (tmp_path / "mix.yaml").write_bytes("dataset: {one: {data_paths: café.csv}}".encode("cp1252"))
    byte_tokenizer().save_pretrained(tmp_path / "bytes")
    step = "{command: pack, mix: mix.yaml, tokenizer: bytes, encoding: cp1252, delimiter: ':', header-line: 2}"
    (tmp_path / "a.yaml").write_bytes(f"steps: {{café: {step}}}".encode("cp1252"))
    app(["run", str(tmp_path / "a.yaml"), "--encoding", "cp1252"], standalone_mode=False)
    report = json.loads((tmp_path / "a-output" / "café" / "report.json").read_text())
    assert report["tokens"] == len(chats([{"prompt": "Café", "completion": "oui"}])[0])


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.csv", "a.txt"])
def test_a_row_of_50_megabytes(name, tmp_path):
    long = "word " * 10_000_000
    forms = {"a.jsonl": '{{"text": "a"}}\n{{"text": "{}"}}', "a.json": '[{{"text": "a"}}, {{"text": "{}"}}]'}
    (path := tmp_path / name).write_text((forms | {"a.csv": 'text\na\n"{}"', "a.txt": "a\n{}"})[name].format(long))
    assert hd.fit_dsir(path).report["words_counted"] == {"target": 10_000_001}
