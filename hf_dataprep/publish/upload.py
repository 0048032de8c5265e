"""The requests of a push: check the card, see what the repository holds, upload, and commit.

A small push is one commit. For a large one, `upload_folder` cuts the files into commits that the Hub can take. A commit
of ours comes before those and after them, and in between the repository does not load, so nobody gets a mixture.

A passing fault is tried again from the start. What has arrived by then is neither sent nor committed twice.
"""

import glob
import hashlib
import json
import logging
import os
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from huggingface_hub import (
    CommitInfo,
    CommitOperation,
    CommitOperationAdd,
    CommitOperationDelete,
    HfApi,
    HfFileSystem,
    constants,
    get_token,
)
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils.sha import git_hash

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.card_edits import Card, Merge
from hf_dataprep.io.guard import CARD_FILE, REPORT_FILE, UNFINISHED
from hf_dataprep.publish import contents as cards
from hf_dataprep.publish.contents import Contents, listed_names
from hf_dataprep.publish.credentials import refuse_credentials
from hf_dataprep.publish.merging import RemoteDataset, stale_model_files
from hf_dataprep.publish.options import PushOptions
from hf_dataprep.publish.requests import LOG_IN, limited_waiting, network_failure, objections

logger = logging.getLogger(__name__)

MOST_IN_ONE_COMMIT = 90  # the Hub advises under 100 files, and gives a commit up after a minute
_MOST_DELETIONS = 1000  # in a commit; it is as many files as `upload_folder` ever adds in one
_MODEL_CONFIG = "config.json"
_LAST_FILES = (CARD_FILE, REPORT_FILE, _MODEL_CONFIG)  # through which a reader finds the others
_WAITS = (1, 3, 9, 27)  # seconds before each further attempt


@dataclass(frozen=True)
class _Remote:
    """The repository at one commit."""

    commit: str
    names: list[str]
    card: Card
    pushed_before: set[str]


@dataclass(frozen=True)
class _Plan:
    card: Card
    stale_files: list[str]
    warnings: list[str]


class Upload:
    """Only `send` contacts anything."""

    def __init__(self, folder: Path, options: PushOptions) -> None:
        token = options.token if isinstance(options.token, str) else os.environ.get("HF_TOKEN")
        self._contents = Contents.read(folder, token)
        if not options.allow_secrets:
            refuse_credentials(self._contents.files)
        self._options = options
        self._api = HfApi(token=options.token)
        self._repo_type = self._contents.repo_type
        self._repo_id = options.repo_id  # the Hub adds the owner, if it lacks one
        self._revision = options.revision  # or the pull request, once that is open
        self._opening_commit: CommitInfo | None = None  # of the pull request
        self._may_have_opened_pull_request = False
        self._has_withdrawn = False
        self.deleted: set[str] = set()
        self.is_private: bool | None = None  # known once the Hub has been asked
        self.notes = self._contents.notes

    @property
    def url(self) -> str:
        prefix = "datasets/" if self._repo_type == "dataset" else ""
        return f"{self._api.endpoint}/{prefix}{self._repo_id}"

    def sizes(self) -> dict[str, int]:
        return self._contents.sizes(str(self._chosen_card()))

    def usage(self) -> str:
        return cards.usage_of(self._our_card(self._revision))

    def send(self) -> CommitInfo:
        self._check_token()
        repo_id = self._options.repo_id
        waits = list(_WAITS)
        while True:
            try:
                with limited_waiting():
                    return self._attempt()
            except Exception as error:
                failure = network_failure(error, repo_id)
                if failure is None:
                    raise
            # A pull request may have been opened even though its answer was lost. Another try would open a second.
            if not failure.may_pass or not waits or self._may_have_opened_pull_request:
                sentences = [f"The push to {repo_id} did not finish: {failure.cause}.", failure.fix, self._state()]
                raise DataprepError(" ".join(filter(None, sentences)))
            wait = max(waits.pop(0), failure.least_wait)
            logger.warning(f"Trying again in {wait:.0f} s: {failure.cause}.")
            time.sleep(wait)

    def _state(self) -> str:
        """For the message of a push that failed."""
        if self._opening_commit is not None:
            return f'To go on in its pull request, give `revision="{self._revision}"` in place of `create_pr=True`.'
        return "It does not load until a push finishes, which goes on from here." if self._has_withdrawn else ""

    def _check_token(self) -> None:
        token = self._options.token
        if isinstance(token, str):
            return
        if token is False or not get_token():
            raise DataprepError(f"There is no Hub token. {LOG_IN}")

    def _attempt(self) -> CommitInfo:
        self._check_card(self._chosen_card(), "The folder's README.md")
        self.is_private = self._create_repository()
        remote = self._read_remote()
        plan = self._plan(remote)
        self._create_branch()
        additions = self._upload_large_files(self._additions(list(self._contents.files), plan.card))
        for warning in plan.warnings:
            logger.warning(f"{self._repo_id}'s {CARD_FILE}: {warning}")
        self.deleted.update(plan.stale_files)

        if len(additions) + len(plan.stale_files) > MOST_IN_ONE_COMMIT:
            self._commit_all_but_the_last_files(parent=self._withdraw(remote, plan))
            remote = self._read_remote()  # someone may have edited the card meanwhile
            plan = self._plan(remote)
            additions = self._additions([name for name in _LAST_FILES if name in self._contents.files], plan.card)
        stale_files = [*plan.stale_files, *{UNFINISHED}.intersection(remote.names)]
        commit = self._commit([*additions, *map(CommitOperationDelete, stale_files)], parent=remote.commit)

        self._check_all_arrived(commit)
        return commit

    def _our_card(self, revision: str | None) -> Card:
        return cards.for_repository(self._contents.card, self._repo_id, revision)

    def _chosen_card(self) -> Card:
        return cards.with_choices(self._our_card(self._options.revision), self._options)

    def _check_card(self, card: Card, label: str) -> None:
        if found := objections(str(card), self._repo_type, self._options.token):
            raise DataprepError(f"{label} has metadata that the Hub refuses: {found[0].rstrip('.')}. Correct it.")

    def _create_repository(self) -> bool:
        """It may exist already. Returns whether it is private."""
        wants_private = not self._options.public
        created = self._api.create_repo(self._repo_id, repo_type=self._repo_type, private=wants_private, exist_ok=True)
        self._repo_id = created.repo_id
        is_private = bool(self._api.repo_info(self._repo_id, repo_type=self._repo_type).private)
        if wants_private and not is_private:
            consent = "`public=True`"
            if hasattr(self._options.artifact, "push_to_hub"):
                consent += " (to push_to_hub, `private=False`)"
            raise DataprepError(
                f"{self._repo_id} is public, so nothing was sent. Give {consent} to publish there, or push to another "
                "repository."
            )
        if is_private and not wants_private:
            logger.warning(f"{self._repo_id} already exists and is private. It stays so.")
        return is_private

    def _read_remote(self) -> _Remote:
        from huggingface_hub.errors import RevisionNotFoundError

        try:
            info = self._api.repo_info(self._repo_id, repo_type=self._repo_type, revision=self._revision)
        except RevisionNotFoundError:
            if not self._names_a_branch():
                raise
            info = self._api.repo_info(self._repo_id, repo_type=self._repo_type)  # where the branch will start
        commit = str(info.sha)
        names = self._api.list_repo_files(self._repo_id, repo_type=self._repo_type, revision=commit)
        wanted = [name for name in (CARD_FILE, REPORT_FILE, UNFINISHED) if name in names]
        texts = {name: self._download_text(name, commit) for name in wanted}
        card = Card.parse(texts.get(CARD_FILE, ""), f"{self._repo_id}'s README.md")
        return _Remote(commit, names, card, listed_names(texts.get(REPORT_FILE), texts.get(UNFINISHED)))

    def _names_a_branch(self) -> bool:
        revision = self._options.revision
        return revision is not None and revision != constants.DEFAULT_REVISION and not revision.startswith("refs/")

    def _create_branch(self) -> None:
        if self._names_a_branch():
            branch = str(self._options.revision)
            self._api.create_branch(self._repo_id, branch=branch, repo_type=self._repo_type, exist_ok=True)

    def _download_text(self, name: str, revision: str) -> str:
        with tempfile.TemporaryDirectory() as cache:
            path = self._api.hf_hub_download(
                self._repo_id, name, repo_type=self._repo_type, revision=revision, cache_dir=cache
            )
            try:
                return Path(path).read_text(encoding="utf-8-sig")
            except UnicodeDecodeError:
                raise DataprepError(f"{self._repo_id}'s {name} is not in UTF-8. Correct it, or remove it.") from None

    def _plan(self, remote: _Remote) -> _Plan:
        contents = self._contents
        ours = self._our_card(self._options.revision)
        merge = Merge(ours, remote.card)
        card = cards.with_choices(merge.card, self._options)
        if self._repo_type == "dataset":
            read_schema = partial(self._read_schema, remote.commit)
            dataset = RemoteDataset(self._repo_id, remote.names, remote.card.configs, remote.pushed_before, read_schema)
            configs, stale_files = dataset.merge(contents, cards.default_config(ours, contents.splits))
            card = cards.with_configs(card, [*configs, *ours.configs[1:]])
        else:
            holds = partial(self._holds, remote.commit)
            stale_files = stale_model_files(self._repo_id, contents.files, remote.names, remote.pushed_before, holds)
        if remote.card.metadata:
            self._check_card(card, f"{self._repo_id}'s README.md")

        warnings = merge.clashes
        if merge.replaces_unstamped_text:
            warnings.append(f"The text between our marks is replaced. Commit {remote.commit[:8]} has any edits of it.")
        return _Plan(card, stale_files, warnings)

    def _read_schema(self, commit: str, name: str) -> pa.Schema:
        with HfFileSystem(token=self._options.token).open(f"datasets/{self._repo_id}@{commit}/{name}") as file:
            return pq.read_schema(file)

    def _holds(self, commit: str, names: list[str]) -> bool:
        """Whether the repository has these files of ours, byte for byte."""
        entries = self._api.get_paths_info(self._repo_id, names, repo_type=self._repo_type, revision=commit)
        files = {entry.path: entry for entry in entries if isinstance(entry, RepoFile)}
        return all(name in files and _is_same(files[name], self._contents.files[name]) for name in names)

    def _additions(self, names: Sequence[str], card: Card) -> list[CommitOperationAdd]:
        texts = {CARD_FILE: str(card).encode(), REPORT_FILE: self._contents.report.encode()}
        return [CommitOperationAdd(name, texts.get(name) or self._contents.files[name]) for name in names]

    def _upload_large_files(self, additions: list[CommitOperationAdd]) -> list[CommitOperationAdd]:
        """This is the long part, so it comes before any commit. Returns the files that differ from the repository's."""
        self._api.preupload_lfs_files(
            self._repo_id,
            additions,
            repo_type=self._repo_type,
            revision=self._revision,
            create_pr=self._needs_pull_request,
            free_memory=False,
        )
        # The client would leave these out without a word.
        if ignored := [addition.path_in_repo for addition in additions if addition._should_ignore]:
            raise DataprepError(
                f"{self._repo_id}'s .gitignore matches {min(ignored)}, so the Hub would drop it. Nothing was changed. "
                "Take that line out of the file."
            )
        return [addition for addition in additions if addition._remote_oid != addition._local_oid]

    def _withdraw(self, remote: _Remote, plan: _Plan) -> str:
        """Stop the repository from loading, and remove its stale files. Returns the last commit's id."""
        contents = self._contents
        # The mark stops our own jobs from reading the files, and tells a later push which of them are ours.
        listed = sorted({*contents.files, *plan.stale_files, *remote.pushed_before})
        mark = {"note": "A push was replacing these files. Push again to finish.", "files": listed}
        operations: list[CommitOperation] = [CommitOperationAdd(UNFINISHED, json.dumps(mark, indent=2).encode())]
        if contents.data_files:
            operations += self._additions([CARD_FILE], cards.with_splits_withdrawn(plan.card, contents.splits))
        elif _MODEL_CONFIG in remote.names and _MODEL_CONFIG in contents.files:
            operations.append(CommitOperationDelete(_MODEL_CONFIG))
        operations += map(CommitOperationDelete, plan.stale_files)

        parent = remote.commit
        for start in range(0, len(operations), _MOST_DELETIONS):
            parent = self._commit(operations[start : start + _MOST_DELETIONS], parent, " (start)").oid
            self._has_withdrawn = True
        return parent

    def _commit_all_but_the_last_files(self, parent: str) -> None:
        with limited_waiting():
            self._api.upload_folder(
                repo_id=self._repo_id,
                repo_type=self._repo_type,
                folder_path=self._contents.folder,
                allow_patterns=[glob.escape(name) for name in self._contents.files if name not in _LAST_FILES],
                revision=self._revision,
                parent_commit=parent,
                commit_message=self._message,
            )

    @property
    def _message(self) -> str:
        return self._options.commit_message or "Upload with hf-dataprep"

    @property
    def _needs_pull_request(self) -> bool:
        return self._options.create_pr and self._opening_commit is None

    def _commit(self, operations: Sequence[CommitOperation], parent: str, suffix: str = "") -> CommitInfo:
        self._may_have_opened_pull_request = self._needs_pull_request
        with limited_waiting():  # a failed connection makes the client start a new session
            commit = self._api.create_commit(
                self._repo_id,
                operations,
                repo_type=self._repo_type,
                revision=self._revision,
                parent_commit=parent,  # so it fails if someone else has committed since
                create_pr=self._needs_pull_request,
                commit_message=self._message + suffix,
                commit_description=self._options.commit_description,
            )
        self._may_have_opened_pull_request = False
        if commit.pr_revision:
            self._opening_commit = commit
            self._revision = commit.pr_revision
        elif self._opening_commit is not None:
            for name in ("pr_url", "pr_revision", "pr_num"):
                setattr(commit, name, getattr(self._opening_commit, name))
        return commit

    def _check_all_arrived(self, commit: CommitInfo) -> None:
        names = self._api.list_repo_files(self._repo_id, repo_type=self._repo_type, revision=commit.oid)
        if missing := self._contents.files.keys() - set(names):
            raise DataprepError(f"The Hub took the push to {self._repo_id}, but dropped {min(missing)}. Push again.")


def _is_same(theirs: RepoFile, ours: Path) -> bool:
    if not theirs.lfs:
        return bool(theirs.size == ours.stat().st_size and theirs.blob_id == git_hash(ours.read_bytes()))
    with ours.open("rb") as file:
        return bool(theirs.lfs.sha256 == hashlib.file_digest(file, "sha256").hexdigest())
