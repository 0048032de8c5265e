"""Mix files and recipes."""

from collections.abc import Hashable
from contextlib import suppress

import yaml

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.sources.small_files import SmallFile, label_of, read_text

MAX_BYTES = 1 << 20
MAX_VALUES = 100_000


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
        if count > MAX_VALUES:
            raise yaml.MarkedYAMLError(problem=f"it holds over {MAX_VALUES:,} values, aliases included")
        if isinstance(node, yaml.MappingNode):
            waiting.extend(child for key_and_value in node.value for child in key_and_value)
        else:
            waiting.extend(node.value)


def read_yaml(file: SmallFile) -> object:
    text = read_text(file, MAX_BYTES)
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
