"""What `clean` calls junk: loops with no option, and the junk score with `drop_worst` and `like`."""

import itertools
import json
import random
from collections import Counter

import pytest

import hf_dataprep as hd
from hf_dataprep.cleaning.junk import DOUBTFUL, junk_scores
from tests.support.crawls import doorway_page, keyword_list, prose, shuffled
from tests.support.files import shared, write_rows

GOOD = prose(90, seed=1)
SAMPLE = [{"text": text} for text in prose(120)]
BITS = list(itertools.product([0, 1], repeat=6))
DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split()
MEALS = (
    "Breakfast: oats with milk and an apple.\nLunch: rice, beans and a green salad.\nDinner: soup with brown bread.\n"
)
VERSE = (
    "{0} green jars on the shelf, {0} green jars.\nTake one down and pass it along, and there are fewer green jars.\n"
)
REGULAR = {
    "truth table": "\n".join(" | ".join("FT"[bit] for bit in (*row, all(row))) for row in BITS),
    "table of words": "\n".join(" ".join(str(bool(bit)) for bit in row) for row in BITS),
    "grid": "grid = [\n" + "    [0, 0, 0, 0, 0, 0, 0, 0],\n" * 20 + "]",
    "bare grid": "An empty board:\n" + "0 1 0 1 0 1\n" * 30,
    "list": str([False] * 80),
    "matrix": r"\begin{pmatrix}"
    + r" \\ ".join(" & ".join("01"[i == j] for j in range(12)) for i in range(12))
    + r"\end{pmatrix}",
    "records": json.dumps([{"id": n, "status": "active", "role": "user", "verified": True} for n in range(50)]),
    "equal records": json.dumps([{"status": "active", "role": "user"}] * 50),
    "song": "\n".join(VERSE.format(number) for number in range(99, 0, -1)),
    "meal plan": "\n".join(f"{day}\n{MEALS}" for day in DAYS),
    "tests": "".join(
        f"def test_{n}():\n    result = run(make_input())\n    assert result.is_ok\n\n" for n in range(40)
    ),
    "laughter": "Ha ha ha ha ha ha!",
}
CODE = [
    "".join(f"import module{number}\n" for number in range(50)),
    f"{GOOD[0][:150]}\n```\n{'alpha beta gamma 1 2 3 | ' * 3}\n{' '.join(map(str, range(90)))}\n```",
    "".join(f"int total{n} = add(first{n}, second);\n" for n in range(30)),
    REGULAR["records"],
    REGULAR["tests"],
]


def rows_of(texts):
    return [{"text": text} for text in texts]


def reasons(result):
    return {row["row"]: row["reason"] for row in result.removed}


def junk(count):
    rng = random.Random(0)
    return [rng.choice([keyword_list, doorway_page])(GOOD, rng) for _ in range(count)]


def test_what_is_regular_is_not_repetitive():
    removed = reasons(hd.clean(rows_of(REGULAR.values())))
    assert {list(REGULAR)[row]: reason for row, reason in removed.items()} == {}


def test_a_loop_is_repetitive_whatever_goes_round():
    loops = [
        "0 " * 200,
        "Sorry, sorry! " * 50,
        "spam\n" * 40,
        f"{GOOD[0]}\n" * 5,
        GOOD[1][:99] + " I do not know." * 40,
    ]
    assert reasons(hd.clean(rows_of(loops))) == dict.fromkeys(range(len(loops)), "repetitive")


def test_a_sample_does_not_judge_code_as_prose(tmp_path):
    assert reasons(hd.clean(rows_of(CODE), like=SAMPLE)) == {}
    rows = rows_of([shuffled(GOOD, random.Random(0)), "x = '\ufffd\ufffd\ufffd'"])
    for told in {"kind": "code"}, {"path": "a/b.py"}:
        file = write_rows(tmp_path / "rows.jsonl", [rows[0], *(row | told for row in rows)])
        assert reasons(hd.clean(file, like=SAMPLE)) == {0: "words out of order", 2: "garbled"}


def test_a_song_is_formulaic_only_beside_a_sample_of_other_text():
    songs = [f"{text[:60]}\n" + REGULAR["song"] for text in prose(100)]
    pages = rows_of([REGULAR["song"], GOOD[0]])
    assert reasons(hd.clean(pages, like=SAMPLE, languages="en")).get(0) == "formulaic"
    assert 0 not in reasons(hd.clean(pages, like=rows_of(songs)))


def test_a_sample_of_code_sets_no_limits_for_prose(caplog):
    result = hd.clean(rows_of(GOOD), like=rows_of(f"{CODE[2]}// {number}" for number in range(100)))
    assert len(result.dataset) == len(GOOD)
    assert "nearly all code" in caplog.text


def test_drop_worst_removes_that_share_of_the_prose_however_it_is_read(tmp_path, request):
    bad = junk(14)
    chat = {"messages": [{"role": "user", "content": "List some words."}, {"role": "assistant", "content": bad.pop()}]}
    file = write_rows(tmp_path / "rows.jsonl", [*rows_of(bad[:10] + GOOD + CODE), {"text": bad.pop(), "kind": "code"}])
    whole = hd.clean(file, drop_worst=0.1, workers=1)
    assert reasons(whole) == dict.fromkeys(range(10), "junk score")
    assert reasons(hd.clean([chat, *rows_of(GOOD[:10])], drop_worst=0.9)).keys() < set(range(1, 11))
    request.getfixturevalue("small_shards")
    assert hd.clean(file, drop_worst=0.1).removed.to_list() == whole.removed.to_list()


def test_a_minority_language_is_not_singled_out():
    """Thai has no full stops, and these rows are far more alike than the English ones."""
    rng = random.Random(0)
    words = "วันนี้ อากาศ ดีมาก พวกเรา จึงเดิน ไปที่ ตลาด และซื้อ ผลไม้ กลับบ้าน".split()
    thai = ["".join(rng.choices(words, k=rng.choice([20, 20, 200]))) for _ in range(20)]
    removed = reasons(hd.clean(rows_of(thai + GOOD[:80]), drop_worst=0.1))
    assert Counter(removed.values())["junk score"] == 10
    assert sum(row < 20 for row, reason in removed.items() if reason == "junk score") <= 4


def test_with_no_option_doubtful_rows_stay_and_are_counted(tmp_path, monkeypatch, request):
    file = write_rows(tmp_path / "rows.jsonl", rows_of(junk(10) + GOOD))
    result = hd.clean(file)
    assert len(result.dataset) == 100
    [doubtful] = (junk_scores(result.dataset["text"][:]) > DOUBTFUL).nonzero()
    assert len(doubtful) > 5 and max(doubtful) < 10
    share = len(doubtful) / 100
    assert f"{len(doubtful)} kept rows look doubtful. To remove the worst, add --drop-worst {share}" in str(result)
    assert list(reasons(hd.clean(file, drop_worst=share))) == doubtful.tolist()
    assert "doubtful" not in str(hd.clean(rows_of(GOOD)))

    monkeypatch.setattr("hf_dataprep.cleaning.junk._SAMPLE_BYTES", file.stat().st_size // 2)
    sampled = hd.clean(file)
    assert 35 < sampled.report["doubtful"]["sample"] < 65
    assert "by a sample of" in str(sampled)
    request.getfixturevalue("small_shards")
    assert hd.clean(file).report["doubtful"] == sampled.report["doubtful"]


@pytest.mark.parametrize("share", [0, 1, 10])
def test_a_share_must_lie_between_0_and_1(share):
    with pytest.raises(hd.DataprepError, match="drop_worst"):
        hd.clean(rows_of(GOOD), drop_worst=share)


def test_the_worst_tenth_of_a_real_crawl_holds_much_of_its_junk():
    result = hd.clean(shared("data/web/quality.jsonl.zst"), drop_worst=0.1)
    assert 300 <= result.report["rows_left_out"]["junk score"] <= 314
    assert result.dataset["label"][:].count("unnatural") < 0.65 * 367
