"""One schema for tables whose columns and types differ, in types that `datasets` opens."""

import json
from contextlib import suppress
from typing import Any

import pyarrow as pa

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.rows.arrow import JSON, column_values, holds_json, is_list, is_text, json_array


def _openable(name: str, kind: pa.DataType) -> pa.DataType:
    if getattr(kind, "extension_name", "").startswith("pandas."):
        raise DataprepError(f"`datasets` cannot open the column {name!r}, a {kind.extension_name}. Convert or drop it.")
    if pa.types.is_map(kind):
        return pa.list_(pa.struct({"key": kind.key_type, "value": _openable(name, kind.item_type)}))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_openable(name, field.type)) for field in kind])
    if is_list(kind) and (item := _openable(name, kind.value_type)) != kind.value_type:
        return pa.list_(item)
    return kind


def _common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    if first == second or pa.types.is_null(second):
        return first
    if pa.types.is_null(first):
        return second
    if is_text(first) and is_text(second):
        return pa.large_string()
    if is_list(first) and is_list(second):
        item = _common_type(first.value_type, second.value_type)
        return JSON if holds_json(item) else pa.list_(item)
    if pa.types.is_struct(first) and pa.types.is_struct(second) and set(first.names) == set(second.names):
        fields = pa.struct({field.name: _common_type(field.type, second.field(field.name).type) for field in first})
        return JSON if holds_json(fields) else fields
    kinds = first, second
    if any(map(pa.types.is_dictionary, kinds)):
        return _common_type(*(kind.value_type if pa.types.is_dictionary(kind) else kind for kind in kinds))
    if all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in kinds):
        return pa.int64() if all(map(pa.types.is_integer, kinds)) else pa.float64()
    if all(map(pa.types.is_temporal, kinds)) or all(map(pa.types.is_decimal, kinds)):
        with suppress(pa.ArrowException):
            return pa.unify_schemas([pa.schema({"": kind}) for kind in kinds], promote_options="permissive")[0].type
    return JSON


def _features(schema: pa.Schema) -> dict[str, Any]:
    """What `datasets` knows of the columns beyond their types: class names, pictures and the like."""
    try:
        return dict(json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"])
    except (KeyError, TypeError, ValueError):
        return {}


def merge_schemas(first: pa.Schema, second: pa.Schema) -> pa.Schema:
    """A schema that holds the values of both."""
    kinds, features = dict(zip(first.names, first.types, strict=True)), _features(first)
    for field in second:
        kinds[field.name] = _common_type(kinds.get(field.name, pa.null()), _openable(field.name, field.type))
    for name, feature in _features(second).items():
        if (
            name in second.names
            and features.setdefault(name, feature) != feature
            and "'ClassLabel'" in repr([feature, features[name]])
        ):
            raise DataprepError(f"The inputs give the column {name!r} different class names. Align them, or drop it.")
    return pa.schema(
        kinds, metadata={"huggingface": json.dumps({"info": {"features": features}})} if features else None
    )


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The same values under `schema`, which came from merging the table's own with others."""
    columns = []
    for field in schema:
        if field.name not in table.column_names:
            columns.append(pa.nulls(table.num_rows, field.type))
        elif (column := table[field.name]).type == field.type:
            columns.append(column)
        elif field.type == JSON:
            columns.append(json_array(field.name, column_values(column)))
        else:
            try:
                columns.append(pa.array(column_values(column), field.type))
            except (pa.ArrowException, OverflowError) as error:
                raise DataprepError(
                    f"Column {field.name!r} mixes types that {field.type} cannot hold exactly ({error}). "
                    "Give it one type in all inputs."
                ) from None
    return pa.Table.from_arrays(columns, schema=schema)
