"""Asking the Hub whether it would accept a card, before anything is made or sent."""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

import yaml
from huggingface_hub import constants, get_session
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

from hf_dataprep.errors import DataprepError, suggest
from hf_dataprep.hub.failures import network_failure
from hf_dataprep.hub.licenses import KNOWN_LICENSES

SECONDS_OF_SILENCE = 90  # the Hub itself gives a commit up after 60


@contextmanager
def limited_waiting() -> Iterator[None]:
    """The Hub's client would wait for ever on a stalled request, and its older releases too briefly for a commit.

    A limit that the user has set stays.
    """
    session = get_session()
    earlier = session.timeout
    if earlier.read in (None, constants.DEFAULT_REQUEST_TIMEOUT):
        session.timeout = SECONDS_OF_SILENCE  # a number stands for every kind of wait
    try:
        yield
    finally:
        session.timeout = earlier


def objections(card: str, repo_type: str, token: str | bool | None) -> list[str]:
    """The client's own check comes only with the commit, and takes a server's error page for JSON."""
    with limited_waiting():
        response = get_session().post(
            f"{constants.ENDPOINT}/api/validate-yaml",
            json={"content": card, "repoType": repo_type},
            headers=build_hf_headers(token=token),
        )
    if response.status_code == HTTPStatus.BAD_REQUEST:
        return [str(error.get("message")) for error in response.json().get("errors", [])] or ["it gave no reason"]
    hf_raise_for_status(response)
    return []


def check_unknown_license(license: str, token: str | bool | None, may_ask: bool) -> None:
    """The Hub may have added it since our list was made."""
    try:
        if may_ask and not objections(f"---\n{yaml.safe_dump({'license': license})}---\n", "model", token):
            return
    except Exception as error:
        if network_failure(error, "") is None:
            raise
    hint = suggest(license, KNOWN_LICENSES) or " Give an id such as apache-2.0, cc-by-4.0 or other."
    raise DataprepError(f"`license`: {license!r} is not one of the Hub's licence ids.{hint}")
