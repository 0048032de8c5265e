"""What a failed request to the Hub means, and whether to try again."""

from dataclasses import dataclass
from http import HTTPStatus

import httpx2
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled

from hf_dataprep.io.storage.names import without_secrets

LOG_IN = "Run `hf auth login`, or set HF_TOKEN, with a write token."
_LONGEST_WAIT = 300  # seconds, whatever the Hub asks for


@dataclass(frozen=True)
class Failure:
    cause: str
    fix: str = ""
    may_pass: bool = False
    least_wait: float = 0  # seconds


def network_failure(error: BaseException, repo_id: str) -> Failure | None:
    """None if `error` does not come from the network."""
    if isinstance(error, OfflineModeIsEnabled):
        return Failure("HF_HUB_OFFLINE is set", "Unset it.")
    if isinstance(error, HfHubHTTPError | httpx2.HTTPStatusError):
        return _refusal(error, repo_id)
    if isinstance(error, httpx2.HTTPError):
        cause = f"the connection failed ({type(error).__name__})"
        return Failure(cause, "Check the network, and push again.", may_pass=True)
    if error.__cause__ is not None:  # the client wraps some failures, such as those of large files, in other errors
        return network_failure(error.__cause__, repo_id)
    return None


def _refusal(error: HfHubHTTPError | httpx2.HTTPStatusError, repo_id: str) -> Failure:
    response = error.response
    status = response.status_code
    server_message = without_secrets(str(getattr(error, "server_message", None) or ""))[:200]

    if status == HTTPStatus.UNAUTHORIZED:
        return Failure("the Hub refused the token", LOG_IN)
    if status == HTTPStatus.FORBIDDEN:
        cause = f"the token may not write to {repo_id} ({server_message})"
        return Failure(cause, "Check the owner's name and the token's rights.")

    if status == HTTPStatus.TOO_MANY_REQUESTS:
        trouble = "is limiting requests"
    elif status == HTTPStatus.PRECONDITION_FAILED:
        trouble = "has a newer commit"
    elif status == HTTPStatus.REQUEST_TIMEOUT or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        trouble = "failed"
    else:
        return Failure(f"the Hub answered HTTP {status}: {server_message or response.reason_phrase}")

    retry_after = response.headers.get("Retry-After", "")
    least_wait = min(int(retry_after), _LONGEST_WAIT) if retry_after.isdigit() else 0
    return Failure(f"the Hub {trouble} (HTTP {status})", "Push again later.", may_pass=True, least_wait=least_wait)
