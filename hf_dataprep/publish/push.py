"""`push`: what to send, where to, and what comes back. The Hub's client is imported only when it is needed."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Protocol, cast

from hf_dataprep.core.options import WRITING, Option, Options, takes
from hf_dataprep.errors import DataprepError

if TYPE_CHECKING:
    from huggingface_hub import CommitInfo

    from hf_dataprep.selection.auto import DSIRModel
    from hf_dataprep.tokenizer.mana import ManaTokenizer


# ---
# The licence ids that the Hub accepts in a card.


# As far as we know them. One that is not here is put to the Hub itself.
KNOWN_LICENSES = """
    afl-3.0 agpl-3.0 apache-2.0 apple-amlr apple-ascl artistic-2.0 bigcode-openrail-m bigscience-bloom-rail-1.0
    bigscience-openrail-m bsd bsd-2-clause bsd-3-clause bsd-3-clause-clear bsl-1.0 c-uda cc cc-by-2.0 cc-by-2.5
    cc-by-3.0 cc-by-4.0 cc-by-nc-2.0 cc-by-nc-3.0 cc-by-nc-4.0 cc-by-nc-nd-3.0 cc-by-nc-nd-4.0 cc-by-nc-sa-2.0
    cc-by-nc-sa-3.0 cc-by-nc-sa-4.0 cc-by-nd-4.0 cc-by-sa-3.0 cc-by-sa-4.0 cc0-1.0 cdla-permissive-1.0
    cdla-permissive-2.0 cdla-sharing-1.0 creativeml-openrail-m deepfloyd-if-license ecl-2.0 epl-1.0 epl-2.0 etalab-2.0
    eupl-1.1 eupl-1.2 gemma gfdl gpl gpl-2.0 gpl-3.0 isc lgpl lgpl-2.1 lgpl-3.0 lgpl-lr llama2 llama3 llama3.1 llama3.2
    llama3.3 llama4 lppl-1.3c mit mpl-2.0 ms-pl ncsa odbl odc-by ofl-1.1 openrail openrail++ osl-3.0 other pddl
    postgresql unknown unlicense wtfpl zlib
""".split()


# ---
# What to push, where to, and how.


# The commands that can push what they wrote take these two as well.
Public = Annotated[bool, Option("Push to a public repository. A new one is private otherwise.", topic=WRITING)]
License = Annotated[
    str | None, Option("The licence for the Hub's card, such as apache-2.0.", metavar="ID", topic=WRITING)
]


@dataclass(frozen=True)
class PushOptions(Options):
    # The command declares these two itself, as its arguments.
    artifact: Annotated[
        object,
        Option("A job's result, its folder, a DSIRModel or a ManaTokenizer.", role="artifact", is_python_only=True),
    ]
    repo_id: Annotated[str, Option("OWNER/NAME.", is_python_only=True)]
    _: KW_ONLY
    public: Public = False
    revision: Annotated[str | None, Option("Push to this branch, which is made if need be.", metavar="BRANCH")] = None
    create_pr: Annotated[bool, Option("Open a pull request.")] = False
    commit_message: Annotated[str | None, Option("The commit's subject.", metavar="TEXT")] = None
    commit_description: Annotated[str | None, Option("The commit's body.", is_python_only=True)] = None
    license: License = None
    language: Annotated[Sequence[str] | None, Option("The card's languages, as codes such as fa.", metavar="CODE")] = (
        None
    )
    tags: Annotated[Sequence[str] | None, Option("More tags for the card.", is_python_only=True)] = None
    token: Annotated[
        str | bool | None,
        Option("A write token. By default, the one that you logged in with.", role="runtime", is_python_only=True),
    ] = field(default=None, repr=False)
    dry_run: Annotated[bool, Option("List the files, and send nothing.")] = False

    def __post_init__(self) -> None:
        if isinstance(self.language, str):
            object.__setattr__(self, "language", [self.language])
        super().__post_init__()
        check_repo_id(self.repo_id)
        object.__setattr__(self, "license", checked_license(self.license, self.token, may_ask=not self.dry_run))


def checked_license(given: str | None, token: str | bool | None = None, may_ask: bool = True) -> str | None:
    """The id as the Hub spells it."""
    if not given:
        return None
    license = "-".join(given.lower().split())
    if license not in KNOWN_LICENSES:
        from hf_dataprep.publish.requests import check_unknown_license

        check_unknown_license(license, token, may_ask)
    return license


def check_repo_id(repo_id: str) -> None:
    from huggingface_hub.errors import HFValidationError
    from huggingface_hub.utils import validate_repo_id

    try:
        validate_repo_id(repo_id)
    except HFValidationError:
        raise DataprepError(f"{repo_id!r} is not a repository id. The form is OWNER/NAME.") from None


# ---
# What a push returns.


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


# ---
# `push`.


class _Savable(Protocol):
    def save(self, folder: Path) -> object: ...


@takes(PushOptions)
def push(options: PushOptions) -> Pushed:
    """Publish a job's result, its folder, a `DSIRModel` or a `ManaTokenizer`.

    In a repository that exists, our earlier files and our part of the card are replaced, and the rest is kept.

    Example:
        print(hd.push("picked", "me/legal-text", license="cc-by-4.0"))
    """
    from hf_dataprep.publish.upload import Upload

    with _as_folder(options.artifact) as folder:
        upload = Upload(folder, options)
        return upload.preview() if options.dry_run else upload.send()


@contextmanager
def _as_folder(artifact: object) -> Iterator[Path]:
    """Anything that is not a folder yet is saved to a temporary one."""
    if isinstance(artifact, str | os.PathLike):
        yield Path(artifact).expanduser()
        return
    result = _as_result(cast("DSIRModel", artifact))
    with tempfile.TemporaryDirectory(prefix="hf-dataprep-") as scratch:
        folder = Path(scratch) / "folder"
        result.save(folder)
        yield folder


def _as_result(artifact: object) -> _Savable:
    """Kinds are told by their attributes, since an object loaded as remote code has a class of its own."""
    if hasattr(artifact, "report") and hasattr(artifact, "save"):
        return cast(_Savable, artifact)
    if hasattr(artifact, "target_counts"):
        from hf_dataprep.selection.fitting import as_result

        return as_result(cast("DSIRModel", artifact))
    if isinstance(getattr(artifact, "spec", None), dict) and hasattr(artifact, "save_pretrained"):
        from hf_dataprep.tokenizer.publishing import TokenizerArtifact

        return TokenizerArtifact(cast("ManaTokenizer", artifact))
    raise DataprepError(
        f"push takes a job's result or folder, or our model or tokenizer; got {type(artifact).__name__}."
    )
