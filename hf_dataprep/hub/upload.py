"""The requests of a push: make the repository, see what it holds, and commit. A passing fault is tried again."""

import logging
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete, HfApi, constants, get_token

from hf_dataprep.cards.render import CARD_FILE
from hf_dataprep.errors import DataprepError
from hf_dataprep.hub.card import card_for_hub, usage_of
from hf_dataprep.hub.contents import Contents
from hf_dataprep.hub.failures import LOG_IN, network_failure
from hf_dataprep.hub.options import PushOptions
from hf_dataprep.hub.outcome import Pushed
from hf_dataprep.io.storage.ownership import REPORT_FILE

logger = logging.getLogger(__name__)

_WAITS = (1, 3, 9, 27)  # seconds before each further attempt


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
            usage=usage_of(self._card(remote_card=None)),
        )

    def send(self) -> Pushed:
        self._check_token()
        repo_id = self._options.repo_id
        waits = list(_WAITS)
        while True:
            try:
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
        self._create_repository_and_branch()

        remote = self._api.repo_info(self._repo_id, repo_type=self._repo_type, revision=options.revision)
        is_private = bool(remote.private)
        if is_private == options.public:
            visibility = "private" if is_private else "public"
            logger.warning(f"{self._repo_id} already exists and is {visibility}. It stays so.")

        remote_names = self._api.list_repo_files(self._repo_id, repo_type=self._repo_type, revision=remote.sha)
        remote_card = self._download_text(CARD_FILE, remote.sha) if CARD_FILE in remote_names else None
        remote_report = self._download_text(REPORT_FILE, remote.sha) if REPORT_FILE in remote_names else None
        stale_files = self._contents.stale_files(remote_names, remote_report)
        operations = self._operations(self._card(remote_card), stale_files)

        self._may_have_opened_pull_request = options.create_pr
        commit = self._api.create_commit(
            self._repo_id,
            operations,
            repo_type=self._repo_type,
            revision=options.revision,
            parent_commit=remote.sha,  # so that it fails if what we merged with has changed since
            create_pr=options.create_pr,
            commit_message=options.commit_message or "Upload with hf-dataprep",
            commit_description=options.commit_description,
        )
        return replace(self.preview(), commit=commit, deleted=stale_files, is_private=is_private)

    def _create_repository_and_branch(self) -> None:
        """Either may exist already."""
        is_private = not self._options.public
        created = self._api.create_repo(self._repo_id, repo_type=self._repo_type, private=is_private, exist_ok=True)
        self._repo_id = created.repo_id

        revision = self._options.revision
        if revision is None or revision == constants.DEFAULT_REVISION or revision.startswith("refs/"):
            return
        self._api.create_branch(self._repo_id, branch=revision, repo_type=self._repo_type, exist_ok=True)

    def _download_text(self, name: str, revision: str | None) -> str:
        with tempfile.TemporaryDirectory() as cache:
            path = self._api.hf_hub_download(
                self._repo_id, name, repo_type=self._repo_type, revision=revision, cache_dir=cache
            )
            return Path(path).read_text(encoding="utf-8-sig", errors="replace")

    def _card(self, remote_card: str | None) -> str:
        options = self._options
        return card_for_hub(self._contents.card, remote_card, self._repo_id, options.license, options.tags or ())

    def _operations(self, card: str, stale_files: list[str]) -> list[CommitOperation]:
        files: dict[str, Path | bytes] = dict(self._contents.files)
        files[CARD_FILE] = card.encode()
        files[REPORT_FILE] = self._contents.report.encode()
        additions = [CommitOperationAdd(name, content) for name, content in files.items()]
        deletions = [CommitOperationDelete(name) for name in stale_files]
        return [*additions, *deletions]
