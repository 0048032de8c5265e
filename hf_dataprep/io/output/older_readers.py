"""What older releases of `datasets` can open. Visitors to the Hub often have one."""

import json

import pyarrow as pa

_FEATURES_KEY = b"huggingface"
_FEATURES_OF_3_6 = {
    *("Value", "ClassLabel", "Sequence", "LargeList", "Translation", "TranslationVariableLanguages"),
    *("Array2D", "Array3D", "Array4D", "Array5D", "Audio", "Image", "Video", "Pdf"),
}
_FEATURES_OF_4_7 = _FEATURES_OF_3_6 | {"List", "Nifti", "Json"}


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
    features = _features_of(schema)
    return [
        field.name
        for field in schema
        if _has_new_type(field.type) or _has_other_feature(features.get(field.name), _FEATURES_OF_3_6)
    ]


def newer_datasets(schema: pa.Schema) -> str:
    """The oldest release that we know to open those columns."""
    return "5.2" if _has_other_feature(_features_of(schema), _FEATURES_OF_4_7) else "4.7"


def _features_of(schema: pa.Schema) -> dict[str, object]:
    described = json.loads((schema.metadata or {}).get(_FEATURES_KEY, "{}"))
    return described.get("info", {}).get("features", {})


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
