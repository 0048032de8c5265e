"""An input that is already in this process."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from hf_dataprep.errors import DataprepError
from hf_dataprep.io import blocks
from hf_dataprep.io.arrow_types import without_arrays
from hf_dataprep.io.blocks import LONE_SURROGATE, Block, Problem, has_lone_surrogate
from hf_dataprep.io.parts import Part, Reading


class MemoryPart(Part):
    """An Arrow table, a `Dataset`, an `IterableDataset`, or an iterable of rows."""

    def __init__(self, data: Any, name: str | None = None) -> None:
        self._data = data
        self.label = self.name = name or f"<{type(data).__name__}>"
        self.rereadable = hasattr(data, "__len__") and not hasattr(data, "n_shards")
        self.local_paths = tuple(Path(file["filename"]) for file in getattr(data, "cache_files", ()))
        if fingerprint := getattr(data, "_fingerprint", None):
            self.digest = f"fingerprint:{fingerprint}"

    def blocks(self, reading: Reading) -> Iterator[Block]:
        for block in self._blocks():
            reading.advance(block.size)
            yield block

    def _blocks(self) -> Iterator[Block]:
        data = self._data
        if isinstance(data, pa.Table | pa.RecordBatch):
            return blocks.table_blocks([data])
        if hasattr(data, "with_format") and data.features is not None and not _has_transform(data):
            metadata = data.features.arrow_schema.metadata
            tables = data.with_format("arrow").iter(batch_size=1000)  # the visible rows, in their visible order
            return blocks.table_blocks(table.replace_schema_metadata(metadata) for table in tables)
        return blocks.row_blocks(map(_entry, data))


def frame_rows(frame: Any) -> Any:
    """A pandas or Polars frame as a table, or as rows where a column mixes types."""
    if not hasattr(frame, "columns") and not hasattr(frame, "schema"):
        raise DataprepError(f"A source needs named columns; got {type(frame).__name__}. Try .to_frame('text').")
    try:
        return pa.table(frame)
    except pa.ArrowException:
        return frame.astype(object).where(frame.notna(), None).to_dict("records")


def _has_transform(dataset: Any) -> bool:
    return getattr(dataset, "_format_type", None) == "custom"


def _entry(row: Any) -> tuple[dict[str, Any] | Problem, int, int]:
    if not isinstance(row, Mapping):
        return Problem("not a row", f'Rows are dicts, such as {{"text": "..."}}; got {type(row).__name__}.'), 0, 0
    row = without_arrays(dict(row))
    return LONE_SURROGATE if has_lone_surrogate(row) else row, _rough_size(row), 0


def _rough_size(value: Any) -> int:
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, dict | list):
        return sum(map(_rough_size, value.values() if isinstance(value, dict) else value))
    return 8
