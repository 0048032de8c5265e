"""Mix files and recipes."""

from pathlib import Path
from typing import Any

import yaml

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.streams import read_lines


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} is repeated", problem_mark=key.start_mark)
            seen.add(key.value if isinstance(key, yaml.ScalarNode) else None)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> Any:
    try:
        return yaml.load("\n".join(read_lines(path)), _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place, cause = (
            f", line {mark.line + 1}" if mark else "",
            getattr(error, "problem", None) or type(error).__name__,
        )
        raise DataprepError(f"{path}{place}: invalid YAML: {cause}. Correct it.") from None
