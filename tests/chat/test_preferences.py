"""A `label` is a preference only where that is certain. Classes are kept, and with just 0 and 1 the user is asked."""

import pytest
from datasets import Dataset, load_dataset

import hf_dataprep as hd
from hf_dataprep.io.formats import blocks
from tests.support.chats import byte_tokenizer
from tests.support.files import write_rows

QUESTION = 'label_column="label".*label_column=""'


@pytest.fixture(scope="module")
def tokenizer():
    return byte_tokenizer()


def rows_with(labels, column="label"):
    return [{"prompt": f"Question {number}?", "completion": "Yes.", column: one} for number, one in enumerate(labels)]


def kept(packs):
    return sorted(row for pack in packs for row in pack["source_rows"])


@pytest.mark.parametrize(
    ("column", "labels", "expected"),
    [
        ("label", [0, 1, 2, 0], [0, 1, 2, 3]),
        ("Label", ["0", "1", "2"], [0, 1, 2]),
        ("label", [0.0, 0.5, None], [0, 1, 2]),
        ("label", ["bad", "neutral", "good"], [0, 1, 2]),
        ("label", [1, 1], [0, 1]),
        ("label", [True, False, None], [0, 2]),
        ("label", ["False", "TRUE"], [1]),
        ("kto_tag", [0, 1], [1]),
        ("kto_tag", [True, False], [0]),
    ],
)
def test_classes_are_kept_and_bad_answers_are_not(tokenizer, column, labels, expected):
    assert kept(hd.pack(rows_with(labels, column), tokenizer).dataset) == expected


@pytest.mark.parametrize("labels", [[1, 0], ["1", "0"], [1.0, 0.0], ["good", "bad"], [None, 0], [True, 0]], ids=str)
def test_with_two_values_the_user_is_asked_and_either_answer_works(tokenizer, tmp_path, labels):
    file = write_rows(tmp_path / "answers.jsonl", rows_with(labels))
    for on_error in ("raise", "skip"):
        with pytest.raises(hd.DataprepError, match=f"answers.jsonl: .*{QUESTION}"):
            hd.pack(file, tokenizer, on_error=on_error)
    assert kept(hd.pack(file, tokenizer, label_column="label").dataset) == [0]
    assert kept(hd.pack(file, tokenizer, label_column="").dataset) == [0, 1]


@pytest.mark.parametrize("block_bytes", [200, 10**6])
def test_the_whole_column_decides_wherever_batches_end(tokenizer, tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", block_bytes)
    hd.register()

    def stream(file):
        settings = {"tokenizer": tokenizer, "max_length": 32, "window": 2, "streaming": True, "split": "train"}
        return iter(load_dataset("hf_dataprep.mistral_pack", data_files=str(file), **settings))

    for number, labels in enumerate([[0, 1] * 20 + [2], [2] + [0, 1] * 20]):
        file = write_rows(tmp_path / f"classes{number}.jsonl", rows_with(labels))
        assert kept(hd.pack(file, tokenizer).dataset) == kept(stream(file)) == list(range(41))

    file = write_rows(tmp_path / "either.jsonl", rows_with([0, 1] * 20))
    with pytest.raises(hd.DataprepError, match=QUESTION):
        hd.pack(file, tokenizer)
    with pytest.raises(hd.DataprepError, match=QUESTION):
        next(stream(file))  # before any pack could be trained on


def test_one_files_classes_do_not_vouch_for_another_file(tokenizer, tmp_path):
    classes = write_rows(tmp_path / "classes.jsonl", rows_with([0, 1, 2]))
    either = write_rows(tmp_path / "either.jsonl", rows_with([0, 1]))
    with pytest.raises(hd.DataprepError, match="either.jsonl: "):
        hd.pack([classes, either], tokenizer)


@pytest.mark.parametrize("batch_size", [1, 3])
@pytest.mark.parametrize("function", ["ChatEncoder", "ChatPacker"])
def test_map_asks_whatever_the_size_of_its_batches(tokenizer, function, batch_size):
    rows = Dataset.from_list(rows_with([2, 0, 1]))
    settings = {"batched": True, "batch_size": batch_size, "remove_columns": rows.column_names}
    with pytest.raises(hd.DataprepError, match=QUESTION):
        rows.map(getattr(hd, function)(tokenizer), **settings)
    mapped = rows.map(getattr(hd, function)(tokenizer, label_column=""), **settings)
    assert sum(ids.count(tokenizer.eos_token_id) for ids in mapped["input_ids"]) == 3


def test_plain_completions_follow_the_same_rule_and_documents_have_no_preference(tokenizer):
    assert kept(hd.pack(rows_with([True, False]), tokenizer, kind="completions").dataset) == [0]
    with pytest.raises(hd.DataprepError, match=QUESTION):
        hd.pack(rows_with([1, 0]), tokenizer, kind="completions")
    reviews = [{"text": "Dull.", "label": 0}, {"text": "Fine.", "label": 1}]
    assert kept(hd.pack(reviews, tokenizer).dataset) == [0, 1]
