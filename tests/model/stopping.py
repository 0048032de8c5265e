"""Interrupting a training run. Launched processes import this too, so it loads little."""

from contextlib import contextmanager

import click
import pytest
from torch.optim.optimizer import register_optimizer_step_pre_hook


@contextmanager
def stopped_after(steps):
    updates = iter(range(steps))

    def stop_or_go_on(*_):
        if next(updates, None) is None:
            raise KeyboardInterrupt

    with register_optimizer_step_pre_hook(stop_or_go_on), pytest.raises((KeyboardInterrupt, click.Abort)):
        yield
