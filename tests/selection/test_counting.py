from collections import Counter
from itertools import cycle

import pytest

import hf_dataprep as hd
from hf_dataprep.io.formats.json_lines import JsonLinesBlock
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.remote.dsir_settings import Settings
from hf_dataprep.selection import features
from hf_dataprep.selection import scans as counting
from tests.reference.dsir import bucket_counts, even_sample
from tests.support.files import corpus_rows, target_rows, write_rows

ROWS = corpus_rows(600)
TEXTS = [row["text"] for row in ROWS]


def expected_counts(texts, num_buckets):
    counts = [0] * num_buckets
    for text in texts:
        for bucket, count in bucket_counts(text.split(), 2, num_buckets).items():
            counts[bucket] += count
    return counts


@pytest.fixture
def scans(monkeypatch):
    """What each scan counted."""
    found = []
    scan = counting._scan

    def recording_scan(corpus, stage):
        found.append(scan(corpus, stage))
        return found[-1]

    monkeypatch.setattr(counting, "_scan", recording_scan)
    return found


@pytest.mark.parametrize("num_buckets", [50, 5000], ids=["tabled", "listed"])
@pytest.mark.parametrize("max_words", [300, 2500, 17_999, 18_000])
@pytest.mark.parametrize("padding", [0, 3000])
def test_the_sample_does_not_depend_on_the_guess(tmp_path, small_blocks, num_buckets, max_words, padding):
    path = write_rows(tmp_path / "raw.jsonl", [row | {"html": "x" * padding} for row in ROWS])
    counted = counting.count_sample(Corpus(path), Settings(num_buckets=num_buckets), max_words, seed=4)
    sample = even_sample(TEXTS, max_words, seed=4)
    assert counted.words == sum(len(text.split()) for text in sample)
    assert counted.counts.tolist() == expected_counts(sample, num_buckets)


def test_plain_text_is_scanned_once_and_little_of_it_is_hashed(tmp_path, scans):
    counting.count_sample(Corpus(write_rows(tmp_path / "raw.jsonl", ROWS)), Settings(), 1000, seed=4)
    [levels] = scans
    assert 1000 < levels.words_from(0) < 4000


def test_a_guess_that_is_too_high_costs_one_more_scan(tmp_path, scans):
    path = write_rows(tmp_path / "raw.jsonl", [row | {"html": "x" * 1000} for row in ROWS])
    counting.count_sample(Corpus(path), Settings(), 1000, seed=4)
    first, second = scans
    assert first.words_from(0) <= 1000 < second.words_from(0)


def test_a_generator_is_sampled_in_one_scan(small_blocks):
    rows = (row | {"html": "x" * 1000} for row in ROWS)
    result = hd.fit_dsir(target_rows(), rows, max_raw_words=1000, seed=4, config=Settings(num_buckets=500))
    assert result.model.raw_counts.tolist() == expected_counts(even_sample(TEXTS, 1000, seed=4), 500)


@pytest.mark.parametrize("has_room", [True, False])
def test_select_hashes_once_while_there_is_room(tmp_path, monkeypatch, small_blocks, has_room):
    file = write_rows(tmp_path / "raw.jsonl", corpus_rows())
    expected = hd.select(file, model=hd.fit_dsir(target_rows(), file), count=5)
    if not has_room:
        monkeypatch.setattr("hf_dataprep.selection.features._MOST_REMEMBERED_BYTES", 2000)

    hashed, hash_words = [], features.hash_words
    monkeypatch.setattr(features, "hash_words", lambda *given: hashed.append(given[0]) or hash_words(*given))
    picked = hd.select(file, target_rows(), 5)
    assert picked.dataset.to_list() == expected.dataset.to_list()
    assert (sum(len(words.first_words) - 1 for words in hashed) < 300) == has_room


@pytest.mark.parametrize("has_room", [True, False])
def test_select_parses_a_block_again_only_for_a_bad_row_or_lack_of_room(tmp_path, monkeypatch, small_blocks, has_room):
    rows = corpus_rows()
    rows[7] = {"text": {"not": "text"}}
    file = write_rows(tmp_path / "raw.jsonl", rows)
    expected = hd.select(rows, target_rows(), 5, on_error="skip")
    if not has_room:
        monkeypatch.setattr("hf_dataprep.selection.features._MOST_REMEMBERED_BYTES", 0)

    parses = Counter()
    parse = JsonLinesBlock.text_column
    monkeypatch.setattr(JsonLinesBlock, "text_column", lambda *given: parses.update([given[0].digest]) or parse(*given))
    picked = hd.select(file, target_rows(), 5, on_error="skip")
    assert picked.dataset.to_list() == expected.dataset.to_list()
    assert picked.report["rows_left_out"] == expected.report["rows_left_out"]
    assert len(parses) > 3
    assert sum(count > 1 for count in parses.values()) == (1 if has_room else len(parses))


def test_one_file_as_both_target_and_corpus_is_hashed_for_each_of_its_columns(tmp_path):
    rows = [{"text": row["text"], "wanted": like["text"]} for row, like in zip(corpus_rows(), cycle(target_rows()))]
    file = write_rows(tmp_path / "raw.jsonl", rows)
    picked = hd.select(file, file, 5, target_text_columns="wanted")
    expected = hd.select(rows, [{"text": row["wanted"]} for row in rows], 5)
    assert picked.dataset["dsir_weight"] == expected.dataset["dsir_weight"]
