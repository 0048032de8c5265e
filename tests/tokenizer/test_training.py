import random
import sys
from collections import Counter

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

import hf_dataprep as hd
from hf_dataprep.remote.spec import merges_of, unspell
from hf_dataprep.tokenizer.options import parse_limit
from hf_dataprep.tokenizer.patterns import PATTERNS
from tests.reference import bpe as reference
from tests.support.files import folder_bytes, golden, shared, write_rows
from tests.support.processes import assert_clean_error, cli, python
from tests.support.tokenizers import ROWS, SAMPLE


@pytest.mark.parametrize("case", golden("bpe.json"), ids=lambda case: str(case["vocab_size"]))
def test_golden_merges(case):
    data = shared(case["file"]) if "file" in case else [{"text": case["text"]}]
    options = {name: case[name] for name in ("vocab_size", "special_tokens", "cap_divisor", "max_batch_size")}
    spec = hd.train_tokenizer(data, pattern="gpt4", **options).spec
    assert [[spec["model"]["vocab"][token] for token in merge] for merge in merges_of(spec)] == case["merges"]


@settings(max_examples=300)
@given(
    st.dictionaries(st.text("aabcé", min_size=1, max_size=14), st.integers(1, 4) | st.just(2**40), min_size=1),
    st.integers(260, 320),
    st.fixed_dictionaries(
        {},
        optional={
            "cap_divisor": st.integers(1, 4),
            "max_batch_size": st.integers(0, 3),
            "stop_list_size": st.integers(0, 4),
            "freq_cutoff": st.integers(1, 3),
            "max_token_length": st.integers(2, 6),
        },
    ),
)
def test_trainer_agrees_with_its_plain_twin(counts, size, options):
    spec = hd.train_tokenizer(counts, size, special_tokens=[], **options).spec
    tokens, merges = reference.train(counts, size, **options)
    assert list(map(unspell, spec["model"]["vocab"])) == tokens
    assert [tuple(map(unspell, merge)) for merge in merges_of(spec)] == merges


def test_counts_follow_first_appearance_and_can_be_trained_on_again(tmp_path, small_blocks):
    texts = [*SAMPLE, 'NA null "quoted", \r\r\n=1+1 \0']
    first = hd.train_tokenizer([{"text": text} for text in texts], 500, pattern="qwen", workers=3)
    counts = Counter(chunk for text in texts for chunk in regex.findall(PATTERNS["qwen"], text))
    table = first.save_counts(tmp_path / "counts.csv")
    assert table.read_text().startswith("text_chunk_v2,count\n")
    assert hd.train_tokenizer(table, 500).spec == hd.train_tokenizer(counts, 500, pattern="qwen").spec == first.spec
    with pytest.raises(hd.DataprepError, match="its own pattern"):
        hd.train_tokenizer(table, 500, pattern="gpt4")
    table.write_text("text_chunk,count\nab,2\ncd,many\n")
    with pytest.raises(hd.DataprepError, match="line 3: bad count"):
        hd.train_tokenizer(table, 500)


def test_a_count_tables_pattern_is_no_chunk_and_is_never_guessed(tmp_path):
    first = hd.train_tokenizer(ROWS, 300, pattern="qwen")
    table = first.save_counts(tmp_path / "counts.csv")
    header, *chunks, pattern = table.read_bytes().splitlines(keepends=True)
    table.write_bytes(b"".join([header, pattern, *chunks]))  # as sorting it by count would leave it
    again = hd.train_tokenizer(table, 300)
    assert again.spec == first.spec
    assert again.report["rows_out"] == first.report["chunks"]["distinct"]
    table.write_bytes(b"".join([header, *chunks]))
    with pytest.raises(hd.DataprepError, match="lacks its last row"):
        hd.train_tokenizer(table, 300)
    assert hd.train_tokenizer(table, 300, pattern="qwen").spec == first.spec


def test_special_tokens_take_the_last_ids_and_are_never_learned():
    vocabulary = hd.train_tokenizer(
        ROWS * 2 + [{"text": "<|end|>"}] * 99, 300, pattern=r"\S+|\s+"
    ).tokenizer.get_vocab()
    assert sorted(vocabulary.values()) == list(range(300))
    assert [vocabulary[token] for token in ("<|end|>", "<|user|>", "<|assistant|>", "<|system|>")] == [
        296,
        297,
        298,
        299,
    ]


def test_running_out_of_pairs_says_how_far_it_got(caplog):
    trained = hd.train_tokenizer([{"text": "aaaa"}], 1000)
    assert trained.report["vocab_size"] == len(trained.tokenizer) == 262
    assert "262 entries" in caplog.text


def test_a_memory_limit_prunes_rare_chunks_and_says_so(small_blocks):
    generator = random.Random(0)
    rows = ({"text": "".join(generator.choices("abcdefgh", k=12)) + " common"} for _ in range(3000))
    trained = hd.train_tokenizer(rows, 300, memory_limit="1MB")
    chunks, pruned = trained.report["chunks"], trained.report["pruned"]
    assert chunks["distinct"] < 500
    assert chunks["total"] + pruned["occurrences"] == 6000
    assert trained.tokenizer.tokenize(" common") == ["Ġcommon"]


def test_sizes_as_people_write_them():
    spellings = {"4GB": 4 * 10**9, " 1.5 GiB": 3 << 29, "512m": 512 * 10**6, "2Gi": 2 << 30, 4e9: 4 * 10**9}
    assert {text: parse_limit(text) for text in spellings} == spellings
    for text in ("999kB", "4,000MB", "-1GB", "4 parsecs", ""):
        with pytest.raises(hd.DataprepError, match="memory_limit"):
            parse_limit(text)


@pytest.mark.parametrize("options", [{}, {"held_out": 0.3}, {"held_out": ROWS[:3]}, {"memory_limit": "1MB"}])
def test_text_and_a_count_table_train_alike_with_checkpoints(tmp_path, small_blocks, options):
    write_rows(tmp_path / "a.jsonl", ROWS)
    small = hd.train_tokenizer(ROWS[:9], 270)
    files = [small.save_counts(tmp_path / "counts.csv"), tmp_path / "a.jsonl"]
    direct = hd.train_tokenizer(files, 330, compare=small, **options)
    stored = hd.train_tokenizer(files, 330, compare=small, engine=hd.Engine(work_dir=tmp_path / "work"), **options)
    assert list((tmp_path / "work").rglob("*.checkpoint"))
    assert (stored.spec, stored.report) == (direct.spec, direct.report)
    assert len(direct.report["compression"]["tokenizers"]) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak memory from /proc")
def test_two_million_distinct_words_stay_under_the_limit(tmp_path):
    code = """
import re, numpy as np, hf_dataprep as hd
def memory(field): return int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
def rows(generator=np.random.default_rng(0)):
    for _ in range(20_000):
        letters = generator.integers(97, 123, (100, 13), np.uint8)
        letters[:, 0] = 32
        yield {"text": letters.tobytes().decode()}
hd.train_tokenizer([{"text": "warm up"}], 262, memory_limit="1MB")
open("/proc/self/clear_refs", "w").write("5")
before = memory("VmRSS")
report = hd.train_tokenizer(rows(), memory_limit="200MB", workers=2).report
print(json.dumps([memory("VmHWM") - before, report["pruned"]["chunks"] + report["chunks"]["distinct"]]))
"""
    added, chunks = python(code, tmp_path)
    assert added < 200e6
    assert chunks == 2_000_000


def test_one_five_megabyte_chunk():
    text = "".join(random.Random(0).choices("ACGT", k=5_000_000))
    tokenizer = hd.train_tokenizer([{"text": text}], 2000).tokenizer
    ids = tokenizer.encode(text[:100_000])
    assert len(ids) < 25_000
    assert tokenizer.decode(ids) == text[:100_000]


def test_figures_are_on_held_out_text_beside_other_tokenizers(tmp_path):
    small, test = hd.train_tokenizer(ROWS, 262).tokenizer, ["the court  shall", "می‌خواهم"]
    trained = hd.train_tokenizer(ROWS, 400, held_out=[{"text": text} for text in test], compare={"<small>": small})
    figures = trained.report["compression"]
    for entry, tokenizer in zip(figures["tokenizers"], (trained.tokenizer, small), strict=True):
        tokens = sum(map(len, tokenizer(test)["input_ids"]))
        assert (entry["tokens_per_word"], entry["bytes_per_token"]) == (
            tokens / 4,
            len("".join(test).encode()) / tokens,
        )
    card = (trained.save(tmp_path / "out") / "README.md").read_text()
    assert "held-out text" in card and "&#60;small&#62;" in card
    report = hd.train_tokenizer(ROWS, 400, held_out=0.3).report
    assert 5 < report["rows_left_out"]["held out"] == len(ROWS) - report["rows_out"] < 30
    assert hd.train_tokenizer(ROWS, 400).report["compression"]["text"] == "training text"


def test_files_are_identical_whatever_the_workers_and_hash_seed(tmp_path):
    write_rows(tmp_path / "a.jsonl", [{"text": "ab cd ef gh"}] * 10)
    for n in "12":
        words = [
            "train-tokenizer",
            "a.jsonl",
            "--vocab-size",
            266,
            "--out",
            n,
            "--workers",
            n,
            "--save-counts",
            f"{n}.csv",
        ]
        assert cli(*words, cwd=tmp_path, environment={"PYTHONHASHSEED": n}).returncode == 0
    assert folder_bytes(tmp_path / "1") == folder_bytes(tmp_path / "2")
    assert_clean_error(cli("train-tokenizer", "1.csv", "--vocab-size", 100, "--out", "3", cwd=tmp_path), "--vocab-size")


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([{"text": ""}], {}, "no text"),
        ({"ab": -1}, {}, "bad count"),
        ({"abc": 2**62, "abd": 2**62}, {}, "64 bits"),
        (ROWS, {"special_tokens": "<s>"}, "special_tokens"),
        (ROWS, {"cap_divisor": 0}, "cap_divisor"),
        (ROWS, {"memory_limit": "lots"}, "memory_limit"),
        (ROWS, {"held_out": 2}, "held_out"),
    ],
)
def test_bad_input(data, options, message):
    with pytest.raises(hd.DataprepError, match=message):
        hd.train_tokenizer(data, 300, **options)
