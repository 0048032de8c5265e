"""Which files a push sends, and which it removes from the repository."""

import json
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

from hf_dataprep.cards.render import CARD_FILE
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.output.reports import read_report
from hf_dataprep.io.storage.ownership import REPORT_FILE

_OUTPUT_FILE = re.compile(r"data/(?P<split>.+)-\d{5}-of-\d{5}\.parquet")
_HUB_TOKEN = re.compile(r"\bhf_[A-Za-z0-9]{30,}")
_IN_PLACE_OF_A_TOKEN = "[token removed]"
_SHORTEST_TOKEN = 9  # a shorter one could be an ordinary word of the card


@dataclass(frozen=True)
class Contents:
    """The files that a folder's report lists. Whatever else lies in the folder stays behind."""

    files: dict[str, Path]
    card: str  # the text of these two, without Hub tokens
    report: str

    @classmethod
    def read(cls, folder: Path, token: str | None) -> "Contents":
        files = _listed_files(folder)
        card = _read_without_tokens(files[CARD_FILE], token)
        report = _read_without_tokens(files[REPORT_FILE], token)
        return cls(files, card, report)

    @property
    def repo_type(self) -> Literal["dataset", "model"]:
        return "dataset" if self._splits() else "model"

    def sizes(self) -> dict[str, int]:
        return {name: path.stat().st_size for name, path in self.files.items()}

    def stale_files(self, remote_names: Iterable[str], remote_report: str | None) -> list[str]:
        """The remote files that these replace: what our last push listed, and output files of the same splits."""
        pushed_before = _names_in_report(remote_report)
        splits = self._splits()
        return [
            name
            for name in remote_names
            if name not in self.files and (name in pushed_before or _split_of(name) in splits)
        ]

    def _splits(self) -> set[str]:
        return {split for split in map(_split_of, self.files) if split is not None}


def _split_of(name: str) -> str | None:
    match = _OUTPUT_FILE.fullmatch(name)
    return match["split"] if match else None


def _listed_files(folder: Path) -> dict[str, Path]:
    names = [str(name) for name in read_report(folder)["files"]]
    if CARD_FILE not in names or REPORT_FILE not in names:
        raise DataprepError(f"{folder / REPORT_FILE} does not list the folder's files. Write the folder again.")

    files = {}
    for name in names:
        path = folder.resolve() / name
        if PurePosixPath(name).is_absolute() or path.resolve() != path:
            raise DataprepError(f"{folder}: {name} is a link, or lies outside the folder. Put the file itself there.")
        if not path.is_file():
            raise DataprepError(f"{folder}: {name} is missing. Write the folder again.")
        files[name] = path
    return files


def _read_without_tokens(path: Path, token: str | None) -> str:
    """Removes whatever looks like a Hub token, and the `token` in use, which may look different."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise DataprepError(f"{path} is not in UTF-8. Save it so, or write the folder again.") from None
    text = _HUB_TOKEN.sub(_IN_PLACE_OF_A_TOKEN, text)
    if token is not None and len(token) >= _SHORTEST_TOKEN:
        text = text.replace(token, _IN_PLACE_OF_A_TOKEN)
    return text


def _names_in_report(report: str | None) -> Collection[str]:
    """A remote report may be absent, damaged or another tool's. Then it lists nothing."""
    if report is None:
        return set()
    try:
        return set(json.loads(report)["files"])
    except (ValueError, LookupError, TypeError):
        return set()
