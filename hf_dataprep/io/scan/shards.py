"""Cuts inputs into shards: the units that a worker reads alone, and that a stopped job does not redo."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from hf_dataprep.io.formats.blocks import Parsed
from hf_dataprep.io.sources.inputs import Input, Span

SHARD_BYTES = 32 << 20
_MOST_INPUTS_IN_A_SHARD = 4096


@dataclass(frozen=True)
class Extent:
    """A whole input, or one span of it."""

    number: int
    input_number: int
    input: Input
    span: Span | None
    offset: int  # roughly how many bytes of the corpus come before it
    # By digest, what parsing showed of each block without a bad row, less its texts. See `Stage.may_skip_texts`.
    outlines: dict[bytes, Parsed[range]] = field(default_factory=dict, compare=False)

    @property
    def size(self) -> int | None:
        return self.input.size if self.span is None else self.span.end - self.span.start

    @property
    def starts_its_input(self) -> bool:
        return self.span is None or self.span.start == 0


@dataclass(frozen=True)
class Shard:
    """One span of a large input, or several small inputs. An input that cannot be cut is one, however large."""

    number: int
    extents: tuple[Extent, ...]

    @property
    def size(self) -> int | None:
        sizes = [extent.size for extent in self.extents]
        return None if None in sizes else sum(filter(None, sizes))


def cut_into_shards(inputs: Sequence[Input]) -> list[Shard]:
    groups: list[list[Extent]] = []
    room = 0  # for more small inputs in the last group
    for extent in _extents(inputs):
        size = extent.size
        if extent.span is not None or size is None:
            groups.append([extent])
            room = 0
        elif size < room and len(groups[-1]) < _MOST_INPUTS_IN_A_SHARD:
            groups[-1].append(extent)
            room -= size
        else:
            groups.append([extent])
            room = SHARD_BYTES - size
    return [Shard(number, tuple(group)) for number, group in enumerate(groups)]


def _extents(inputs: Sequence[Input]) -> list[Extent]:
    extents: list[Extent] = []
    offset = 0
    for number, one in enumerate(inputs):
        spans: list[Span | None] = [*(one.spans(SHARD_BYTES) or ())]
        for span in spans or [None]:
            extents.append(Extent(len(extents), number, one, span, offset))
            offset += extents[-1].size or 0
    return extents
