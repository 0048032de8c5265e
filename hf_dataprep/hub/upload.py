"""The requests of a push: check the card, see what the repository holds, upload, and commit.

A passing fault is tried again from the start. What has arrived by then is not sent twice.
"""

import logging
import os
import tempfile
import time
import uuid
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from huggingface_hub import CommitInfo, CommitOperationAdd, HfApi, HfFileSystem, constants, get_token

from hf_dataprep.cards.render import CARD_FILE
from hf_dataprep.errors import DataprepError
from hf_dataprep.hub.card import Card, usage_of
from hf_dataprep.hub.commits import Commit, Push
from hf_dataprep.hub.contents import Contents, listed_names
from hf_dataprep.hub.failures import LOG_IN, network_failure
from hf_dataprep.hub.options import PushOptions
from hf_dataprep.hub.outcome import Pushed
from hf_dataprep.hub.validation import limited_waiting, objections
from hf_dataprep.io.storage.ownership import REPORT_FILE, UNFINISHED

logger = logging.getLogger(__name__)

_WAITS = (1, 3, 9, 27)  # seconds before each further attempt


@dataclass(frozen=True)
class _Remote:
    """The repository at one commit."""

    commit: str
    names: list[str]
    card: Card
    pushed_before: set[str]


class Upload:
    def __init__(self, folder: Path, options: PushOptions) -> None:
        token = options.token if isinstance(options.token, str) else os.environ.get("HF_TOKEN")
        self._contents = Contents.read(folder, token)
        self._options = options
        self._api = HfApi(token=options.token)
        self._repo_type = self._contents.repo_type
        self._repo_id = options.repo_id  # the Hub adds the owner, if it lacks one
        self._may_have_opened_pull_request = False

    def preview(self) -> Pushed:
        """What would be sent. It contacts nothing."""
        prefix = "datasets/" if self._repo_type == "dataset" else ""
        return Pushed(
            url=f"{self._api.endpoint}/{prefix}{self._repo_id}",
            files=self._contents.sizes(),
            usage=usage_of(self._our_card(self._options.revision).text),
        )

    def send(self) -> Pushed:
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
                raise DataprepError(f"The push to {repo_id} did not finish: {failure.cause}. {failure.fix}".strip())
            wait = max(waits.pop(0), failure.least_wait)
            logger.warning(f"Trying again in {wait:.0f} s: {failure.cause}.")
            time.sleep(wait)

    def _check_token(self) -> None:
        token = self._options.token
        if isinstance(token, str):
            return
        if token is False or not get_token():
            raise DataprepError(f"There is no Hub token. {LOG_IN}")

    def _attempt(self) -> Pushed:
        options = self._options
        self._check_card(self._our_card(options.revision), "The folder's README.md")
        is_private = self._create_repository()
        remote = self._read_remote()
        push = self._plan(remote)
        self._create_branch()
        commits = push.commits()
        self._upload_large_files(commits)
        commit = self._commit(commits, parent=remote.commit)
        self._check_all_arrived(commit)
        usage = usage_of(self._our_card(commit.pr_revision or options.revision).text)
        return replace(self.preview(), usage=usage, commit=commit, deleted=push.stale_files, is_private=is_private)

    def _our_card(self, revision: str | None) -> Card:
        options = self._options
        card = Card.for_repository(self._contents.card, self._repo_id, revision)
        return card.with_choices(options.license, options.language or (), options.tags or ())

    def _check_card(self, card: Card, label: str) -> None:
        if found := objections(str(card), self._repo_type, self._options.token):
            raise DataprepError(f"{label} has metadata that the Hub refuses: {found[0].rstrip('.')}. Correct it.")

    def _create_repository(self) -> bool:
        """It may exist already. Returns whether it is private."""
        wants_private = not self._options.public
        created = self._api.create_repo(self._repo_id, repo_type=self._repo_type, private=wants_private, exist_ok=True)
        self._repo_id = created.repo_id
        is_private = bool(self._api.repo_info(self._repo_id, repo_type=self._repo_type).private)
        if is_private != wants_private:
            logger.warning(
                f"{self._repo_id} already exists and is {'private' if is_private else 'public'}. It stays so."
            )
        return is_private

    def _read_remote(self) -> _Remote:
        from huggingface_hub.errors import RevisionNotFoundError

        try:
            info = self._api.repo_info(self._repo_id, repo_type=self._repo_type, revision=self._options.revision)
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
            return Path(path).read_text(encoding="utf-8-sig", errors="replace")

    def _plan(self, remote: _Remote) -> Push:
        contents = self._contents
        ours = self._our_card(self._options.revision)
        card = ours.merged_into(remote.card)
        if self._repo_type == "dataset":
            from hf_dataprep.hub.dataset_merging import RemoteDataset

            def read_schema(name: str) -> pa.Schema:
                filesystem = HfFileSystem(token=self._options.token)
                with filesystem.open(f"datasets/{self._repo_id}@{remote.commit}/{name}") as file:
                    return pq.read_schema(file)

            dataset = RemoteDataset(self._repo_id, remote.names, remote.card.configs, remote.pushed_before, read_schema)
            merged = dataset.merge(contents, ours.default_config(contents.splits))
            card = card.with_configs([*merged.configs, *ours.configs[1:]])
            stale_files = merged.stale_files
        else:
            stale_files = contents.stale_model_files(remote.names, remote.pushed_before)
        if remote.card.metadata:
            self._check_card(card, f"{self._repo_id}'s README.md")

        return Push(
            files={**contents.files, CARD_FILE: str(card).encode(), REPORT_FILE: contents.report.encode()},
            data_files=contents.data_files,
            stale_files=stale_files,
            remote_names=remote.names,
            staged_card=lambda folder: str(card.with_splits_in(folder, contents.splits)),
            staging_name=uuid.uuid4().hex[:8],
        )

    def _upload_large_files(self, commits: list[Commit]) -> None:
        """All of them before the first commit, so that the commits follow one another quickly."""
        additions = [one for commit in commits for one in commit if isinstance(one, CommitOperationAdd)]
        # The card may come twice, and the Hub answers by name.
        additions = list({addition.path_in_repo: addition for addition in additions}.values())
        self._api.preupload_lfs_files(
            self._repo_id,
            additions,
            repo_type=self._repo_type,
            revision=self._options.revision,
            create_pr=self._options.create_pr,
            free_memory=False,
        )
        # The client would leave these out without a word.
        if ignored := [addition.path_in_repo for addition in additions if getattr(addition, "_should_ignore", False)]:
            raise DataprepError(
                f"{self._repo_id}'s .gitignore matches {min(ignored)}, so the Hub would drop it. Nothing was changed. "
                "Take that line out of the file."
            )

    def _commit(self, commits: list[Commit], parent: str) -> CommitInfo:
        """Returns the last one, with the pull request that the first opened, if it did."""
        options = self._options
        message = options.commit_message or "Upload with hf-dataprep"
        done: list[CommitInfo] = []
        for number, operations in enumerate(commits, 1):
            self._may_have_opened_pull_request = options.create_pr
            with limited_waiting():  # a failed connection makes the client start a new session
                commit = self._api.create_commit(
                    self._repo_id,
                    operations,
                    repo_type=self._repo_type,
                    revision=(done and done[0].pr_revision) or options.revision,
                    parent_commit=done[-1].oid if done else parent,  # so it fails if someone else has committed since
                    create_pr=options.create_pr and not done,
                    commit_message=message if len(commits) == 1 else f"{message} ({number} of {len(commits)})",
                    commit_description=options.commit_description,
                )
            done.append(commit)
        for name in ("pr_url", "pr_revision", "pr_num"):
            setattr(done[-1], name, getattr(done[0], name))
        return done[-1]

    def _check_all_arrived(self, commit: CommitInfo) -> None:
        names = self._api.list_repo_files(self._repo_id, repo_type=self._repo_type, revision=commit.oid)
        if missing := self._contents.files.keys() - set(names):
            raise DataprepError(f"The Hub took the push to {self._repo_id}, but dropped {min(missing)}. Push again.")
