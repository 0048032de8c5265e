"""Finding a saved model or tokenizer: on disk, or else on the Hub."""

import os
import re
from pathlib import Path
from typing import Literal

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.storage.hub_quota import patiently

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def local_folder(
    given: object, kind: str, file_patterns: list[str], repo_type: Literal["model", "dataset"] = "model"
) -> Path:
    """The folder itself, or a download of those files of a Hub repository that match. `kind` is for messages."""
    if not isinstance(given, str | os.PathLike):
        raise DataprepError(f"Expected a {kind}, its folder or its Hub id; got {type(given).__name__}.")
    path = Path(given).expanduser()
    if path.is_dir():
        return path
    if not isinstance(given, str) or not may_be_hub_id(given):
        raise DataprepError(f"{given} is not the folder of a {kind}. Check the path.")

    from huggingface_hub import snapshot_download

    try:
        return Path(patiently(lambda: snapshot_download(given, allow_patterns=file_patterns, repo_type=repo_type)))
    except Exception as error:  # HTTP, network and validation errors share no base class
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise DataprepError(f"{given} is not a folder, and did not open as a {kind} on the Hub: {cause}.") from None


def may_be_hub_id(name: str) -> bool:
    """A mistyped local path should not be sent to the Hub."""
    path = Path(name)
    is_in_local_folder = len(path.parts) > 1 and path.parent.is_dir()
    return bool(_HUB_ID.fullmatch(name)) and not path.exists() and not is_in_local_folder
