"""What to push, where to, and how. Every command imports this, so the Hub's client is imported only when needed."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated

from hf_dataprep.core.options import WRITING, Option, Options
from hf_dataprep.errors import DataprepError, suggest

# The licence ids that the Hub accepts in a card, as far as we know them.
_KNOWN_LICENSES = """
    afl-3.0 agpl-3.0 apache-2.0 apple-amlr apple-ascl artistic-2.0 bigcode-openrail-m bigscience-bloom-rail-1.0
    bigscience-openrail-m bsd bsd-2-clause bsd-3-clause bsd-3-clause-clear bsl-1.0 c-uda cc cc-by-2.0 cc-by-2.5
    cc-by-3.0 cc-by-4.0 cc-by-nc-2.0 cc-by-nc-3.0 cc-by-nc-4.0 cc-by-nc-nd-3.0 cc-by-nc-nd-4.0 cc-by-nc-sa-2.0
    cc-by-nc-sa-3.0 cc-by-nc-sa-4.0 cc-by-nd-4.0 cc-by-sa-3.0 cc-by-sa-4.0 cc0-1.0 cdla-permissive-1.0
    cdla-permissive-2.0 cdla-sharing-1.0 creativeml-openrail-m deepfloyd-if-license ecl-2.0 epl-1.0 epl-2.0 etalab-2.0
    eupl-1.1 eupl-1.2 gemma gfdl gpl gpl-2.0 gpl-3.0 isc lgpl lgpl-2.1 lgpl-3.0 lgpl-lr llama2 llama3 llama3.1 llama3.2
    llama3.3 llama4 lppl-1.3c mit mpl-2.0 ms-pl ncsa odbl odc-by ofl-1.1 openrail openrail++ osl-3.0 other pddl
    postgresql unknown unlicense wtfpl zlib
""".split()

# The commands that can push what they wrote take these three as well.
Public = Annotated[bool, Option("Push to a public repository. A new one is private otherwise.", topic=WRITING)]
License = Annotated[
    str | None, Option("The licence for the Hub's card, such as apache-2.0.", metavar="ID", topic=WRITING)
]
AllowSecrets = Annotated[bool, Option("Push even if a row holds a private key or an access token.", topic=WRITING)]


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
    allow_secrets: AllowSecrets = False
    revision: Annotated[str | None, Option("Push to this branch, which is made if need be.", metavar="BRANCH")] = None
    create_pr: Annotated[bool, Option("Open a pull request.")] = False
    commit_message: Annotated[str | None, Option("The commit's subject.", metavar="TEXT")] = None
    commit_description: Annotated[str | None, Option("The commit's body.", is_python_only=True)] = None
    license: License = None
    language: Annotated[
        Sequence[str] | None,
        Option("The card's languages, such as fa, in place of those that were detected.", metavar="CODE"),
    ] = None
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
    if license in _KNOWN_LICENSES:
        return license
    from hf_dataprep.publish.requests import accepts_license

    if may_ask and accepts_license(license, token):  # it may have added one since our list was made
        return license
    hint = suggest(license, _KNOWN_LICENSES) or " Give an id such as apache-2.0, cc-by-4.0 or other."
    raise DataprepError(f"`license`: {license!r} is not one of the Hub's licence ids.{hint}")


def check_repo_id(repo_id: str) -> None:
    from huggingface_hub.errors import HFValidationError
    from huggingface_hub.utils import validate_repo_id

    try:
        validate_repo_id(repo_id)
    except HFValidationError:
        raise DataprepError(f"{repo_id!r} is not a repository id. The form is OWNER/NAME.") from None
