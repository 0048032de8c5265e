import hashlib
import random
import re

import datasets
import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hf_dataprep as hd
from hf_dataprep.registration import _register_builders
from tests.reference.meaning import plain_dataset
from tests.support.files import folder_bytes, golden
from tests.support.processes import assert_clean_error, cli, python

GOLDEN = golden("meaning.json")
SMALL = GOLDEN["small"]["options"]
FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in SMALL.items()]


@pytest.fixture
def load(tmp_path):
    _register_builders()
    return lambda **options: datasets.load_dataset("hf_dataprep.meaning", cache_dir=str(tmp_path), **SMALL | options)


def sequences(dataset):
    return {tuple(ids) for ids in dataset["input_ids"]}


def test_golden_datasets():
    assert hd.generate_meaning(**SMALL).dataset["input_ids"][:] == GOLDEN["small"]["input_ids"]
    result = hd.generate_meaning()
    ids = result.dataset.data["input_ids"]
    for name, values in ("lengths", pc.list_value_length(ids)), ("tokens", pc.list_flatten(ids)):
        digest = hashlib.sha256(values.to_numpy().astype("<i4")).hexdigest()
        assert digest == GOLDEN["default"][f"sha256_of_{name}_int32_le"]
    assert result.report["rows_out"] == GOLDEN["default"]["rows"]
    assert result.report["rows_left_out"] == {"shorter than min_seq_len": 32768 - GOLDEN["default"]["rows"]}
    assert result.validation is None


@settings(max_examples=20)
@given(st.integers(0, 99), st.integers(100, 600), st.integers(20, 2500), st.integers(0, 99), st.integers(0, 2))
def test_rows_equal_the_twins(start, end, size, seed, min_seq_len):
    options = {"vocab_size": 8, "max_subitem": 5, "min_seq_len": min_seq_len}
    expected, _ = plain_dataset(start, end, size, seed, **options)
    assert hd.generate_meaning(start, end, size, seed, **options).dataset.to_list() == expected


def test_ground_truth_columns():
    result = hd.generate_meaning(0, 100, 200, vocab_size=8, min_seq_len=0, ground_truth=True)
    rows = result.dataset.to_list()
    assert any(row["depth"] == [] for row in rows) and any(row["depth"] == [0] for row in rows)
    for row in rows:
        assert row.items() >= result.map.ground_truth(row["meaning"]).items()


def test_a_plain_cut_reports_its_leak():
    result = hd.generate_meaning(validation_share=0.05, disjoint=False)
    assert (len(result.validation), result.report["validation_rows_in_train"]) == (1621, 61)
    assert "61 validation rows" in str(result)


def test_splits_share_no_sequence_even_between_different_meanings():
    options = {"start": 8, "end": 300, "size": 3000, "vocab_size": 4, "max_subitem": 3}
    whole = hd.generate_meaning(**options).dataset
    result = hd.generate_meaning(**options, validation_share=0.3)
    assert len(sequences(whole)) < len(set(whole["meaning"]))
    assert not sequences(result.dataset) & sequences(result.validation)
    assert sorted([*result.dataset["meaning"], *result.validation["meaning"]]) == sorted(whole["meaning"])
    assert len(result.validation) / len(whole) == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_subitem": 1}, "`max_subitem` must be"),
        ({"start": 2000}, r"`start` \(2,000\) must be below `end`"),
        ({"start": -1}, "`start` must be"),
        ({"start": 0, "end": 63}, r"`end` \(63\) is under `vocab_size`"),
        ({"end": 10**13}, "`end=10000000000000` .* memory"),
        ({"size": 10**14}, "size=.* memory"),
        ({"size": 0}, "`size` must be"),
        ({"seed": None}, "`seed` must be"),
        ({"min_seq_len": 9999}, "`min_seq_len=9999` leaves no rows"),
        ({"ground_truth": "no"}, "`ground_truth` must be"),
        ({"validation_share": 1}, "`validation_share=1` leaves"),
        ({"validation_share": float("nan")}, "`validation_share` must be"),
        ({"start": 1999, "validation_share": 0.2}, "`validation_share=0.2` leaves none"),
    ],
)
def test_impossible_options(load, options, message):
    for entry in hd.generate_meaning, load:
        with pytest.raises(hd.DataprepError, match=message):
            entry(**SMALL | options)


def test_load_dataset(load, tmp_path_factory, monkeypatch):
    empty = tmp_path_factory.mktemp("empty")
    monkeypatch.chdir(empty)
    states = random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]
    expected = hd.generate_meaning(**SMALL).dataset.to_list()
    loaded = load()
    assert list(loaded) == ["train"] and loaded["train"].to_list() == expected
    assert load(split="train[5:9]").to_list() == expected[5:9]
    assert list(load(streaming=True)["train"]) == expected
    assert load(seed=1)["train"].to_list() != expected
    assert states == (random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2])
    assert not list(empty.iterdir())
    with pytest.raises(hd.DataprepError, match="no option sise"):
        load(sise=3)
    monkeypatch.setattr("hf_dataprep.meaning.builder.draw_sample", None)  # so only the cache can answer
    assert load(size=np.int64(SMALL["size"]), disjoint=True)["train"].to_list() == expected


def test_workers_change_nothing(load, tmp_path):
    options = SMALL | {"size": 2500, "validation_share": 0.1, "ground_truth": True}
    one, three = (hd.generate_meaning(**options, workers=workers) for workers in (1, 3))
    assert folder_bytes(one.save(tmp_path / "one")) == folder_bytes(three.save(tmp_path / "three"))
    for loaded in load(**options, num_proc=2), datasets.load_dataset(str(tmp_path / "one")):
        assert loaded["train"].data.table.equals(one.dataset.data.table)
        assert loaded["validation"].data.table.equals(one.validation.data.table)
    stream = load(**options, streaming=True, split="train")
    shards = [stream.shard(2, index).select_columns("meaning") for index in range(2)]
    assert [row["meaning"] for shard in shards for row in shard] == one.dataset["meaning"][:]


def test_the_algorithm_version_is_in_the_builders_cache_key(tmp_path, monkeypatch):
    builder = hd.MeaningBuilder(cache_dir=str(tmp_path), **SMALL)
    builder.download_and_prepare()
    assert builder.as_dataset("train")["input_ids"][:] == GOLDEN["small"]["input_ids"]
    assert hd.MeaningBuilder(cache_dir=str(tmp_path), **SMALL).cache_dir == builder.cache_dir
    monkeypatch.setattr("hf_dataprep.meaning.builder.ALGORITHM_VERSION", "next")
    assert hd.MeaningBuilder(cache_dir=str(tmp_path), **SMALL).cache_dir != builder.cache_dir


@pytest.mark.parametrize("form", [None, "arrow", "numpy"])
def test_expander(form):
    result = hd.generate_meaning(**SMALL, ground_truth=True)
    meanings = result.dataset.select_columns("meaning")
    expander = hd.MeaningExpander(result.map, ground_truth=True)
    mapped = meanings.with_format(form).map(expander, batched=True, batch_size=50, num_proc=None if form else 2)
    assert mapped.to_list() == result.dataset.remove_columns("token_type_ids").to_list()


def test_a_result_stands_for_its_map(tmp_path):
    result = hd.generate_meaning(**SMALL)
    rows = result.dataset[:20]
    for given_map in result, result.save(tmp_path / "out"):
        assert hd.MeaningExpander(given_map)({"meaning": rows["meaning"]})["input_ids"] == rows["input_ids"]
        assert hd.meaning_accuracy(rows["input_ids"], rows, meaning_map=given_map, shift=False).overall == 1
    with pytest.raises(hd.DataprepError, match="Expected a meaning map.* got Dataset"):
        hd.MeaningExpander(result.dataset)


def test_expander_fingerprints_and_errors():
    first, again, other = (hd.MeaningExpander(hd.MeaningMap(40, 8, 4, seed)) for seed in (42, 42, 1))
    assert first({"meaning": [9, 8]}) == {"input_ids": [[1, 4], []], "labels": [[1, 4], []]}
    assert first({"meaning": []}) == {"input_ids": [], "labels": []}
    fingerprint = datasets.fingerprint.Hasher.hash
    assert fingerprint(first) == fingerprint(again) != fingerprint(other)
    for batch, message in [
        ({"meaning": 3}, "batched=True"),
        ({"text": ["a"]}, "no column 'meaning'"),
        ({"meaning": [1, 40]}, "Row 1 .* from 0 to 39"),
        ({"meaning": [-1]}, "Row 0"),
        (pa.table({"meaning": [1, None]}), "Row 1 .* got None"),
    ]:
        with pytest.raises(hd.DataprepError, match=message):
            first(batch)


def test_commands_need_no_torch_and_write_what_save_does(tmp_path):
    arguments = ["meaning", "--out=out", "--validation-share=0.1", "--workers=2", "--engine=local", *FLAGS]
    code = f"""
from hf_dataprep.cli import main
sys.argv[1:] = {arguments}
try:
    main()
except SystemExit as exit:
    print(json.dumps([exit.code or 0, [name for name in ("torch", "huggingface_hub") if name in sys.modules]]))
"""
    assert python(code, tmp_path) == [0, []]
    result = hd.generate_meaning(**SMALL, validation_share=0.1)
    assert folder_bytes(tmp_path / "out") == folder_bytes(result.save(tmp_path / "saved"))
    assert len({path.stat().st_mode for path in (tmp_path / "out").glob("*.*")}) == 1
    assert cli("meaning-tree", 1500, "--map=out", cwd=tmp_path).stdout == result.map.draw(1500) + "\n"
    small = ["meaning-tree", 38, "--end=40", "--vocab-size=8", "--max-subitem=4", "--max-depth=1"]
    assert cli(*small, environment={"PYTHONIOENCODING": "ascii"}).stdout.endswith("`-- <20> 1 4 6 3\n")
    assert_clean_error(cli(*small, "--map=out", cwd=tmp_path), "--map brings its own")
    assert_clean_error(cli(*arguments, cwd=tmp_path), "--overwrite")


def test_a_result_shows_its_summary():
    result = hd.generate_meaning(**SMALL, validation_share=0.1)
    assert f"validation: {len(result.validation):,} rows" in repr(result)


def test_a_bucket_gets_the_same_rows_and_map(tmp_path):
    result = hd.generate_meaning(**SMALL, validation_share=0.1)
    local = folder_bytes(result.save(tmp_path / "out"))
    result.save("memory://meaning/out")
    bucket = fsspec.filesystem("memory")
    for name in local.keys() - {"README.md"}:
        assert bucket.cat_file(f"/meaning/out/{name}") == local[name]
    bucket.rm("/meaning", recursive=True)


def test_the_card_stays_short_when_rows_are_long(tmp_path):
    result = hd.generate_meaning(100_000, 200_000, 50, vocab_size=8, min_seq_len=1000)
    root = re.search(r"```text\n<(\d+)>", (result.save(tmp_path / "out") / "README.md").read_text("utf-8"))[1]
    assert 1 < result.map.length(int(root)) <= 72


def test_the_hub_copy_rebuilds_trees_with_or_without_us(tmp_path, hub):
    result = hd.generate_meaning(**SMALL)
    files = folder_bytes(result.save(tmp_path / "out"))
    hub.add("dataset", "me/meaning", files)
    card = files["README.md"].decode()
    root = result.dataset[0]["meaning"]
    drawing = re.search(r"```text\n(<(\d+)>.*?)\n```", card, re.S)
    assert drawing[1] == result.map.draw(int(drawing[2]))
    usage = "\n".join(re.findall(r"```python\n(.*?)```", card, re.S))
    code = "".join(usage.replace("path/to/this/folder", place) for place in ("out", "me/meaning"))
    environment = hub.environment(tmp_path / "home")
    tree = python(code + f"print(json.dumps(str(tree({root}))))", tmp_path, ["hf_dataprep"], environment)
    assert list(map(int, re.findall(r"\b\d+\b(?!:)", tree))) == result.dataset[0]["input_ids"]
    code = f"""
import hf_dataprep as hd
try:
    hd.MeaningMap.from_pretrained("me/absent")
except hd.DataprepError as error:
    print(json.dumps([hd.MeaningMap.from_pretrained("me/meaning").draw({root}), str(error)]))
"""
    drawn, error = python(code, tmp_path, environment=environment)
    assert drawn == result.map.draw(root) and "did not open as a meaning map" in error
