"""What a failed request to the Hub means, and whether to try again."""

import json
import re
from dataclasses import dataclass
from http import HTTPStatus
from importlib import import_module
from typing import Any

import huggingface_hub
from huggingface_hub.errors import OfflineModeIsEnabled

from hf_dataprep.errors import first_line
from hf_dataprep.io.storage.hub_quota import causes, wait_asked
from hf_dataprep.io.storage.names import without_secrets

LOG_IN = "Run `hf auth login`, or set HF_TOKEN, with a write token."

_http = import_module("httpx" if huggingface_hub.__version__.startswith("1.") else "httpx2")  # the client's own
_XET_FAILURE = re.compile(r"Data processing error|CAS (service|client) error|\bxet\b", re.IGNORECASE)
_XET_STATUS = re.compile(r"\b(?P<status>401|403) (Unauthorized|Forbidden)")


@dataclass(frozen=True)
class Failure:
    cause: str
    fix: str = ""
    may_pass: bool = False
    least_wait: float = 0  # seconds


def network_failure(error: BaseException, repo_id: str) -> Failure | None:
    """None if `error` does not come from the network."""
    return next(filter(None, (_failure(cause, repo_id) for cause in causes(error))), None)


def _failure(error: BaseException, repo_id: str) -> Failure | None:
    if isinstance(error, OfflineModeIsEnabled):
        return Failure("HF_HUB_OFFLINE is set", "Unset it.")
    if isinstance(error, _http.TimeoutException):
        return Failure("the Hub did not answer in time", "Push again later.", may_pass=True)
    if isinstance(error, _http.HTTPError):
        response = getattr(error, "response", None)
        if response is not None:
            return _refusal(response, getattr(error, "server_message", None), repo_id)
        cause = f"the connection failed ({type(error).__name__})"
        return Failure(cause, "Check the network, and push again.", may_pass=True)
    if isinstance(error, json.JSONDecodeError):  # a proxy's error page, where the client expects the Hub's answer
        return Failure("the Hub's answer was not JSON", "Push again later.", may_pass=True)
    # Xet is compiled code, which raises only built-in errors.
    is_from_xet = isinstance(error, RuntimeError | OSError) and _XET_FAILURE.search(str(error))
    if is_from_xet or isinstance(error, ConnectionError | TimeoutError):
        return _xet_failure(error, repo_id)
    return None


def _xet_failure(error: Any, repo_id: str) -> Failure:
    if _XET_STATUS.search(str(error)):
        return Failure(f"the Hub's file storage does not let the token write to {repo_id}", LOG_IN)
    cause = f"the upload to the Hub's file storage failed ({without_secrets(first_line(error))})"
    return Failure(cause, "Push again, or set HF_HUB_DISABLE_XET=1 to upload another way.", may_pass=True)


def _refusal(response: Any, server_message: str | None, repo_id: str) -> Failure:
    status = response.status_code
    reason = without_secrets(server_message or "")[:200]

    if status == HTTPStatus.UNAUTHORIZED:
        return Failure("the Hub refused the token", LOG_IN)
    if status == HTTPStatus.FORBIDDEN:
        cause = f"the token may not write to {repo_id} ({reason})"
        return Failure(cause, "Check the owner's name and the token's rights.")

    if status == HTTPStatus.TOO_MANY_REQUESTS:
        trouble = "is limiting requests"
    elif status == HTTPStatus.PRECONDITION_FAILED:
        trouble = "has a newer commit"
    elif status == HTTPStatus.REQUEST_TIMEOUT or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        trouble = "failed"
    else:
        return Failure(f"the Hub answered HTTP {status}: {reason or response.reason_phrase}")
    cause = f"the Hub {trouble} (HTTP {status})"
    return Failure(cause, "Push again later.", may_pass=True, least_wait=wait_asked(response.headers))
