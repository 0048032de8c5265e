"""One schema for tables whose columns and types differ, in types that Parquet and older readers can open."""

import json
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import JSON, column_values, holds_json, is_list, is_text, json_array

_DECIMAL_FOR_ANY_INTEGER = pa.decimal128(20, 0)

_FEATURES_KEY = b"huggingface"
# What older releases of `datasets` know. Visitors to the Hub often have one.
_FEATURES_OF_3_6 = {
    *("Value", "ClassLabel", "Sequence", "LargeList", "Translation", "TranslationVariableLanguages"),
    *("Array2D", "Array3D", "Array4D", "Array5D", "Audio", "Image", "Video", "Pdf"),
}
_FEATURES_OF_4_7 = _FEATURES_OF_3_6 | {"List", "Nifti", "Json"}


def _is_binary(kind: pa.DataType) -> bool:
    is_variable = pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind)
    return bool(is_variable or pa.types.is_fixed_size_binary(kind))


def _is_list_view(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list_view(kind) or pa.types.is_large_list_view(kind))


def _without_view(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_string_view(kind):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary_view(kind) else kind


def _cannot_open(name: str, kind: object) -> DataprepError:
    return DataprepError(f"`datasets` cannot open the column {name!r}, a {kind}. Convert or drop it.")


def _openable(name: str, kind: pa.DataType) -> pa.DataType:
    """The type in which we store a column of this type."""
    if isinstance(kind, pa.BaseExtensionType):
        return _openable_extension(name, kind)
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        # The categories of several tables together may outgrow the indices, and then nothing can read the file.
        return _openable_inside(name, kind.value_type)
    if pa.types.is_map(kind):
        entry = {"key": _openable_inside(name, kind.key_type), "value": _openable_inside(name, kind.item_type)}
        return pa.list_(pa.struct(entry))
    if pa.types.is_struct(kind):
        if len(set(kind.names)) < kind.num_fields:
            raise _cannot_open(name, "struct with a repeated key")
        fields = {field.name: _openable_inside(name, field.type) for field in kind}
        return pa.struct(fields) if fields else JSON
    if is_list(kind) or _is_list_view(kind):
        item_type = _openable_inside(name, kind.value_type)
        return kind if is_list(kind) and item_type == kind.value_type else pa.list_(item_type)
    if pa.types.is_decimal32(kind) or pa.types.is_decimal64(kind):
        return pa.decimal128(kind.precision, kind.scale)
    if pa.types.is_fixed_size_binary(kind):  # `datasets` 4 has no such type
        return pa.binary()
    if pa.types.is_union(kind):
        return JSON
    if pa.types.is_interval(kind):
        raise _cannot_open(name, kind)
    return kind


def _openable_inside(name: str, kind: pa.DataType) -> pa.DataType:
    """Much of Arrow cannot work on views that are inside another type."""
    return _without_view(_openable(name, kind))


def _openable_extension(name: str, kind: pa.BaseExtensionType) -> pa.DataType:
    if kind.extension_name.startswith("pandas."):  # what stores a period or an interval means nothing alone
        raise _cannot_open(name, kind.extension_name)
    if kind.extension_name.startswith("datasets."):
        return kind
    if isinstance(kind, pa.JsonType):
        return JSON
    if isinstance(kind, pa.UuidType):
        return pa.string()
    if isinstance(kind, pa.Bool8Type):
        return pa.bool_()
    return _openable(name, kind.storage_type)


def _common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    """Of two openable types. JSON is the last resort, and then for the whole column."""
    if first == second or pa.types.is_null(second):
        return first
    if pa.types.is_null(first):
        return second
    if is_list(first) and is_list(second):
        common = pa.list_(_common_type(first.value_type, second.value_type))
    elif pa.types.is_struct(first) and pa.types.is_struct(second) and set(first.names) == set(second.names):
        common = pa.struct({field.name: _common_type(field.type, second.field(field.name).type) for field in first})
    else:
        common = _common_scalar_type([first, second])
    return JSON if holds_json(common) else common


def _common_scalar_type(kinds: list[pa.DataType]) -> pa.DataType:
    if all(map(is_text, kinds)):
        return pa.large_string()
    if all(map(_is_binary, kinds)):
        return pa.large_binary()
    if all(map(pa.types.is_integer, kinds)):
        return pa.int64()
    if all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in kinds):
        return pa.float64()
    kinds = [_DECIMAL_FOR_ANY_INTEGER if pa.types.is_integer(kind) else kind for kind in kinds]
    if all(map(pa.types.is_temporal, kinds)) or all(map(pa.types.is_decimal, kinds)):
        schemas = [pa.schema({"": kind}) for kind in kinds]
        with suppress(pa.ArrowException):
            return pa.unify_schemas(schemas, promote_options="permissive")[0].type
    return JSON


def _features(schema: pa.Schema) -> dict[str, object]:
    """What `datasets` knows of the columns beyond their types: class names, pictures and the like."""
    try:
        return dict(json.loads((schema.metadata or {})[_FEATURES_KEY])["info"]["features"])
    except (KeyError, TypeError, ValueError):
        return {}


def with_feature(schema: pa.Schema, name: str, feature: object | None) -> pa.Schema:
    """Tell `datasets` what a column is, or with None, that its type says it all."""
    features = {other: known for other, known in _features(schema).items() if other != name}
    if feature is not None:
        features[name] = feature
    return pa.schema(list(schema), metadata=_as_metadata(features))


def _as_metadata(features: dict[str, object]) -> dict[bytes, str] | None:
    return {_FEATURES_KEY: json.dumps({"info": {"features": features}})} if features else None


def _merged_features(first: pa.Schema, second: pa.Schema) -> dict[str, object]:
    features = _features(first)
    for name, feature in _features(second).items():
        if name not in second.names:
            continue
        earlier = features.setdefault(name, feature)
        if earlier != feature and '"ClassLabel"' in json.dumps([earlier, feature]):
            raise DataprepError(f"The inputs give the column {name!r} different class names. Align them, or drop it.")
    return features


def merge_schemas(first: pa.Schema, second: pa.Schema) -> pa.Schema:
    """A schema that holds the values of both."""
    kinds: dict[str, pa.DataType] = {}
    for field in [*first, *second]:
        kinds[field.name] = _common_type(kinds.get(field.name, pa.null()), _openable(field.name, field.type))
    return pa.schema(kinds, metadata=_as_metadata(_merged_features(first, second)))


def _converted(name: str, values: pa.Array, kind: pa.DataType) -> pa.Array:
    """The same values as `kind`, which came from `_openable` or `_common_type`."""
    given = values.type
    if given == kind:
        return values
    if pa.types.is_null(given):
        return pa.nulls(len(values), kind)
    if pa.types.is_dictionary(given):
        categories = _converted(name, values.dictionary, _openable_inside(name, given.value_type))
        return _converted(name, categories.take(values.indices), kind)
    if pa.types.is_run_end_encoded(given):
        return _converted(name, pc.run_end_decode(values), kind)
    if kind == JSON:
        return _as_json(name, values)
    if isinstance(given, pa.UuidType):
        return pa.array([None if one is None else str(one) for one in values.to_pylist()], kind)
    if isinstance(given, pa.BaseExtensionType):
        return _converted(name, values.storage, kind)
    if pa.types.is_list(kind):
        return _converted_lists(name, values, kind)
    if pa.types.is_struct(kind):
        converted = [_converted(name, values.field(field.name), field.type) for field in kind]
        return pa.StructArray.from_arrays(converted, fields=kind.fields, mask=values.is_null())
    return values.cast(kind)


def _as_json(name: str, values: pa.Array) -> pa.Array:
    openable = _openable(name, values.type)
    if openable != JSON:  # so that a map or a UUID looks as it would in a column of its own
        values = _converted(name, values, openable)
    return json_array(name, column_values(values))


def _converted_lists(name: str, lists: pa.Array, kind: pa.ListType) -> pa.Array:
    if lists.type == pa.list_(pa.uint16()) and kind == pa.list_(pa.int32()):  # stored ids. The rest imports pandas
        return lists.cast(kind)
    is_null = lists.is_null()
    if pa.types.is_map(lists.type):
        entries = pa.StructArray.from_arrays([lists.keys, lists.items], ["key", "value"])
        lists = pa.ListArray.from_arrays(lists.offsets, entries)
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())
    items = _converted(name, lists.flatten(), kind.value_type)
    return pa.ListArray.from_arrays(offsets, items, kind, mask=is_null)


def _conformed_column(column: pa.ChunkedArray, field: pa.Field) -> pa.ChunkedArray:
    if column.type == field.type:
        return column
    try:
        return pa.chunked_array([_converted(field.name, part, field.type) for part in column.chunks], field.type)
    except (pa.ArrowException, OverflowError) as error:
        raise DataprepError(
            f"Column {field.name!r} mixes types that {field.type} cannot hold exactly ({error}). "
            "Give it one type in all inputs."
        ) from None


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The same values under `schema`, which came from merging the table's own with others."""
    present = set(table.column_names)
    columns = [
        _conformed_column(table[field.name], field) if field.name in present else pa.nulls(table.num_rows, field.type)
        for field in schema
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def _holds_categories(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        return True
    return any(_holds_categories(kind.field(number).type) for number in range(kind.num_fields))


def without_categories(table: pa.Table) -> pa.Table:
    """Encoded columns as their plain values, so that the table can be joined to others."""
    for number, field in enumerate(table.schema):
        if _holds_categories(field.type):
            plain = pa.field(field.name, _openable(field.name, field.type))
            table = table.set_column(number, plain, _conformed_column(table.column(number), plain))
    return table


def for_older_readers(schema: pa.Schema) -> pa.Schema:
    """The same schema, with its features spelled in the older way. Newer releases read that as they do their own."""
    metadata = schema.metadata or {}
    if _FEATURES_KEY not in metadata:
        return schema
    return schema.with_metadata(
        {**metadata, _FEATURES_KEY: json.dumps(_respelled(json.loads(metadata[_FEATURES_KEY])))}
    )


def _respelled(feature: object) -> object:
    if isinstance(feature, list):
        return list(map(_respelled, feature))
    if not isinstance(feature, dict):
        return feature
    inside = {key: _respelled(value) for key, value in feature.items()}
    if feature.get("_type") != "List":
        return inside
    item = inside["feature"]
    if isinstance(item, dict) and "_type" not in item:
        return [item]  # a `Sequence` of objects would mean an object of lists
    return inside | {"_type": "Sequence"}


def columns_needing_newer_datasets(schema: pa.Schema) -> list[str]:
    features = _features(schema)
    return [
        field.name
        for field in schema
        if _has_new_type(field.type) or _has_other_feature(features.get(field.name), _FEATURES_OF_3_6)
    ]


def newer_datasets(schema: pa.Schema) -> str:
    """The oldest release that we know to open those columns."""
    return "5.2" if _has_other_feature(_features(schema), _FEATURES_OF_4_7) else "4.7"


def _has_new_type(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.JsonType) or pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        return True
    return any(_has_new_type(kind.field(number).type) for number in range(kind.num_fields))


def _has_other_feature(feature: object, known: set[str]) -> bool:
    if isinstance(feature, list):
        return any(_has_other_feature(item, known) for item in feature)
    if not isinstance(feature, dict):
        return False
    kind = feature.get("_type")
    return (isinstance(kind, str) and kind not in known) or _has_other_feature(list(feature.values()), known)
