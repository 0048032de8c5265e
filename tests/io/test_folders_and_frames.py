import datetime

import pandas as pd
import pyarrow as pa
import pytest
from datasets import ClassLabel, Dataset, DatasetDict, Features, Value, load_dataset

import hf_dataprep as hd
from tests.io.test_saved_files import chats, texts, words
from tests.support.chats import byte_tokenizer, chat
from tests.support.files import write_rows


def rows(*names):
    return [{"text": name} for name in names]


def test_a_folder_of_splits_gives_train_as_the_hub_does(tmp_path, caplog):
    DatasetDict({name: Dataset.from_list(rows(name)) for name in ("train", "test")}).save_to_disk(tmp_path)
    assert texts(tmp_path) == ["train"] and "only the train split" in caplog.text
    assert texts(hd.Source(tmp_path, split="test")) == ["test"]
    assert texts(f"{tmp_path}/*/*.arrow") == ["test", "train"]
    with pytest.raises(hd.DataprepError, match="no files of the split 'dev'"):
        texts(hd.Source(tmp_path, split="dev"))
    write_rows(tmp_path / "more.jsonl", rows("more"))
    assert texts(tmp_path) == ["more", "test", "train"]


def test_outputs_and_links_are_not_read_twice_and_no_data_file_is_missed(tmp_path, caplog):
    (data := tmp_path / "in" / "v1").mkdir(parents=True)
    for name in (names := ["license.jsonl", "readme.jsonl", "report.json", "state.json"]):
        write_rows(data / name, rows(name))
    (data.parent / "latest").symlink_to(data)
    result = hd.tokenize(data.parent, byte_tokenizer())
    for folder in ("in/tokens", "both/one", "both/two"):
        result.save(tmp_path / folder)
    assert texts(data.parent) == names and "not reading tokens/" in caplog.text
    assert texts(tmp_path / "both") == names * 2


def test_features_of_every_input_are_kept_or_their_conflict_is_named():
    def labelled(column, names):
        return Dataset.from_dict(
            {"text": ["a"], column: [0]}, Features({"text": Value("string"), column: ClassLabel(names=names)})
        )

    both = hd.tokenize([labelled("x", ["no", "yes"]), labelled("y", ["fa", "en"])], byte_tokenizer()).dataset
    assert (both.features["x"].names, both.features["y"].names) == (["no", "yes"], ["fa", "en"])
    with pytest.raises(hd.DataprepError, match="'x' different class names"):
        hd.tokenize([labelled("x", ["no", "yes"]), labelled("x", ["yes", "no"])], byte_tokenizer())


def test_near_types_merge_and_the_folder_opens(tmp_path):
    day = datetime.datetime(2024, 1, 2, 3, 4, 5)
    first = {"day": pa.array([day], pa.timestamp("ms")), "n": pa.array([1], pa.uint8())}
    first |= {
        "kind": pa.array(["x"]).dictionary_encode(),
        "map": pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())),
    }
    tables = [pa.table({"text": ["a"]} | columns) for columns in (first, {"day": [day], "n": [-1], "kind": ["y"]})]
    found = load_dataset(str(hd.tokenize(tables, byte_tokenizer()).save(tmp_path / "out")), split="train")
    assert found.select_columns(list(first))[:] == {
        "day": [day] * 2,
        "n": [1, -1],
        "kind": ["x", "y"],
        "map": [[{"key": "k", "value": 1}], None],
    }
    assert found.features["n"] == Value("int64") and found.features["kind"] == Value("string")
    with pytest.raises(hd.DataprepError, match="column 'month'"):
        texts(pd.DataFrame({"text": ["a"], "month": pd.period_range("2024-01", periods=1, freq="M")}))


def test_pandas_and_numpy_forms():
    dataset, tokenizer = Dataset.from_list([chat("a", "b"), chat("c", "de")]), byte_tokenizer()
    expected = dataset.map(hd.ChatEncoder(tokenizer), batched=True)[:]
    for name in ("numpy", "pandas"):
        assert dataset.with_format(name).map(hd.ChatEncoder(tokenizer), batched=True).with_format(None)[:] == expected
    assert chats(dataset.to_pandas().to_dict("records")) == chats(dataset)
    assert hd.tokenize(pd.DataFrame({"text": ["a", "b"], "id": [1, "x"]}), tokenizer).dataset["id"][:] == [1, "x"]
    with pytest.raises(hd.DataprepError, match="to_frame"):
        texts(pd.Series(["a"]))


def test_word_lists_as_frames(tmp_path):
    (frame := pd.DataFrame({"Count": [3], "Word": ["kiwi"]})).to_parquet(tmp_path / "a.parquet")
    for source in (frame, tmp_path / "a.parquet", Dataset.from_pandas(frame), pd.Series(["kiwi"] * 3).value_counts()):
        assert words(source) == [("kiwi", 3)]
    with pytest.raises(hd.DataprepError, match="no column 'word'"):
        words(pd.DataFrame({"text": ["kiwi"]}))
