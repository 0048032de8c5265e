"""The small JSON files of a saved folder: reports and configs."""

import json
from pathlib import Path
from typing import Any

from hf_dataprep.errors import DataprepError


def write_json(path: Path, content: object) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8", newline="\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())  # in UTF-8 or UTF-16, with or without a mark
    except (ValueError, RecursionError) as error:
        raise DataprepError(f"{path} is damaged: {error}. Fetch or write it again.") from None
    if not isinstance(content, dict):
        raise DataprepError(f"{path} is damaged: it holds no JSON object. Fetch or write it again.")
    return content
