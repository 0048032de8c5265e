"""Names and messages that are fit to show or to publish."""

import os
import re
import sys
from urllib.parse import urlsplit

_PASSWORD = r"(?<=://)[^/\s]*@"
_QUERY = r"(?<=\w)\?\w+=[^\s'\"]*"
_FOLDERS_OF_AN_ABSOLUTE_PATH = r"""(?<![\w:/.<])(?:/|~/|[A-Z]:\\|[A-Z]:/(?!/))(?:[^/\\'"\n]*[/\\])+"""
_SLASH_BEFORE_A_DRIVE = r"^/(?=[A-Za-z]:)"


def path_in_file_url(url: str) -> str:
    """The path that `file://` or `local://` names. On Windows, `file:///C:/data` is `C:/data`."""
    path = url.partition("://")[2].removeprefix("localhost")
    return re.sub(_SLASH_BEFORE_A_DRIVE, "", path) if sys.platform == "win32" else path


def public_name(location: str | os.PathLike[str]) -> str:
    """A name for a report that may be published: no absolute path, password or query string."""
    text = os.fsdecode(location).rpartition("::")[2]
    if text.startswith("file://"):
        text = path_in_file_url(text)
    text = text.encode(errors="replace").decode()  # a file's name need not be valid Unicode
    if "://" in text:
        url = urlsplit(text)
        host = url.netloc.rpartition("@")[2]
        return f"{url.scheme}://{host}{url.path}"
    path = os.path.abspath(text)
    working_folder = os.path.join(os.getcwd(), "")
    if os.path.normcase(os.path.join(path, "")).startswith(os.path.normcase(working_folder)):
        return path[len(working_folder) :].replace(os.sep, "/") or "."
    return os.path.basename(path)


def without_credentials(text: str) -> str:
    """The URLs in `text` lose their passwords and queries."""
    return re.sub(f"{_PASSWORD}|{_QUERY}", "", text)


def without_secrets(message: str) -> str:
    """A message to publish: URLs lose their credentials, and absolute paths their folders."""
    message = without_credentials(message.replace("file://", ""))
    return re.sub(_FOLDERS_OF_AN_ABSOLUTE_PATH, "", message)
