"""A job's result is a valid argument wherever its content is."""

import hf_dataprep as hd
from tests.support.tokenizers import ROWS, SAMPLE


def ids_of(result):
    return list(result.dataset["input_ids"])


def test_a_trained_or_extended_tokenizer_is_a_tokenizer_argument():
    trained = hd.train_tokenizer(ROWS, 300)
    extended = hd.extend_vocab(trained, words={" court": 10, " shall": 5})
    assert extended.tokenizer.tokenize(" court") == ["Ġcourt"]
    for result in (trained, extended):
        expected = result.tokenizer(SAMPLE)["input_ids"]
        assert ids_of(hd.tokenize(ROWS, result)) == expected
        assert hd.TextEncoder(result).encode(SAMPLE).to_pylist() == expected

    figures = hd.train_tokenizer(ROWS, 300, compare=trained).report["compression"]["tokenizers"]
    assert figures[0]["tokens"] == figures[1]["tokens"]


def test_selected_rows_are_a_source():
    picked = hd.select(ROWS, ROWS[:5], count=7)
    texts = list(picked.dataset["text"])
    trained = hd.train_tokenizer(picked, 300)
    assert trained.spec == hd.train_tokenizer([{"text": text} for text in texts], 300).spec
    assert ids_of(hd.tokenize(picked, trained)) == trained.tokenizer(texts)["input_ids"]
