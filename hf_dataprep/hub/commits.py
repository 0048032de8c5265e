"""Cuts a push into commits that the Hub can take in time, after each of which the repository is fit to read.

A small push is one commit. A large dataset goes by way of a hidden folder, which no config's pattern matches:

    commits that                           meanwhile, `load_dataset` gives
    1. add the new rows, hidden            the old rows
    2. point the card at them              the new rows
    3. replace the files in `data/`        the new rows
    4. point the card back at `data/`      the new rows
    5. and remove the hidden folder

The Hub stores a file's content once, so the second copy costs no upload.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete

from hf_dataprep.cards.render import CARD_FILE
from hf_dataprep.io.storage.ownership import REPORT_FILE, UNFINISHED

MOST_OPERATIONS = 90  # the Hub advises under 100 files, and gives a commit up after a minute
STAGING_FOLDER = ".hf-dataprep-staging"

_MODEL_CONFIG = "config.json"
_LAST_FILES = (CARD_FILE, REPORT_FILE, _MODEL_CONFIG)  # through which a reader finds the others

Commit = list[CommitOperation]


@dataclass
class Push:
    files: dict[str, Path | bytes]
    data_files: Sequence[str]
    stale_files: Sequence[str]
    remote_names: Sequence[str]
    staged_card: Callable[[str], str]  # the card, with our splits in the given folder
    staging_name: str  # a new one, since the card may point at what an interrupted push left
    _additions: dict[str, CommitOperationAdd] = field(init=False)

    def __post_init__(self) -> None:
        self._additions = {name: CommitOperationAdd(name, content) for name, content in self.files.items()}

    def commits(self) -> list[Commit]:
        deletions: Commit = [CommitOperationDelete(name) for name in self.stale_files]
        leftovers = self._leftovers(self.remote_names)
        if len(self.files) + len(deletions) + len(leftovers) <= MOST_OPERATIONS:
            return [[*self._additions.values(), *deletions, *leftovers]]

        last: Commit = [addition for name, addition in self._additions.items() if name in _LAST_FILES]
        others: Commit = [addition for name, addition in self._additions.items() if name not in _LAST_FILES]
        mark = self._mark()
        if self.data_files:
            folder = f"{STAGING_FOLDER}/{self.staging_name}"
            staged: Commit = [CommitOperationAdd(f"{folder}/{name}", self.files[name]) for name in self.data_files]
            first: list[Commit] = [
                *_in_batches(staged),
                [CommitOperationAdd(CARD_FILE, self.staged_card(folder).encode()), mark],
            ]
            leftovers = self._leftovers([UNFINISHED, f"{folder}/"])
        else:
            # A model has no such detour. Without its config it does not load, which is better than with mixed weights.
            has_config = _MODEL_CONFIG in self.remote_names and _MODEL_CONFIG in self.files
            first = [[mark, CommitOperationDelete(_MODEL_CONFIG)] if has_config else [mark]]
            leftovers = self._leftovers([UNFINISHED])
        return [*first, *_in_batches([*deletions, *others]), [*last, *leftovers]]

    def _mark(self) -> CommitOperationAdd:
        """It stops our own jobs from reading the files in `data/`, and tells a later push which files are ours."""
        listed = sorted({*self.files, *self.stale_files})
        content = {"note": "A push was replacing these files. Push again to finish.", "files": listed}
        return CommitOperationAdd(UNFINISHED, json.dumps(content, indent=2).encode())

    def _leftovers(self, names: Sequence[str]) -> Commit:
        deletions: Commit = []
        if UNFINISHED in names:
            deletions.append(CommitOperationDelete(UNFINISHED))
        if any(name.startswith(f"{STAGING_FOLDER}/") for name in names):
            deletions.append(CommitOperationDelete(f"{STAGING_FOLDER}/", is_folder=True))
        return deletions


def _in_batches(operations: Commit) -> Iterator[Commit]:
    for start in range(0, len(operations), MOST_OPERATIONS):
        yield operations[start : start + MOST_OPERATIONS]
