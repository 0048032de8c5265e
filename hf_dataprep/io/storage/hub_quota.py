"""The Hub allows some hundreds of API calls in five minutes, and then says how long to wait."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from http import HTTPStatus
from typing import TypeVar

logger = logging.getLogger(__name__)

Value = TypeVar("Value")

_LONGEST_WAIT = 330  # seconds: a little over the Hub's window
_MOST_WAITS = 3


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and then those that it wraps. The clients wrap a refusal in several kinds of their own."""
    while error is not None:
        yield error
        error = error.__cause__


def wait_asked(headers: Mapping[str, str]) -> float:
    """In seconds. Every answer tells the state of the quota, so its time counts only when nothing is left."""
    from huggingface_hub.utils import parse_ratelimit_headers

    quota = parse_ratelimit_headers(headers)
    if quota is not None and quota.remaining == 0:
        return min(quota.reset_in_seconds + 1, _LONGEST_WAIT)
    retry_after = headers.get("Retry-After", "")
    return min(int(retry_after), _LONGEST_WAIT) if retry_after.isdigit() else 0


def patiently(call: Callable[[], Value]) -> Value:
    """Call it again when the quota is back. The Hub's client does that itself for only some of its requests."""
    for _ in range(_MOST_WAITS):
        try:
            return call()
        except Exception as error:
            wait = _wait_after(error)
            if wait is None:
                raise
        logger.warning(f"The Hub's quota of requests is used up. Waiting {wait:.0f} s, as it asks.")
        time.sleep(wait)
    return call()


def _wait_after(error: Exception) -> float | None:
    for cause in causes(error):
        response = getattr(cause, "response", None)
        if response is not None and response.status_code == HTTPStatus.TOO_MANY_REQUESTS:
            return max(wait_asked(response.headers), 1)
    return None
