"""Text files that are read whole: word lists, rank files, mixes and recipes."""

import os
from collections.abc import Hashable, Iterator
from contextlib import suppress
from typing import TypeAlias

import yaml

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import INVALID_UTF8
from hf_dataprep.io.formats.streams import DamagedFile, OpenFile, ReadSettings
from hf_dataprep.io.location import Location, without_credentials
from hf_dataprep.io.source import Source, as_source

_MAX_FILE_BYTES = 256 << 20
_MAX_YAML_BYTES = 1 << 20
_MAX_YAML_VALUES = 100_000
_DOS_END_OF_FILE = b"\x1a"

SmallFile: TypeAlias = str | os.PathLike[str] | Source


def label_of(file: SmallFile) -> str:
    """For messages: as the user spelled it, without a URL's credentials."""
    given = os.fsdecode(as_source(file).location)
    return without_credentials(given) if "://" in given else given


def _content(file: SmallFile) -> Iterator[bytes]:
    source = as_source(file)
    location = Location.parse(source.location)
    label = label_of(file)
    line = 1
    try:
        with location.open() as stream:
            for data in OpenFile(stream, ReadSettings(encoding=source.encoding)).text():
                yield data
                line += data.count(b"\n")
    except DamagedFile as damage:
        raise DataprepError(f"{label}, line {line}: damaged file ({damage.cause}). Fetch or export it again.") from None
    except DataprepError as error:
        raise DataprepError(f"{label}: {error}") from None
    except OSError as error:
        cause = "No such file or directory" if isinstance(error, FileNotFoundError) else error.strerror or str(error)
        raise DataprepError(f"{label} cannot be read: {without_credentials(cause)}. Check the path.") from None


def read_start(file: SmallFile) -> bytes:
    """The first part of the content, as UTF-8, for telling what kind of file it is."""
    return next(_content(file), b"")


def read_text(file: SmallFile, max_bytes: int = _MAX_FILE_BYTES, keeps_invalid: bool = False) -> str:
    """However the file was compressed or encoded, with every line end as a newline.

    With `keeps_invalid`, bytes that cannot be decoded become lone surrogates.
    """
    content = bytearray()
    for data in _content(file):
        content += data
        if len(content) > max_bytes:
            raise DataprepError(f"{label_of(file)} is over the limit of {max_bytes >> 20} MB. Check the path.")
    content = content.removesuffix(_DOS_END_OF_FILE).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        return content.decode(errors="surrogateescape" if keeps_invalid else "strict")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise DataprepError(f"{label_of(file)}, line {line}: {INVALID_UTF8.reason}. {INVALID_UTF8.detail}") from None


def read_lines(file: SmallFile, max_bytes: int = _MAX_FILE_BYTES, keeps_invalid: bool = False) -> list[str]:
    return read_text(file, max_bytes, keeps_invalid).split("\n")


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, object]:
        if isinstance(node, yaml.MappingNode):  # a tag such as !!set can bring any node here
            _refuse_repeated_keys(node)
        return super().construct_mapping(node, deep)

    def construct_document(self, node: yaml.Node) -> object:
        _refuse_too_many_values(node)
        return super().construct_document(node)

    def construct_as_written(self, node: yaml.ScalarNode) -> int | float | str:
        """`007`, `1.10` and `2024-01-02` may be names, so a value is a number only if nothing is lost."""
        text = str(self.construct_scalar(node))
        for kind in (int, float):
            with suppress(ValueError):
                number = kind(text)
                if str(number) == text:
                    return number
        return text


for _tag in ("int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_as_written)


def _refuse_repeated_keys(mapping: yaml.MappingNode) -> None:
    """YAML would silently keep the last."""
    seen = set()
    for key, _ in mapping.value:
        if not isinstance(key, yaml.ScalarNode):
            continue
        if key.value in seen:
            raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} is repeated", problem_mark=key.start_mark)
        seen.add(key.value)


def _refuse_too_many_values(root: yaml.Node) -> None:
    """A few lines of aliases can stand for billions of values, or for themselves."""
    waiting = [root]
    count = 0
    while waiting:
        node = waiting.pop()
        if isinstance(node, yaml.ScalarNode):
            continue
        count += len(node.value)
        if count > _MAX_YAML_VALUES:
            raise yaml.MarkedYAMLError(problem=f"it holds over {_MAX_YAML_VALUES:,} values, aliases included")
        if isinstance(node, yaml.MappingNode):
            waiting.extend(child for key_and_value in node.value for child in key_and_value)
        else:
            waiting.extend(node.value)


def read_yaml(file: SmallFile) -> object:
    text = read_text(file, _MAX_YAML_BYTES)
    place = label_of(file)
    try:
        return yaml.load(text, _Loader)
    except RecursionError:
        cause = "it nests too deeply"
    except yaml.MarkedYAMLError as error:
        cause = error.problem or str(error).partition("\n")[0]
        if error.problem_mark:
            place += f", line {error.problem_mark.line + 1}"
    except (yaml.YAMLError, KeyError) as error:  # the last for `!!bool maybe`
        cause = str(error).partition("\n")[0]
    raise DataprepError(f"{place}: invalid YAML: {cause}. Correct it.")
