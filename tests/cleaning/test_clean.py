"""`clean` as a whole."""

import json

import datasets
import pyarrow as pa
import pytest

import hf_dataprep as hd
from tests.support.crawls import planted_crawl, prose
from tests.support.files import FIXTURES, folder_bytes, shared, write_rows
from tests.support.warcs import record, response, write_warc

MENU = "Home\nAbout us\nShop\nContact\nLog in\n"
NOTICE = "We use cookies to improve this site, and by going on you agree to that and to our terms."
GOOD = prose(60, seed=1)


def rows_of(texts):
    return [{"id": number, "text": text} for number, text in enumerate(texts)]


def reasons(result):
    return {row["row"]: row["reason"] for row in result.removed}


SAMPLE = rows_of(prose(120))


def test_junk_anywhere_goes_and_unusual_text_stays():
    junk = {
        "": "no text",
        "--- *** ---": "no text",
        "arthritis " * 200: "repetitive",
        "买买买" * 50: "repetitive",
        "a\ufffd\ufffdb\ufffd": "garbled",
    }
    unusual = ["Yes.", "3 * 4 = 12", "def f(x):\n\treturn {x: 1}", "„Gruß“ « café » São", "今天天气很好。"]
    result = hd.clean(rows_of([*junk, *unusual]))
    assert reasons(result) == dict(enumerate(junk.values()))
    assert result.dataset["text"][:] == unusual


def test_a_sample_removes_every_kind_of_planted_junk():
    crawl = planted_crawl(GOOD, GOOD, each=5)
    result = hd.clean(crawl, like=SAMPLE)
    assert sorted(result.dataset["text"]) == sorted(GOOD)
    assert "shuffled" in hd.clean(crawl).dataset["kind"][:]
    assert hd.clean(crawl, like=SAMPLE[::-1]).report["limits"] == result.report["limits"]


@pytest.mark.parametrize("like", [SAMPLE[:99], SAMPLE[:1] * 200, rows_of(f"Too short {n}" for n in range(200))])
def test_too_small_a_sample_is_refused(like):
    with pytest.raises(hd.DataprepError, match="too small"):
        hd.clean(rows_of(GOOD), like=like)


def test_overlap_comes_before_duplicates_and_is_never_quoted(tmp_path):
    question = "Zanzibar ferries carry nine goats and twelve crates each day, so how many in a week?"
    leaked = f"{GOOD[0]} {question}"
    result = hd.clean(rows_of([leaked, GOOD[0], GOOD[0]]), exclude=[{"q": GOOD[5][:5]}, {"q": question}])
    assert result.removed.select_columns(["row", "reason", "match", "match_in"]).to_list() == [
        {"row": 0, "reason": "benchmark overlap", "match": 1, "match_in": "exclude"},
        {"row": 2, "reason": "exact duplicate", "match": 1, "match_in": "data"},
    ]
    files = folder_bytes(result.save(tmp_path / "out"))
    assert b"Zanzibar" not in files["README.md"] + files["report.json"]
    assert {"limits.png", "reasons.png"} <= set(files)


def test_columns_of_string_views():
    table = pa.table({"text": pa.array(GOOD[:2] * 2, pa.string_view())})
    assert hd.clean(table).dataset["text"][:] == hd.dedup(table).dataset["text"][:] == GOOD[:2]


def test_lengths_are_in_characters():
    result = hd.clean(rows_of(["éé", "ééé", "éééé x"]), min_length=3, max_length=5)
    assert reasons(result) == {0: "too short", 2: "too long"}
    with pytest.raises(hd.DataprepError, match="every row"):
        hd.clean(rows_of(GOOD), min_length=6, max_length=5)


def test_menus_and_repeated_notices_are_stripped_and_counted():
    articles = [f"{text}\nA heading\n{other}\n" for text, other in zip(GOOD[:12], GOOD[12:], strict=False)]
    untouched = ["Roses\nare red\nviolets\nare blue", f"A title\n{GOOD[30]}"]
    pages = [f"{MENU}{article}{NOTICE}\n{MENU}" for article in articles] + untouched
    result = hd.clean(rows_of(pages), strip_boilerplate=True)
    assert result.dataset.to_list() == rows_of(articles + untouched)
    assert result.report["rows_stripped"] == 12
    assert result.report["bytes_stripped"] == 12 * (2 * len(MENU) + len(NOTICE) + 1)
    assert hd.clean(rows_of(pages)).dataset["text"][:] == pages


def test_copies_of_a_page_do_not_make_its_paragraphs_boilerplate():
    article = f"{GOOD[0]}\n{GOOD[1]}"
    pages = [f"Visitor {number}\n{MENU}{article}" for number in range(20)]
    assert hd.clean(rows_of(pages), strip_boilerplate=True).dataset["text"][:] == [article]


def test_stripping_leaves_code_and_extracted_text_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    items = "".join(f"<li>Item {number}</li>" for number in range(12))
    pages = [f"<html><body><main><h1>Title</h1><p>{text}</p><ul>{items}</ul></main></body></html>" for text in GOOD]
    files = {"a.html": pages[0], "a.py": MENU + GOOD[1], "a.rst": MENU + GOOD[2], "a.md": MENU + GOOD[3]}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content.encode())
    write_warc(tmp_path / "a.warc", [response("http://a.test/", pages[4])])
    write_warc(tmp_path / "a.wet", [record("conversion", (MENU + GOOD[5]).encode(), "http://b.test/", "text/plain")])
    rows = [{"text": MENU + GOOD[6], "path": "b.py"}, {"text": MENU + GOOD[7], "path": "b.html"}]
    inputs = [*files, "a.warc", "a.wet", write_rows(tmp_path / "a.jsonl", rows[:1])]

    converted = hd.convert(inputs)
    page, code, rst, _, crawled, _, listed = converted.dataset["text"]
    assert "Item 11" in page and "Item 11" in crawled
    for data in inputs, converted:
        kept = hd.clean(data, strip_boilerplate=True).dataset["text"][:]
        assert kept == [page, code, rst, GOOD[3], crawled, GOOD[5], listed]
    assert hd.clean(rows, strip_boilerplate=True).dataset["text"][:] == [MENU + GOOD[6], GOOD[7]]


def test_passages_are_judged_apart_and_rows_still_add_up():
    paragraphs = [f"{text}\n\n" for text in [GOOD[0], "spam " * 130, GOOD[1], GOOD[0]]]
    result = hd.clean(rows_of(["".join(paragraphs), "ham " * 500, GOOD[2]]), passage_length=900)
    assert result.dataset.to_list() == [
        {"id": 0, "text": paragraphs[0], "passage": 0},
        {"id": 0, "text": paragraphs[2], "passage": 2},
        {"id": 2, "text": GOOD[2], "passage": 0},
    ]
    assert result.indices.tolist() == [0, 0, 2]
    assert [result.removed[1][key] for key in ("row", "passage", "match", "match_passage")] == [0, 3, 0, 0]
    report = result.report
    assert (report["rows_in"], report["rows_out"], report["rows_left_out"]) == (3, 2, {"repetitive": 1})
    assert report["passages"] == {"rows_cut": 2, "in": 8, "out": 3, "left_out": {"exact duplicate": 1, "repetitive": 4}}
    assert report["bytes_out"] == sum(map(len, result.dataset["text"]))


def test_a_chat_is_never_stripped_and_a_column_never_replaced():
    chats = [{"messages": [{"role": "user", "content": GOOD[0]}, {"role": "assistant", "content": GOOD[1]}]}]
    with pytest.raises(hd.DataprepError, match="one column of plain text"):
        hd.clean(chats, strip_boilerplate=True)
    with pytest.raises(hd.DataprepError, match="adds the column"):
        hd.clean([{"text": GOOD[0], "passage": 1}], passage_length=200)


def test_nothing_kept_still_saves(tmp_path, caplog):
    result = hd.clean(rows_of(["", "ha " * 99]), passage_length=500, strip_boilerplate=True)
    assert "Most of the data was removed" in caplog.text
    assert result.dataset.column_names == ["id", "text", "passage"]
    assert json.loads((result.save(tmp_path / "out") / "report.json").read_text())["rows_out"] == 0


def test_cuts_and_checkpoints_change_nothing(tmp_path, request):
    crawl = [row | {"text": f"{MENU}{row['text']}\n{NOTICE}"} for row in planted_crawl(GOOD[:30], GOOD[:30], each=2)]
    file = write_rows(tmp_path / "crawl.jsonl", crawl)
    file.write_text("{broken\n" + file.read_text(encoding="utf-8"), encoding="utf-8")
    options = {"like": SAMPLE, "exclude": rows_of(GOOD[:1]), "strip_boilerplate": True, "passage_length": 900}
    whole = hd.clean(file, on_error="skip", workers=1, **options)
    examples = whole.examples()
    request.getfixturevalue("small_shards")
    cut = hd.clean(file, on_error="skip", engine=hd.Engine(work_dir=tmp_path / "work"), **options)
    assert cut.dataset.to_list() == whole.dataset.to_list()
    assert cut.removed.to_list() == whole.removed.to_list()
    assert cut.examples() == examples
    assert [crawl[row - 1]["kind"] for row in cut.indices] == cut.dataset["kind"][:]


def test_a_stored_folder_opens(tmp_path):
    folder = FIXTURES / "cleaned-v1"
    rows = datasets.load_dataset(str(folder), split="train", cache_dir=str(tmp_path)).to_list()
    assert rows == [{"id": 0, "text": "A first row.", "passage": 0}]
    assert hd.dedup(folder).dataset.to_list() == rows


@pytest.mark.parametrize("name", ["persian/test", "multilingual/corpus", "mixed/targets/maths", "mixed/targets/legal"])
def test_real_text_stays(name):
    report = hd.clean(shared(f"data/{name}.jsonl.zst")).report
    lost = sum(count for reason, count in report["rows_left_out"].items() if "duplicate" not in reason)
    assert lost <= 0.005 * report["rows_in"]
