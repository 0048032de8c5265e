"""Whatever types the inputs have, and however they differ, `datasets` opens the output and finds the same values."""

import datetime
import tempfile
import uuid
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from datasets import Dataset, load_dataset
from hypothesis import event, given, settings
from hypothesis import strategies as st

import hf_dataprep as hd
from hf_dataprep.io.schemas import conform, merge_schemas
from tests.support.chats import byte_tokenizer
from tests.support.example_jobs import drop_short
from tests.support.files import write_rows

ID = uuid.UUID(int=7)
MOMENT = datetime.datetime(2024, 1, 2, 3, 4, 5)


def saved_column(sources, folder):
    """The column x of a job's output, as `datasets` reads it."""
    result = drop_short(sources, 1)
    values = load_dataset(str(result.save(f"{folder}/out")), split="train")[:]["x"]
    assert result.dataset[:]["x"] == values
    return values


def test_pandas_files_with_different_categories(tmp_path):
    names = [f"kind {number}" for number in range(300)]
    for start in (0, 100, 200):
        frame = pd.DataFrame({"text": "a", "x": pd.Categorical(names[start : start + 100])})
        frame.to_parquet(tmp_path / f"{start}.parquet")
    assert saved_column(f"{tmp_path}/*.parquet", tmp_path) == names


def test_uuids_become_their_usual_strings(tmp_path):
    pq.write_table(pa.table({"text": ["a"], "x": pa.array([ID.bytes], pa.uuid())}), tmp_path / "a.parquet")
    mixed = [{"text": "a", "x": ID}, {"text": "a", "x": "other"}]
    assert saved_column([tmp_path / "a.parquet", mixed[:1], mixed], tmp_path) == [str(ID)] * 3 + ["other"]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ([[2**70, 1], [-5]], [2**70, 1, -5]),
        ([[[2**70]], [[1]]], [[2**70], [1]]),
        ([[2**63, -1]], [2**63, -1]),
        ([[2**70, 1], ["a"]], [str(2**70), 1, "a"]),
        ([[{"a": 2**70}, {"b": 1}]], [{"a": str(2**70)}, {"b": 1}]),
        ([[10**40]], [str(10**40)]),
    ],
)
def test_huge_whole_numbers_keep_their_digits(tmp_path, files, expected):
    paths = [tmp_path / f"{number}.jsonl" for number in range(len(files))]
    for path, values in zip(paths, files, strict=True):
        write_rows(path, [{"text": "a", "x": value} for value in values])
    assert saved_column(paths, tmp_path) == expected


def leaf(values, kind, expected=None):
    """A column of three values, and what `datasets` should give for them."""
    return pa.array(values, kind), expected or values


WORDS = ["a", None, "007"]
NUMBERS = [1, None, 100]
FAMILIES = {
    "text": [
        *(leaf(WORDS, kind) for kind in (pa.string(), pa.large_string(), pa.string_view())),
        leaf(WORDS, pa.dictionary(pa.int8(), pa.string())),
        (pa.DictionaryArray.from_arrays(pa.array([0, None, 2], pa.uint32()), pa.array(WORDS, pa.string_view())), WORDS),
        (pc.run_end_encode(pa.array(WORDS)), WORDS),
        leaf([ID.bytes, None, None], pa.uuid(), [str(ID), None, None]),
    ],
    "number": [
        *(leaf(NUMBERS, kind) for kind in (pa.int8(), pa.uint64(), pa.int64(), pa.dictionary(pa.int8(), pa.int32()))),
        *(leaf([0.5, None, 2.0], kind) for kind in (pa.float16(), pa.float32(), pa.float64())),
    ],
    "other JSON": [
        leaf([True, None, False], pa.bool_()),
        leaf([1, None, 0], pa.bool8(), [True, None, False]),
        leaf([{}, None, {}], pa.struct([])),
        *(
            leaf(['{"a": 1}', None, '"b"'], pa.json_(kind), [{"a": 1}, None, "b"])
            for kind in (pa.string(), pa.large_string())
        ),
    ],
    "decimal": [
        *(leaf([Decimal("1.5"), None, Decimal(2)], kind) for kind in (pa.decimal32(5, 1), pa.decimal256(50, 3))),
        leaf(NUMBERS, pa.int64()),
    ],
    "bytes": [leaf([b"ab", None, b"\xff\0"], kind) for kind in (pa.binary(), pa.binary(2), pa.binary_view())],
    "time": [leaf([MOMENT, None, MOMENT], pa.timestamp(unit)) for unit in ("s", "ms", "ns")],
}
FAMILIES["any JSON"] = FAMILIES["text"] + FAMILIES["number"] + FAMILIES["other JSON"]
NO_VALUES = leaf([None] * 3, pa.null())


def nested(column, how):
    values, expected = column
    middle_is_null = pa.array([False, True, False])
    if how in ("struct", "other struct"):
        name = "a" if how == "struct" else "b"
        array = pa.StructArray.from_arrays([values], [name], mask=middle_is_null)
        return array, [{name: expected[0]}, None, {name: expected[2]}]
    if how == "fixed list":
        return pa.FixedSizeListArray.from_arrays(values, 1, mask=middle_is_null), [expected[:1], None, expected[2:]]
    if how == "map":
        entries = [{"key": key, "value": value} for key, value in zip("klm", expected, strict=True)]
        return pa.MapArray.from_arrays([0, None, 3, 3], pa.array(list("klm")), values), [entries, None, []]
    if how == "list view":
        return pa.ListViewArray.from_arrays([1, 0, 0], [2, 0, 1], values), [expected[1:], [], expected[:1]]
    kind = pa.ListArray if how == "list" else pa.LargeListArray
    return kind.from_arrays([0, 3, 3, 3], values, mask=middle_is_null), [expected, None, []]


LISTS = ["list", "large list", "fixed list", "list view"]


@st.composite
def columns_of_several_inputs(draw):
    """Columns that one column can hold: any that JSON can, or else ones of a family that nest alike."""
    family = draw(st.sampled_from(list(FAMILIES)))
    levels = draw(st.lists(st.sampled_from([LISTS, ["struct"], ["map"]]), max_size=2))
    columns = []
    for _ in range(draw(st.integers(1, 3))):
        if family == "any JSON":
            levels = [[*LISTS, "struct", "other struct", "map"]] * draw(st.integers(0, 2))
        column = draw(st.sampled_from([*FAMILIES[family], NO_VALUES]))
        for choices in levels:
            column = nested(column, draw(st.sampled_from(choices)))
        columns.append(column)
    event(family)
    return columns


@settings(max_examples=400)
@given(columns_of_several_inputs(), st.integers(0, 2))
def test_merged_columns_keep_their_values_through_parquet(columns, first_row):
    tables = [pa.table({"x": values}).slice(first_row) for values, _ in columns]
    schema = pa.schema([])
    for table in tables:
        schema = merge_schemas(schema, table.schema)
    pq.write_table(pa.concat_tables(conform(table, schema) for table in tables), file := pa.BufferOutputStream())
    found = Dataset(pq.ParquetFile(pa.BufferReader(file.getvalue())).read(), fingerprint="none")
    assert found[:]["x"] == [value for _, expected in columns for value in expected[first_row:]]


@settings(max_examples=25)
@given(columns_of_several_inputs())
def test_a_saved_folder_opens_with_the_values_of_its_files(columns):
    with tempfile.TemporaryDirectory() as folder:
        for number, (values, _) in enumerate(columns):
            table = pa.table({"text": ["a", "b", "c"], "x": values})
            with pa.ipc.new_file(f"{folder}/{number}.arrow", table.schema) as writer:
                writer.write_table(table)
        assert saved_column(f"{folder}/*.arrow", folder) == [value for _, expected in columns for value in expected]


@pytest.mark.parametrize(
    "columns",
    [
        [pa.array([MOMENT]), pa.array(["May"])],
        [pa.array([2**60 + 1]), pa.array([0.5])],
        [pa.array([(1, 2, 3)], pa.month_day_nano_interval())],
    ],
)
def test_values_that_no_column_holds_are_refused_by_name(tmp_path, columns):
    with pytest.raises(hd.DataprepError, match="olumn 'x'"):
        drop_short([pa.table({"text": ["a"], "x": column}) for column in columns], 1).save(tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("form", ["one file", "a file each", "rows", "generator", "small blocks"])
def test_rows_with_keys_of_their_own_are_refused_at_the_limit(tmp_path, monkeypatch, form):
    rows = [{"text": f"row {number}", f"key{number}": 1} for number in range(1_000)]
    if form == "small blocks":
        monkeypatch.setattr("hf_dataprep.io.formats.blocks.BLOCK_BYTES", 20_000)
    if form == "one file":
        write_rows(tmp_path / "a.jsonl", rows)
    if form == "a file each":
        for number, row in enumerate(rows):
            write_rows(tmp_path / f"{number}.jsonl", [row])
    source = {"rows": rows, "small blocks": rows, "generator": iter(rows)}.get(form, tmp_path)
    with pytest.raises(hd.DataprepError, match="too many columns, such as 'key999'. Rows may have 1,000"):
        hd.dedup(source, on_error="skip")


def test_a_wide_table_and_objects_with_many_keys_are_kept(tmp_path):
    names = [f"key{number}" for number in range(1_500)]
    (tmp_path / "a.csv").write_text(f"text,{','.join(names)}\na{',1' * len(names)}\n")
    assert hd.tokenize(tmp_path / "a.csv", byte_tokenizer()).dataset[0]["key1499"] == "1"
    for objects in ([{name: 1} for name in names], [dict.fromkeys(names, 1)], [{"a": dict.fromkeys(names, 1)}]):
        dataset = hd.tokenize([{"text": "a", "metadata": one} for one in objects], byte_tokenizer()).dataset
        assert dataset["metadata"][:] == objects
        assert dataset.data.schema.field("metadata").type == pa.json_()
