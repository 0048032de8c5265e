"""From whatever the user names as a source to the list of its inputs."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from dataclasses import replace
from itertools import chain, islice
from typing import cast

import pyarrow as pa

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.files import FileInput
from hf_dataprep.io.finding import find_inputs
from hf_dataprep.io.finding import may_be_remote as may_be_remote
from hf_dataprep.io.inputs import HasRows, Input, MemoryInput, frame_rows, is_dataset
from hf_dataprep.io.location import public_name
from hf_dataprep.io.rows import USUAL_COLUMNS
from hf_dataprep.io.source import EVERY_SPLIT, Data, Source, as_source

_ITEMS_TO_LOOK_AT = 100  # to tell a list of rows, some of which may be bad, from a list of sources


def resolve(source: Data, wanted_columns: Collection[str] = ()) -> list[Input]:
    """`wanted_columns` are those that the user named. With the usual ones, they tell a header from a title."""
    named = {name.lower() for name in wanted_columns if name}
    outermost = {name.partition(".")[0] for name in named}
    inputs = list(_inputs_of(source, frozenset({*USUAL_COLUMNS, *named, *outermost})))
    _name_apart(inputs)
    _tell_folders_apart(inputs)
    return inputs


def list_sources(sources: Data) -> list[Data]:
    """A list of sources as it is, and anything else as a list of one. Rows belong to one source."""
    if isinstance(sources, list | tuple) and not _holds_rows(sources):
        return list(sources)
    return [sources]


def every_split(data: Data) -> Data:
    """For data that others are checked against, where it is the test and validation rows that matter."""
    if isinstance(data, str | os.PathLike | Source):
        source = as_source(data)
        return replace(source, split=source.split or EVERY_SPLIT)
    if isinstance(data, HasRows):
        return list(data._every_split())
    if isinstance(data, Mapping) and all(map(is_dataset, data.values())):  # a DatasetDict
        return cast(Data, list(data.values()))
    sources = list_sources(data)
    if len(sources) == 1 and sources[0] is data:
        return data
    return [every_split(source) for source in sources]


def _holds_rows(items: Iterable[object]) -> bool:
    return any(isinstance(item, Mapping) for item in islice(items, _ITEMS_TO_LOOK_AT))


def _is_one_source(value: object) -> bool:
    kinds = str | os.PathLike | Source | Input | HasRows | pa.Table | pa.RecordBatch
    return isinstance(value, kinds) or is_dataset(value)


def _inputs_of(source: object, wanted_columns: Set[str]) -> Iterator[Input]:
    if isinstance(source, Input):
        yield source
    elif isinstance(source, HasRows):
        yield source._as_input()
    elif isinstance(source, str | os.PathLike | Source):
        yield from find_inputs(as_source(source), wanted_columns)
    elif isinstance(source, Mapping):
        keys = ", ".join(map(str, islice(source, 10)))
        raise DataprepError(f"A source cannot be a dict (keys: {keys}). Pass one split, or a list of rows.")
    elif _is_one_source(source):
        yield MemoryInput(source)
    elif hasattr(source, "__arrow_c_stream__"):  # a pandas or Polars frame
        yield MemoryInput(frame_rows(source))
    elif hasattr(source, "report") and hasattr(source, "save"):
        raise DataprepError(
            f"A {type(source).__name__} holds no rows, so it cannot be a source. Check the order of the arguments."
        )
    elif isinstance(source, list | tuple):
        if _holds_rows(source):
            yield MemoryInput(source)
        else:
            for item in source:
                yield from _inputs_of(item, wanted_columns)
    elif isinstance(source, Iterable) and not isinstance(source, bytes):
        yield from _inputs_of_iterator(iter(source), wanted_columns)
    else:
        raise DataprepError(f"A source is a location, a dataset, a table or rows; got {type(source).__name__}.")


def _inputs_of_iterator(items: Iterator[object], wanted_columns: Set[str]) -> Iterator[Input]:
    """Its first item tells whether it gives sources or rows."""
    first = list(islice(items, 1))
    if not first:
        return
    everything = chain(first, items)
    if not _is_one_source(first[0]):
        yield MemoryInput(everything, "<rows>")
        return
    for item in everything:
        yield from _inputs_of(item, wanted_columns)


def _tell_folders_apart(inputs: list[Input]) -> None:
    """Two folders may each have a README.md, so among several, a document's source starts with its folder's name."""
    files = [one for one in inputs if isinstance(one, FileInput) and one.has_documents]
    folders = {file: file.named_folder for file in files if file.named_folder}
    if len({folder.url for folder in folders.values()}) > 1:
        for file, folder in folders.items():
            file.start_source_with(folder.name)


def _name_apart(inputs: list[Input]) -> None:
    """Files of one name in different folders get as many of those folders in their names as tell them apart."""
    by_name = defaultdict(list)
    for one in inputs:
        if isinstance(one, FileInput) and one.location.is_local:
            by_name[one.name].append(one)
    for namesakes in by_name.values():
        if len(namesakes) == 1:
            continue
        paths = [file.location.local_path.parts[1:] for file in namesakes]
        depth = 1
        while len({path[-depth:] for path in paths}) < len(set(paths)):
            depth += 1
        if depth > 1:
            for file, path in zip(namesakes, paths, strict=True):
                file.name = public_name("/".join(path[-depth:]))
