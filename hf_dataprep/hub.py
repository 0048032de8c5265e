"""Publishing a finished folder to the Hub, in one commit."""

import json
import logging
import os
import re
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import httpx2
from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, constants, get_token
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, OfflineModeIsEnabled
from huggingface_hub.utils import validate_repo_id

from hf_dataprep.cards.merging import card_for_hub, usage_of
from hf_dataprep.cards.render import CARD_FILE
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.reports import REPORT_FILE, read_report, without_secrets

logger = logging.getLogger(__name__)
_WAITS = (1, 3, 9, 27)  # seconds before each further attempt
_SHARD = re.compile(r"data/(.+)-\d{5}-of-\d{5}\.parquet")
_TOKEN = re.compile(r"\bhf_[A-Za-z0-9]{30,}")


@dataclass
class Pushed:
    """`files` maps names to sizes, `usage` is code that loads the repository, and `commit` is None after a dry run."""

    url: str
    files: dict[str, int]
    usage: str
    commit: Any = None
    deleted: Sequence[str] = ()
    is_private: bool | None = None

    def __str__(self) -> str:
        if self.commit is None:
            listing = "".join(f"\n{size:>14,}  {name}" for name, size in self.files.items())
            return f"Would push {len(self.files)} files to {self.url}; nothing was sent.{listing}"
        removed = f", and removed {len(self.deleted)} stale ones" * bool(self.deleted)
        lines = [f"Pushed {len(self.files)} files{removed}: {self.url} ({'private' if self.is_private else 'public'})"]
        lines += [f"Pull request: {self.commit.pr_url}"] * bool(self.commit.pr_url)
        return "\n".join([*lines, "", self.usage])


def check_repo_id(repo_id: str) -> None:
    try:
        validate_repo_id(repo_id)
    except HFValidationError:
        raise DataprepError(f"{repo_id!r} is not a repository id. The form is OWNER/NAME.") from None


@contextmanager
def _as_folder(artifact: Any) -> Iterator[Path]:
    if isinstance(artifact, str | os.PathLike):
        yield Path(artifact).expanduser()
        return
    if hasattr(artifact, "target_counts"):
        from hf_dataprep.dsir.fitting import as_result

        artifact = as_result(artifact)
    elif isinstance(getattr(artifact, "spec", None), dict) and hasattr(artifact, "save_pretrained"):
        from hf_dataprep.bpe.publishing import TokenizerArtifact

        artifact = TokenizerArtifact(artifact)
    if not (hasattr(artifact, "report") and hasattr(artifact, "save")):
        raise DataprepError(
            f"push takes a job's result or folder, or our model or tokenizer; got {type(artifact).__name__}."
        )
    with tempfile.TemporaryDirectory(prefix="hf-dataprep-") as scratch:
        yield artifact.save(Path(scratch) / "folder")


def _own_files(folder: Path) -> dict[str, Path]:
    """Those that the report lists. Whatever else lies in the folder stays at home."""
    names = read_report(folder)["files"]
    if not {CARD_FILE, REPORT_FILE} <= set(map(str, names)):
        raise DataprepError(f"{folder / REPORT_FILE} does not list the folder's files. Write the folder again.")
    files = {str(name): folder.resolve() / str(name) for name in names}
    for name, path in files.items():
        if PurePosixPath(name).is_absolute() or path.resolve() != path:
            raise DataprepError(f"{folder}: {name} is a link, or lies outside the folder. Put the file itself there.")
        if not path.is_file():
            raise DataprepError(f"{folder}: {name} is missing. Write the folder again.")
    return files


def _publishable_text(path: Path, token: Any) -> str:
    try:
        text = _TOKEN.sub("[token removed]", path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise DataprepError(f"{path} is not in UTF-8. Save it so, or write the folder again.") from None
    return text.replace(token, "[token removed]") if isinstance(token, str) and len(token) > 8 else text


class _Upload:
    def __init__(self, folder: Path, repo_id: str, token: Any, license: str | None, tags: list[str]) -> None:
        self.files, self.repo_id = _own_files(folder), repo_id
        self.repo_type = "dataset" if any(map(_SHARD.fullmatch, self.files)) else "model"
        self._api, self._metadata = HfApi(token=token), (license, tags)
        secret = token if isinstance(token, str) else os.environ.get("HF_TOKEN")
        self._card, self._report = (_publishable_text(self.files[name], secret) for name in (CARD_FILE, REPORT_FILE))
        self.reached_commit = False

    def describe(self, **outcome: Any) -> Pushed:
        url = f"{self._api.endpoint}/{'datasets/' * (self.repo_type == 'dataset')}{self.repo_id}"
        usage = usage_of(card_for_hub(self._card, None, self.repo_id, *self._metadata))
        return Pushed(url, {name: path.stat().st_size for name, path in self.files.items()}, usage, **outcome)

    def _remote_texts(self, sha: str, names: list[str]) -> dict[str, str]:
        with tempfile.TemporaryDirectory() as cache:
            where: dict[str, Any] = {"repo_type": self.repo_type, "revision": sha, "cache_dir": cache}
            paths = {name: Path(self._api.hf_hub_download(self.repo_id, name, **where)) for name in names}
            return {name: path.read_text("utf-8-sig", "replace") for name, path in paths.items()}

    def _stale(self, remote: list[str], old_report: str) -> list[str]:
        """What our last push listed, and shards of the splits that we now write."""
        try:
            earlier = set(json.loads(old_report)["files"])
        except (ValueError, LookupError, TypeError):
            earlier = set()
        splits = {shard[1] for name in self.files if (shard := _SHARD.fullmatch(name))}
        ours = [
            name for name in remote if name in earlier or ((shard := _SHARD.fullmatch(name)) and shard[1] in splits)
        ]
        return [name for name in ours if name not in self.files]

    def send(self, public: bool, revision: str | None, **commit: Any) -> Pushed:
        api, kind = self._api, self.repo_type
        self.reached_commit = False
        self.repo_id = api.create_repo(self.repo_id, repo_type=kind, private=not public, exist_ok=True).repo_id
        if revision not in (None, constants.DEFAULT_REVISION) and not str(revision).startswith("refs/"):
            api.create_branch(self.repo_id, branch=str(revision), repo_type=kind, exist_ok=True)
        info = api.repo_info(self.repo_id, repo_type=kind, revision=revision)
        if bool(info.private) == public:
            logger.warning(f"{self.repo_id} already exists and is {'private' if public else 'public'}. It stays so.")
        remote = api.list_repo_files(self.repo_id, repo_type=kind, revision=info.sha)
        old = self._remote_texts(str(info.sha), [name for name in (CARD_FILE, REPORT_FILE) if name in remote])
        card = card_for_hub(self._card, old.get(CARD_FILE), self.repo_id, *self._metadata)
        contents: dict[str, Any] = {**self.files, CARD_FILE: card.encode(), REPORT_FILE: self._report.encode()}
        stale = self._stale(remote, old.get(REPORT_FILE, ""))
        additions = [CommitOperationAdd(name, content) for name, content in contents.items()]
        self.reached_commit = True
        operations: list[Any] = [*additions, *map(CommitOperationDelete, stale)]
        made = api.create_commit(
            self.repo_id, operations, repo_type=kind, revision=revision, parent_commit=info.sha, **commit
        )
        return self.describe(commit=made, deleted=stale, is_private=bool(info.private))


def _network_cause(error: BaseException | None) -> BaseException | None:
    """The client wraps some failures, such as those of large files, in other errors."""
    while error is not None and not isinstance(error, httpx2.HTTPError | OfflineModeIsEnabled):
        error = error.__cause__
    return error


def _explain(cause: BaseException, repo_id: str) -> tuple[str, float | None]:
    """What went wrong, and the least seconds to wait if trying again may help."""
    if isinstance(cause, OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set. Unset it", None
    if not isinstance(cause, HfHubHTTPError | httpx2.HTTPStatusError):
        return f"the connection failed ({type(cause).__name__}). Check the network, and push again", 0
    status, said = cause.response.status_code, without_secrets(str(getattr(cause, "server_message", None) or ""))[:200]
    if status == 401:
        return "the Hub refused the token. Run `hf auth login`, or set HF_TOKEN, with a write token", None
    if status == 403:
        return f"the token may not write to {repo_id} ({said}). Check the owner's name and the token's rights", None
    if status in (408, 412, 429) or status >= 500:
        wait = cause.response.headers.get("Retry-After", "")
        what = "is limiting requests" if status == 429 else "has a newer commit" if status == 412 else "failed"
        return f"the Hub {what} (HTTP {status}). Push again later", min(int(wait), 300) if wait.isdigit() else 0
    return f"the Hub answered HTTP {status}: {said or cause.response.reason_phrase}", None


def push(
    artifact: Any,
    repo_id: str,
    *,
    public: bool = False,
    revision: str | None = None,
    create_pr: bool = False,
    commit_message: str | None = None,
    commit_description: str | None = None,
    license: str | None = None,
    tags: Sequence[str] | None = None,
    token: str | bool | None = None,
    dry_run: bool = False,
) -> Pushed:
    """Publish a job's result, its folder, a `DSIRModel` or a `ManaTokenizer`.

    A new repository is private unless `public`. In an existing one, our earlier files and our part of the card are
    replaced, and the rest is kept. `revision` is a branch, made if need be. `dry_run` only lists the files.

    Example:
        print(hd.push("picked", "me/legal-text", license="cc-by-4.0"))
    """
    check_repo_id(repo_id)
    with _as_folder(artifact) as folder:
        upload = _Upload(folder, repo_id, token, license, list(tags or ()))
        if dry_run:
            return upload.describe()
        if token is False or not (isinstance(token, str) or get_token()):
            raise DataprepError("There is no Hub token. Run `hf auth login`, or set HF_TOKEN, with a write token.")
        commit = {
            "commit_message": commit_message or "Upload with hf-dataprep",
            "commit_description": commit_description,
        }
        waits = iter(_WAITS)
        while True:
            try:
                return upload.send(public, revision, create_pr=create_pr, **commit)
            except Exception as error:
                if (cause := _network_cause(error)) is None:
                    raise
                reason, least = _explain(cause, repo_id)
                # A pull request may have been opened even though its answer was lost; another try would open a second.
                if least is None or (wait := next(waits, None)) is None or (create_pr and upload.reached_commit):
                    raise DataprepError(f"The push to {repo_id} did not finish: {reason}.") from None
                logger.warning(f"Trying again in {max(wait, least):.0f} s: {reason.partition('. ')[0]}.")
                time.sleep(max(wait, least))
