"""Cutting a list of work into tasks."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def in_groups_of(items: Iterable[Item], least_size: int, size_of: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Consecutive items. Each group but the last reaches `least_size`."""
    group: list[Item] = []
    size = 0
    for item in items:
        group.append(item)
        size += size_of(item)
        if size >= least_size:
            yield group
            group = []
            size = 0
    if group:
        yield group
