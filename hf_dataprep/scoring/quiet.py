"""Keeps what transformers draws while it loads and saves a model out of logs and pipes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Its progress bars follow the rule for ours: on a terminal only, and only once the work has taken a second."""
    from transformers.utils import logging

    if not hasattr(logging, "set_tqdm_hook"):  # an older release, whose bars then stay
        yield
        return

    def like_ours(make_bar: Callable[..., object], arguments: tuple[object, ...], named: dict[str, object]) -> object:
        return make_bar(*arguments, **named | {"disable": named.get("disable") or None, "delay": 1, "leave": False})

    hook_before = logging.set_tqdm_hook(like_ours)
    try:
        yield
    finally:
        logging.set_tqdm_hook(hook_before)
