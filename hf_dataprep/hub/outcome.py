"""What a push returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from huggingface_hub import CommitInfo

_MOST_NAMED = 8


@dataclass
class Pushed:
    """What was sent, or what a dry run would send."""

    url: str
    files: dict[str, int]  # each file's size in bytes
    usage: str  # code that loads the repository
    commit: "CommitInfo | None" = None  # None after a dry run
    deleted: Sequence[str] = ()
    is_private: bool | None = None
    notes: Sequence[str] = ()  # such as what a model's own files tell of its text

    def __str__(self) -> str:
        if self.commit is None:
            heading = f"Would push {len(self.files)} files to {self.url}; nothing was sent."
            listing = [f"{size:>14,}  {name}" for name, size in self.files.items()]
            return "\n".join([heading, *listing, *self.notes])

        done = f"Pushed {len(self.files)} files"
        if self.deleted:
            done += f", and removed {len(self.deleted)} stale ones"
        visibility = "private" if self.is_private else "public"
        lines = [f"{done}: {self.url} ({visibility})"]
        if self.deleted:
            more = ", ..." if len(self.deleted) > _MOST_NAMED else ""
            lines.append(f"Removed: {', '.join(self.deleted[:_MOST_NAMED])}{more}")
        if self.commit.pr_url:
            lines.append(f"Pull request: {self.commit.pr_url}")
        return "\n".join([*lines, *self.notes, "", self.usage])
