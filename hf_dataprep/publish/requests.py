"""What a failed request to the Hub means, and asking it whether it would accept a card."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from importlib import import_module
from typing import Any

import huggingface_hub
import yaml
from huggingface_hub import constants, get_session
from huggingface_hub.errors import OfflineModeIsEnabled
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

from hf_dataprep.errors import first_line
from hf_dataprep.io.downloads import causes, wait_asked
from hf_dataprep.io.location import without_secrets

LOG_IN = "Run `hf auth login`, or set HF_TOKEN, with a write token."

_http = import_module("httpx" if huggingface_hub.__version__.startswith("1.") else "httpx2")  # the client's own
_XET_FAILURE = re.compile(r"Data processing error|CAS (service|client) error|\bxet\b", re.IGNORECASE)
_XET_STATUS = re.compile(r"\b(?P<status>401|403) (Unauthorized|Forbidden)")

SECONDS_OF_SILENCE = 90  # the Hub itself gives a commit up after 60


@dataclass(frozen=True)
class _Failure:
    """What a failed request means, and whether to try again."""

    cause: str
    fix: str = ""
    may_pass: bool = False
    least_wait: float = 0  # seconds


def network_failure(error: BaseException, repo_id: str) -> _Failure | None:
    """None if `error` does not come from the network."""
    return next(filter(None, (_failure(cause, repo_id) for cause in causes(error))), None)


def _failure(error: BaseException, repo_id: str) -> _Failure | None:
    if isinstance(error, OfflineModeIsEnabled):
        return _Failure("HF_HUB_OFFLINE is set", "Unset it.")
    if isinstance(error, _http.TimeoutException):
        return _Failure("the Hub did not answer in time", "Push again later.", may_pass=True)
    if isinstance(error, _http.HTTPError):
        response = getattr(error, "response", None)
        if response is not None:
            return _refusal(response, getattr(error, "server_message", None), repo_id)
        cause = f"the connection failed ({type(error).__name__})"
        return _Failure(cause, "Check the network, and push again.", may_pass=True)
    if isinstance(error, json.JSONDecodeError):  # a proxy's error page, where the client expects the Hub's answer
        return _Failure("the Hub's answer was not JSON", "Push again later.", may_pass=True)
    # Xet is compiled code, which raises only built-in errors.
    is_from_xet = isinstance(error, RuntimeError | OSError) and _XET_FAILURE.search(str(error))
    if is_from_xet or isinstance(error, ConnectionError | TimeoutError):
        return _xet_failure(error, repo_id)
    return None


def _xet_failure(error: Any, repo_id: str) -> _Failure:
    if _XET_STATUS.search(str(error)):
        return _Failure(f"the Hub's file storage does not let the token write to {repo_id}", LOG_IN)
    cause = f"the upload to the Hub's file storage failed ({without_secrets(first_line(error))})"
    return _Failure(cause, "Push again, or set HF_HUB_DISABLE_XET=1 to upload another way.", may_pass=True)


def _refusal(response: Any, server_message: str | None, repo_id: str) -> _Failure:
    status = response.status_code
    reason = without_secrets(server_message or "")[:200]

    if status == HTTPStatus.UNAUTHORIZED:
        return _Failure("the Hub refused the token", LOG_IN)
    if status == HTTPStatus.FORBIDDEN:
        cause = f"the token may not write to {repo_id} ({reason})"
        return _Failure(cause, "Check the owner's name and the token's rights.")

    if status == HTTPStatus.TOO_MANY_REQUESTS:
        trouble = "is limiting requests"
    elif status == HTTPStatus.PRECONDITION_FAILED:
        trouble = "has a newer commit"
    elif status == HTTPStatus.REQUEST_TIMEOUT or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        trouble = "failed"
    else:
        return _Failure(f"the Hub answered HTTP {status}: {reason or response.reason_phrase}")
    cause = f"the Hub {trouble} (HTTP {status})"
    return _Failure(cause, "Push again later.", may_pass=True, least_wait=wait_asked(response.headers))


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
    """Why the Hub would refuse a card, asked before anything is made or sent.

    The client's own check comes only with the commit, and takes a server's error page for JSON.
    """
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


def accepts_license(license: str, token: str | bool | None) -> bool:
    """False too if the Hub cannot be asked."""
    try:
        return not objections(f"---\n{yaml.safe_dump({'license': license})}---\n", "model", token)
    except Exception as error:
        if network_failure(error, "") is None:
            raise
        return False
