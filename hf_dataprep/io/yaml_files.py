"""Mix files and recipes."""

from typing import Any

import yaml

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.small_files import SmallFile, read_lines
from hf_dataprep.io.source import as_source

MAX_BYTES, MAX_VALUES = 1 << 20, 100_000


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Refuses a repeated key, of which YAML would silently keep the last."""
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} is repeated", problem_mark=key.start_mark)
            seen.add(key.value if isinstance(key, yaml.ScalarNode) else None)
        return super().construct_mapping(node, deep)

    def construct_document(self, node: yaml.Node) -> Any:
        """A few lines of aliases can stand for billions of values, or for themselves."""
        waiting, count = [node], 0
        while waiting:
            value = waiting.pop().value
            for item in value if isinstance(value, list) else ():
                waiting += item if isinstance(item, tuple) else [item]
                count += 1
            if count > MAX_VALUES:
                raise yaml.MarkedYAMLError(problem=f"it holds over {MAX_VALUES:,} values, aliases included")
        return super().construct_document(node)

    def construct_as_written(self, node: yaml.ScalarNode) -> int | float | str:
        """`007`, `1.10` and `2024-01-02` may be names, so a value is a number only if nothing is lost."""
        text = str(self.construct_scalar(node))
        for kind in (int, float):
            try:
                if str(number := kind(text)) == text:
                    return number
            except ValueError:
                continue
        return text


for _tag in ("int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_as_written)


def read_yaml(file: SmallFile) -> Any:
    try:
        return yaml.load("\n".join(read_lines(file, MAX_BYTES)), _Loader)
    except (yaml.YAMLError, RecursionError, KeyError) as error:  # the last for `!!bool maybe`
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        cause = "it nests too deeply" if isinstance(error, RecursionError) else getattr(error, "problem", None)
        cause = cause or str(error).partition("\n")[0]
        raise DataprepError(f"{as_source(file).location}{place}: invalid YAML: {cause}. Correct it.") from None
