"""Finding a saved model or tokenizer: on disk, or else on the Hub."""

import os
import re
from pathlib import Path
from typing import Any

from hf_dataprep.errors import DataprepError


def local_folder(location: Any, kind: str, file_patterns: list[str], repo_type: str = "model") -> Path:
    """The folder itself, or a download of the files of a Hub repository that match."""
    if not isinstance(location, str | os.PathLike):
        raise DataprepError(f"Expected a {kind}, its folder or its Hub id; got {type(location).__name__}.")
    path = Path(location).expanduser()
    if path.is_dir():
        return path
    is_hub_id = isinstance(location, str) and re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", location)
    if not is_hub_id or path.exists() or (len(path.parts) > 1 and path.parent.is_dir()):
        raise DataprepError(f"{location} is not the folder of a {kind}. Check the path.")
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(str(location), allow_patterns=file_patterns, repo_type=repo_type))
    except Exception as error:  # HTTP, network and validation errors share no base class
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise DataprepError(f"{location} is not a folder, and did not open as a {kind} on the Hub: {cause}.") from None


def existing_paths(*arguments: Any) -> list[Path]:
    """Those of a job's arguments that are local files or folders, which its output must not replace."""
    paths = [Path(argument).expanduser() for argument in arguments if isinstance(argument, str | os.PathLike)]
    return [path for path in paths if os.path.exists(path)]
