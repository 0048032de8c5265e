"""The layout of the folder that holds checkpoints.

runs/<run name>/                    until that run's output is written
scores/<inputs>-<their version>/    small values that later runs on the same inputs reuse
"""

import os
from contextlib import suppress
from dataclasses import dataclass

from hf_dataprep.io.storage.location import Location

DEFAULT_NAME = ".hf-dataprep-work"


@dataclass(frozen=True)
class WorkFolder:
    location: Location

    def run(self, name: str) -> Location:
        return self.location / "runs" / name

    def scores(self, inputs: str, version: str) -> Location:
        """Both arguments are fingerprints. Scores of other versions of these inputs are of no more use, so they go."""
        scores = self.location / "scores"
        current = f"{inputs}-{version}"
        for name in scores.names():
            if name.startswith(f"{inputs}-") and name != current:
                (scores / name).remove_folder()
        return scores / current

    def kept_bytes(self) -> int:
        scores = self.location / "scores"
        if scores.filesystem is not None:
            return int(scores.filesystem.du(scores.path)) if scores.names() else 0
        total = 0
        for name in scores.files():
            with suppress(FileNotFoundError):  # another run may be tidying up
                total += os.path.getsize((scores / name).path)
        return total

    def remove_if_empty(self) -> None:
        if not self.location.is_local:
            return
        for folder in (self.location / "runs", self.location / "scores", self.location):
            with suppress(OSError):
                os.rmdir(folder.path)
