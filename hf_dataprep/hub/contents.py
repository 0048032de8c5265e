"""Which files a push sends."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

from hf_dataprep.cards.render import fit_to_push
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.output.privacy import what_it_reveals
from hf_dataprep.io.output.reports import read_report
from hf_dataprep.io.storage.ownership import CARD_FILE, REPORT_FILE, is_empty_dataset

_OUTPUT_FILE = re.compile(r"data/(?P<split>.+)-\d{5}-of-\d{5}\.parquet")
_HUB_TOKEN = re.compile(r"\bhf_[A-Za-z0-9]{30,}")
_IN_PLACE_OF_A_TOKEN = "[token removed]"
_SHORTEST_TOKEN = 9  # a shorter one could be an ordinary word of the card
_MOST_FILES = 10_000  # in one folder of a repository


@dataclass(frozen=True)
class Contents:
    """The files that a folder's report lists. Whatever else lies in the folder stays behind."""

    folder: Path
    files: dict[str, Path]
    card: str  # the text of these two, as it may be published
    report: str
    notes: list[str]  # for whoever pushes it

    @classmethod
    def read(cls, folder: Path, token: str | None) -> "Contents":
        saved = read_report(folder)
        if is_empty_dataset(saved):
            raise DataprepError("The result has no rows, so it is not pushed. Check the job's input and options.")
        files = _listed_files(folder, [str(name) for name in saved["files"]])
        report, card = fit_to_push(saved, _read_card(files[CARD_FILE]))
        notes = what_it_reveals(report)
        if report is not saved:
            notes.append("The folder's card may quote its inputs, so a plain text goes between the marks instead.")
        report_text = json.dumps(report, indent=2, ensure_ascii=False) + "\n"
        return cls(folder, files, _without_tokens(card, token), _without_tokens(report_text, token), notes)

    @property
    def data_files(self) -> list[str]:
        return [name for name in self.files if _OUTPUT_FILE.fullmatch(name)]

    @property
    def splits(self) -> list[str]:
        return list(dict.fromkeys(match["split"] for match in map(_OUTPUT_FILE.fullmatch, self.files) if match))

    @property
    def repo_type(self) -> Literal["dataset", "model"]:
        return "dataset" if self.data_files else "model"

    def sizes(self, card: str) -> dict[str, int]:
        on_disk = {name: path.stat().st_size for name, path in self.files.items()}
        return on_disk | {CARD_FILE: len(card.encode()), REPORT_FILE: len(self.report.encode())}


def _listed_files(folder: Path, names: list[str]) -> dict[str, Path]:
    if CARD_FILE not in names or REPORT_FILE not in names:
        raise DataprepError(f"{folder / REPORT_FILE} does not list the folder's files. Write the folder again.")
    if len(names) > _MOST_FILES:
        raise DataprepError(f"{folder} has {len(names):,} files, and the Hub takes {_MOST_FILES:,}. Make it in parts.")

    files = {}
    for name in names:
        path = folder.resolve() / name
        if PurePosixPath(name).is_absolute() or path.resolve() != path:
            raise DataprepError(f"{folder}: {name} is a link, or lies outside the folder. Put the file itself there.")
        if not path.is_file():
            raise DataprepError(f"{folder}: {name} is missing. Write the folder again.")
        files[name] = path
    return files


def _read_card(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise DataprepError(f"{path} is not in UTF-8. Save it so, or write the folder again.") from None


def _without_tokens(text: str, token: str | None) -> str:
    """Removes whatever looks like a Hub token, and the `token` in use, which may look different."""
    text = _HUB_TOKEN.sub(_IN_PLACE_OF_A_TOKEN, text)
    if token is not None and len(token) >= _SHORTEST_TOKEN:
        text = text.replace(token, _IN_PLACE_OF_A_TOKEN)
    return text


def listed_names(*listings: str | None) -> set[str]:
    """The files that a remote report or mark lists. One that is damaged, or another tool's, lists none."""
    names: set[str] = set()
    for listing in filter(None, listings):
        with suppress(ValueError, LookupError, TypeError):
            names.update(json.loads(listing)["files"])
    return names
