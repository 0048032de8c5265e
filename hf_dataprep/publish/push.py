"""`push`, and what it returns. The Hub's client is imported only when it is needed."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hf_dataprep.core.options import takes
from hf_dataprep.core.wording import counted
from hf_dataprep.errors import DataprepError
from hf_dataprep.publish.options import PushOptions

if TYPE_CHECKING:
    from huggingface_hub import CommitInfo

_MOST_NAMED = 8


@dataclass
class Pushed:
    """What was sent, or what a dry run would send.

    Attributes:
        url: The repository's address.
        files: Each file's size in bytes.
        usage: Code that loads the repository.
        commit: The Hub client's `CommitInfo`, or None after a dry run.
        deleted: The stale files that were removed.
        is_private: None after a dry run.
        notes: Such as what a model's own files tell of its text.
    """

    url: str
    files: dict[str, int]
    usage: str
    commit: "CommitInfo | None" = None
    deleted: Sequence[str] = ()
    is_private: bool | None = None
    notes: Sequence[str] = ()

    def __str__(self) -> str:
        if self.commit is None:
            heading = f"Would push {len(self.files)} files to {self.url}; nothing was sent."
            listing = [f"{size:>14,}  {name}" for name, size in self.files.items()]
            return "\n".join([heading, *listing, *self.notes])

        done = f"Pushed {len(self.files)} files"
        if self.deleted:
            done += f", and removed {counted(len(self.deleted), 'stale one')}"
        visibility = "private" if self.is_private else "public"
        lines = [f"{done}: {self.url} ({visibility})"]
        if self.deleted:
            more = ", ..." if len(self.deleted) > _MOST_NAMED else ""
            lines.append(f"Removed: {', '.join(self.deleted[:_MOST_NAMED])}{more}")
        if self.commit.pr_url:
            lines.append(f"Pull request: {self.commit.pr_url}")
        return "\n".join([*lines, *self.notes, "", self.usage])


@takes(PushOptions)
def push(options: PushOptions) -> Pushed:
    """Publish a job's result, its folder, a `DSIRModel` or a `ManaTokenizer`.

    `push_to_hub` on either class does the same, with `private=False` in place of `public=True`. That of
    `datasets` does not look for keys and tokens.

    It sends the files that `report.json` lists, of which there may be 10,000. It removes the files that our last push
    listed and this one lacks, and those that would mix with ours:

    | A push of | Removes |
    |---|---|
    | A dataset | Older Parquet files of the same splits, and their stale sizes in `dataset_infos.json` and the card |
    | A tokenizer | An older tokenizer's files, such as `vocab.json`, `merges.txt` and `tokenizer.model` |
    | A model | The weights that transformers would load, an adapter, and an older `generation_config.json` |
    | An adapter | An older adapter |

    A passing fault, such as a rate limit or 90 seconds of silence, is tried again up to four times. A push of over 90
    changed files should keep Xet on, or they all go in one commit, which the Hub may give up on.

    In a card that we did not write, our section follows the text, and our metadata replaces that of the same keys,
    apart from tags and task categories. In any card, comments in the metadata and edits to the default config are lost.
    They stay in the repository's history, or in `DIR.kept-1` when a job writes over its folder.

    Example:
        print(hd.push("picked", "me/legal-text", license="cc-by-4.0"))
    """
    from hf_dataprep.publish.upload import Upload

    with _as_folder(options.artifact) as folder:
        upload = Upload(folder, options)
        commit = None if options.dry_run else upload.send()
        return Pushed(
            upload.url, upload.sizes(), upload.usage(), commit, sorted(upload.deleted), upload.is_private, upload.notes
        )


@contextmanager
def _as_folder(artifact: Any) -> Iterator[Path]:
    """Anything that is not a folder yet is saved to a temporary one. Our model and tokenizer offer `_as_result`."""
    if isinstance(artifact, str | os.PathLike):
        yield Path(artifact).expanduser()
        return
    result = artifact._as_result() if hasattr(artifact, "_as_result") else artifact
    if not (hasattr(result, "report") and hasattr(result, "save")):
        message = f"push takes a job's result or folder, or our model or tokenizer; got {type(artifact).__name__}."
        if hasattr(artifact, "save_pretrained"):  # perhaps one of ours, opened with its saved code
            message += (
                " Open its folder with `hd.DSIRModel.from_pretrained` or `hd.ManaTokenizer.from_pretrained`, or push "
                "the folder."
            )
        raise DataprepError(message)
    with tempfile.TemporaryDirectory(prefix="hf-dataprep-") as scratch:
        yield result.save(Path(scratch) / "folder")
