"""From whatever the user names as a source to the list of its parts."""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.file_parts import FilePart, format_of
from hf_dataprep.io.listings import data_files, folder_files
from hf_dataprep.io.memory_parts import MemoryPart, frame_rows
from hf_dataprep.io.parts import Part, public_name
from hf_dataprep.io.places import filesystem_of
from hf_dataprep.io.source import Source, as_source

_HUB_ID = re.compile(r"(?P<id>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(:(?P<config>[^:]*))?(:(?P<split>[^:]+))?")
_FILE_BUILDERS = ("parquet", "arrow", "json", "csv")
_PLAIN_BUILDER_SETTINGS = {"field": None, "sep": ",", "column_names": None, "columns": None, "filters": None}


def is_single_source(source: Any) -> bool:
    single = str | os.PathLike | Source | pa.Table | pa.RecordBatch
    return isinstance(source, single) or hasattr(source, "with_format")


def list_sources(sources: Any) -> list[Any]:
    """A list of sources as it is, and anything else as a list of one. Rows belong to one source."""
    is_list = isinstance(sources, list | tuple) and not any(isinstance(item, Mapping) for item in sources[:100])
    return list(sources) if is_list else [sources]


def resolve(source: Any) -> Iterator[Part]:
    if isinstance(source, Part):
        yield source
    elif isinstance(source, str | os.PathLike | Source):
        yield from _resolve_location(as_source(source))
    elif isinstance(source, Mapping):
        keys = ", ".join(map(str, list(source)[:10]))
        raise DataprepError(f"A source cannot be a dict (keys: {keys}). Pass one split, or a list of rows.")
    elif is_single_source(source):
        yield MemoryPart(source)
    elif hasattr(source, "__arrow_c_stream__"):  # a pandas or Polars frame
        yield MemoryPart(frame_rows(source))
    elif isinstance(source, list | tuple):
        items = list_sources(source)
        yield from [MemoryPart(source)] if items and items[0] is source else chain.from_iterable(map(resolve, items))
    elif hasattr(source, "__iter__") and not isinstance(source, bytes):
        items_left = iter(source)
        for first in items_left:
            whole = chain([first], items_left)
            if is_single_source(first):
                yield from chain.from_iterable(map(resolve, whole))
            else:
                yield MemoryPart(whole, "<rows>")
            return
    else:
        raise DataprepError(f"A source is a location, a dataset, a table or rows; got {type(source).__name__}.")


def _as_hub_id(location: str) -> re.Match[str] | None:
    """A mistyped local path should not be sent to the Hub."""
    hub = _HUB_ID.fullmatch(location)
    return hub if hub and not format_of(hub["id"]) and not os.path.isdir(hub["owner"]) else None


def may_be_remote(location: str) -> bool:
    return "://" in location or bool(_as_hub_id(location))


def _resolve_location(source: Source) -> list[Part]:
    location = os.path.expanduser(os.fsdecode(source.location))
    if "://" in location and not location.startswith("file://"):
        return _remote_parts(location, source)
    location = location.removeprefix("file://")
    if os.path.exists(location):
        return _local_parts(location, source)
    if glob.has_magic(location) and (matches := sorted(glob.glob(location, recursive=True))):
        files = [match for match in matches if not os.path.isdir(match)]
        matches = data_files(files, location, source) if files else matches
        return [part for match in matches for part in _local_parts(match, source)]
    if isinstance(source.location, str) and (hub := _as_hub_id(location)):
        return _hub_parts(hub["id"], source.config or hub["config"] or None, source.split or hub["split"], source)
    hint = "" if re.search(r"[/\\]|\.\w+$", location) else ' A string is a location; pass texts as [{"text": ...}].'
    raise DataprepError(f"{location[:200]}: no such file or folder. Check the path.{hint}")


def _local_parts(location: str, source: Source) -> list[Part]:
    if not os.path.isdir(location):
        part = FilePart(location, os.path.getsize(location) or None, source)
        part.rereadable = os.path.isfile(location)  # a pipe can be read only once
        return [part]
    names = glob.glob("**", root_dir=location, recursive=True)
    names = [Path(name).as_posix() for name in names if not os.path.isdir(os.path.join(location, name))]
    names = folder_files(names, location, source, lambda name: Path(location, name).read_bytes())
    paths: dict[str, str] = {}
    for path in (os.path.join(location, name) for name in names):
        paths.setdefault(os.path.realpath(path), path)  # a link such as `latest` would repeat its target's rows
    return [FilePart(path, os.path.getsize(path), source) for path in paths.values()]


def _remote_parts(url: str, source: Source) -> list[Part]:
    label = public_name(url)
    try:
        filesystem, path = filesystem_of(url)
        is_web = url.startswith(("http://", "https://"))  # no listing there, and "?" is no wildcard
        if is_web:
            paths = [path]
        elif glob.has_magic(path):
            names = [name for name, info in filesystem.glob(path, detail=True).items() if info["type"] == "file"]
            paths = data_files(names, label, source)
        elif filesystem.isdir(path):
            root = path.rstrip("/") + "/"
            names = [name.removeprefix(root) for name in filesystem.find(path)]
            names = folder_files(names, label, source, lambda name: filesystem.cat_file(root + name))
            paths = [root + name for name in names]
        else:
            paths = [path]
        sizes = [filesystem.size(path) for path in paths]
    except DataprepError:
        raise
    except FileNotFoundError:
        paths = sizes = []
    except (ImportError, ValueError, OSError) as error:
        raise DataprepError(f"{label} cannot be opened: {error}") from None
    if not paths:
        raise DataprepError(f"{label}: no such file or folder. Check the URL and your access to it.")
    return [
        FilePart(filesystem.unstrip_protocol(path), size, source, partial(filesystem.open, path, "rb"))
        for path, size in zip(paths, sizes, strict=True)
    ]


def _hub_parts(dataset_id: str, config: str | None, split: str | None, source: Source) -> list[Part]:
    """Plain data files go through our own reader, which retypes nothing; the rest is streamed by `datasets`."""
    import datasets

    try:
        builder = datasets.load_dataset_builder(dataset_id, config, revision=source.revision)
    except Exception as error:  # the libraries raise many unrelated types here
        cause = str(error).strip().partition("\nExample")[0].replace("\n", " ").rstrip(".")
        raise DataprepError(
            f"{dataset_id} is not a local path, and did not open as a Hub dataset: {cause}. "
            "The form is OWNER/NAME[:CONFIG[:SPLIT]]."
        ) from None
    splits = {str(name): files for name, files in (builder.config.data_files or {}).items()}
    split = split or (next(iter(splits)) if len(splits) == 1 else "train")
    if split not in splits:
        raise DataprepError(f"{dataset_id} has no split {split!r}. Choose one of {', '.join(splits)}.")
    is_plain = all(getattr(builder.config, key, usual) == usual for key, usual in _PLAIN_BUILDER_SETTINGS.items())
    if builder.name in _FILE_BUILDERS and is_plain and all(map(format_of, splits[split])):
        return [part for url in splits[split] for part in _remote_parts(url, source)]
    return [MemoryPart(builder.as_streaming_dataset(split), f"{dataset_id}:{config or ''}:{split}")]
