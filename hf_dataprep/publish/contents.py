"""Which files a push sends, and what it changes in the card: where its code loads from, choices, and configs."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from huggingface_hub import constants

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.card_edits import OUR_SECTION, Card, as_list
from hf_dataprep.io.guard import CARD_FILE, PRIVATE_PAGE, REPORT_FILE, is_empty_dataset
from hf_dataprep.publish.cards import PLACEHOLDER, fit_to_push, split_entries
from hf_dataprep.publish.options import PushOptions
from hf_dataprep.publish.privacy import what_it_reveals
from hf_dataprep.publish.reports import read_report

_OUTPUT_FILE = re.compile(r"data/(?P<split>.+)-\d{5}-of-\d{5}\.parquet")
_HUB_TOKEN = re.compile(r"\bhf_[A-Za-z0-9]{30,}")
_IN_PLACE_OF_A_TOKEN = "[token removed]"
_SHORTEST_TOKEN = 9  # a shorter one could be an ordinary word of the card
_MOST_FILES = 10_000  # in one folder of a repository

_PYTHON_BLOCK = re.compile(r"```python\n(?P<code>.*?)```", re.DOTALL)
# In a snippet, where a call names the repository. It may do so through a variable.
_LOADING_CALL = re.compile(rf'(\(|model=)"{PLACEHOLDER}"|hf_hub_download\(location, name')
_NO_FILE = "a-push-is-unfinished"  # `load_dataset` fails with this name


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
        with path.open("rb") as file:
            if file.read(len(PRIVATE_PAGE)) == PRIVATE_PAGE.encode():
                raise DataprepError(f"{folder}: {name} is a page of private rows. Write the folder again.")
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


def for_repository(content: str, repo_id: str, revision: str | None) -> Card:
    """A folder's card, whose snippets then load from the Hub."""
    if revision not in (None, constants.DEFAULT_REVISION):
        content = _LOADING_CALL.sub(lambda call: f"{call[0]}, revision={json.dumps(revision)}", content)
    return Card.parse(content.replace(f'"{PLACEHOLDER}"', f'"{repo_id}"'), "the folder's README.md").as_pushed()


def with_choices(card: Card, options: PushOptions) -> Card:
    tags = as_list(card.metadata.get("tags"))
    choices = {
        "license": options.license,
        "language": list(options.language or ()),
        "tags": [*tags, *(tag for tag in options.tags or () if tag not in tags)],
    }
    return replace(card, metadata={**card.metadata, **{key: value for key, value in choices.items() if value}})


def default_config(card: Card, splits: Sequence[str]) -> Mapping[str, Any]:
    """Of a folder's card, where it comes first. The files are those that we send, whatever the card says by now."""
    stated = card.configs[0] if card.configs else {}
    return {**stated, "config_name": "default", "data_files": split_entries(splits)}


def with_configs(card: Card, configs: Sequence[Mapping[str, Any]]) -> Card:
    by_name = {config.get("config_name"): config for config in configs}
    # The default config's sizes are stale now, and would stop the dataset from loading.
    sizes = [entry for entry in as_list(card.metadata.get("dataset_info")) if _is_of_another_config(entry)]
    return replace(card, metadata={**card.metadata, "configs": [*by_name.values()], "dataset_info": sizes or None})


def with_splits_withdrawn(card: Card, splits: Sequence[str]) -> Card:
    default, *others = card.configs
    entries = [entry | {"path": _NO_FILE} if entry["split"] in splits else entry for entry in default["data_files"]]
    return with_configs(card, [{**default, "data_files": entries}, *others])


def usage_of(card: Card) -> str:
    """The first Python block of our section."""
    section = OUR_SECTION.search(card.text)
    block = _PYTHON_BLOCK.search(section[0]) if section else None
    return block["code"].rstrip() if block else ""


def _is_of_another_config(entry: object) -> bool:
    return isinstance(entry, dict) and entry.get("config_name", "default") != "default"
