import datetime

import pandas as pd
import pyarrow as pa
import pytest
from datasets import ClassLabel, Dataset, DatasetDict, Features, Value, load_dataset

import hf_dataprep as hd
from tests.io.test_saved_files import chats, words
from tests.support.chats import byte_tokenizer, chat
from tests.support.files import write_rows
from tests.support.reading import read


def rows(*names):
    return [{"text": name} for name in names]


def texts(source):
    return read(source).texts


def test_a_folder_of_splits_gives_train_as_the_hub_does(tmp_path, caplog):
    DatasetDict({name: Dataset.from_list(rows(name)) for name in ("train", "test")}).save_to_disk(tmp_path)
    assert texts(tmp_path) == ["train"] and "not reading test/data-00000-of-00001.arrow" in caplog.text
    assert texts(hd.Source(tmp_path, split="test")) == ["test"]
    assert texts(hd.Source(f"{tmp_path}/*/*.arrow", split="*")) == ["test", "train"]
    with pytest.raises(hd.DataprepError, match="no files of the split 'dev'"):
        texts(hd.Source(tmp_path, split="dev"))
    write_rows(tmp_path / "more.jsonl", rows("more"))
    assert texts(tmp_path) == ["more", "train"]


def test_outputs_and_links_are_not_read_twice_and_no_data_file_is_missed(tmp_path, caplog):
    (data := tmp_path / "in" / "v1").mkdir(parents=True)
    for name in (names := ["license.jsonl", "readme.jsonl", "report.json", "state.json"]):
        write_rows(data / name, rows(name))
    (data.parent / "latest").symlink_to(data)
    result = hd.tokenize(data.parent, byte_tokenizer())
    for folder in ("in/tokens", "both/one", "both/two"):
        result.save(tmp_path / folder)
    assert texts(data.parent) == names and "not reading tokens/" in caplog.text
    (tmp_path / "both" / "notes.md").write_text("Two runs.")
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


def test_a_saved_dataset_is_what_its_state_lists(tmp_path, caplog):
    Dataset.from_list(rows("a", "b", "c")).save_to_disk(tmp_path, num_shards=3)
    Dataset.from_list(rows("new")).save_to_disk(tmp_path)
    assert texts(tmp_path) == ["new"] and "3 files that state.json does not list" in caplog.text
    (tmp_path / "data-00000-of-00001.arrow").unlink()
    with pytest.raises(hd.DataprepError, match="lacks data-00000-of-00001.arrow.*glob"):
        texts(tmp_path)
    assert texts(f"{tmp_path}/*.arrow") == ["a", "b", "c"]


def test_a_saved_dataset_dict_gives_train_whatever_its_other_splits(tmp_path):
    splits = ("train", "test", "unsupervised", "train_extra")
    DatasetDict({name: Dataset.from_list(rows(name)) for name in splits}).save_to_disk(tmp_path)
    assert texts(tmp_path) == texts(hd.Source(tmp_path, split="train")) == ["train"]
    assert texts(hd.Source(tmp_path, split="unsupervised")) == ["unsupervised"]


def test_markdown_files_are_documents_unless_they_are_beside_other_data(tmp_path, caplog):
    (tmp_path / "deep").mkdir()
    for name in ("a.md", "deep/b.MARKDOWN", "README.md"):
        (tmp_path / name).write_text(f"# {name}\n\nBody\n")
    assert texts(tmp_path) == texts(f"{tmp_path}/**") == ["# a.md\n\nBody\n", "# deep/b.MARKDOWN\n\nBody\n"]
    assert "such as README.md" in caplog.text
    write_rows(tmp_path / "rows.jsonl", rows("row"))
    assert texts(tmp_path) == ["row"]
    assert "2 files of another kind than the data beside them, such as a.md" in caplog.text


@pytest.mark.parametrize("name", ["__b.jsonl", "license.txt", "_temporary/0/part-0.jsonl", "notes.xyz"])
def test_a_file_that_is_passed_over_is_named_and_can_be_read_by_its_name(tmp_path, caplog, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    write_rows(tmp_path / name, rows("other"))
    write_rows(tmp_path / "a.jsonl", rows("a"))
    assert texts(tmp_path) == ["a"] and f"such as {name}." in caplog.text
    assert texts(hd.Source(tmp_path / name, format="jsonl")) == ["other"]


def test_clutter_that_is_never_data_is_passed_over_quietly(tmp_path, caplog):
    for name in ("a.jsonl", "README.md", "LICENSE", "_SUCCESS", "~$a.xlsx", ".git/b.jsonl", "__MACOSX/a.jsonl"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        write_rows(tmp_path / name, rows(name))
    assert texts(tmp_path) == ["a.jsonl"] and not caplog.text


def test_a_glob_or_a_folder_gives_each_file_once(tmp_path, caplog):
    (tmp_path / "v1" / "_temporary").mkdir(parents=True)
    write_rows(tmp_path / "v1" / "a.jsonl", rows("a"))
    write_rows(tmp_path / "v1" / "_temporary" / "a.jsonl", rows("attempt"))
    (tmp_path / "latest").symlink_to(tmp_path / "v1")
    for pattern in ("*/*.jsonl", "**/*.jsonl", "*", ""):
        caplog.clear()
        assert texts(f"{tmp_path}/{pattern}") == ["a"], pattern
        assert "already read under another name" in caplog.text
    assert texts(f"{tmp_path}/v1/_temporary/*") == ["attempt"]
    (tmp_path / "v1" / "circle").symlink_to(tmp_path)
    assert texts(tmp_path) == ["a"]
    (tmp_path / "broken.jsonl").symlink_to(tmp_path / "absent")
    with pytest.raises(hd.DataprepError, match="broken.jsonl cannot be read"):
        texts(tmp_path)


def test_an_output_may_not_replace_the_folder_that_was_named(tmp_path):
    write_rows(tmp_path / "a.jsonl", rows("a"))
    assert [location.local_path for location in read(tmp_path).corpus.locations] == [tmp_path / "a.jsonl", tmp_path]
