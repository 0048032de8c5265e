"""Which files a push sends, and which it removes from the repository."""

import json
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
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
_MOST_FILES = 10_000  # in one folder of a repository

_TOKENIZER_FILES = (
    "added_tokens.json",
    "special_tokens_map.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
    "tekken.json",
    "chat_template.jinja",
    "additional_chat_templates/*.jinja",
)
_WEIGHT_FILES = ("model.safetensors", "model-*-of-*.safetensors", "model.safetensors.index.json", "adapter_config.json")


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
    def data_files(self) -> list[str]:
        return [name for name in self.files if _OUTPUT_FILE.fullmatch(name)]

    @property
    def splits(self) -> list[str]:
        return list(dict.fromkeys(match["split"] for match in map(_OUTPUT_FILE.fullmatch, self.files) if match))

    @property
    def repo_type(self) -> Literal["dataset", "model"]:
        return "dataset" if self.data_files else "model"

    def sizes(self) -> dict[str, int]:
        return {name: path.stat().st_size for name, path in self.files.items()}

    def stale_model_files(self, remote_names: Iterable[str], pushed_before: Collection[str]) -> list[str]:
        """What our last push listed, and the files of an older tokenizer or model, which would mix with ours."""
        patterns: list[str] = []
        if "tokenizer.json" in self.files:
            patterns += _TOKENIZER_FILES
        if any(name.endswith(".safetensors") for name in self.files):
            patterns += _WEIGHT_FILES

        def is_replaced(name: str) -> bool:
            return name in pushed_before or any(fnmatchcase(name, pattern) for pattern in patterns)

        return [name for name in remote_names if name not in self.files and is_replaced(name)]


def _listed_files(folder: Path) -> dict[str, Path]:
    names = [str(name) for name in read_report(folder)["files"]]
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


def listed_names(*listings: str | None) -> set[str]:
    """The files that a remote report or mark lists. One that is damaged, or another tool's, lists none."""
    names: set[str] = set()
    for listing in filter(None, listings):
        with suppress(ValueError, LookupError, TypeError):
            names.update(json.loads(listing)["files"])
    return names
