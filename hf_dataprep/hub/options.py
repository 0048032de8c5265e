"""What to push, where to, and how."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated

from hf_dataprep.errors import DataprepError
from hf_dataprep.hub.licenses import KNOWN_LICENSES
from hf_dataprep.options import Option, Options
from hf_dataprep.options.common import WRITING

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
        from hf_dataprep.hub.validation import check_unknown_license

        check_unknown_license(license, token, may_ask)
    return license


def check_repo_id(repo_id: str) -> None:
    from huggingface_hub.errors import HFValidationError
    from huggingface_hub.utils import validate_repo_id

    try:
        validate_repo_id(repo_id)
    except HFValidationError:
        raise DataprepError(f"{repo_id!r} is not a repository id. The form is OWNER/NAME.") from None
