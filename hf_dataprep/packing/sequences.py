"""A sequence of ids, as packing takes it.

One int32 array holds both the ids and what is learned: an id that is not learned is stored as ~id, which is negative.

    signed ids    -2   -8    5    2
    input_ids      1    7    5    2
    labels      -100 -100    5    2
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.io.scan.scratch import StoredBytes

SignedIds = NDArray[np.int32]
NOT_LEARNED = -100  # the label that PyTorch's loss ignores


class StoredPicture(NamedTuple):
    """An encoded picture that waits in scratch."""

    content: StoredBytes
    grid: tuple[int, int]  # columns, rows


@dataclass(slots=True)
class EncodedSequence:
    """Ids that go into one pack together, with the pictures that some of them stand for."""

    signed_ids: SignedIds
    pictures: tuple[StoredPicture, ...] = ()
    tiles: int = 0  # what its pictures count towards a pack's limit
    group: Hashable = None  # sequences of different groups never share a pack
    notes: set[str] = field(default_factory=set)  # what encoding changed, for the report
    is_document: bool = False  # then it may be cut anywhere, however short it is


def input_ids_of(signed_ids: SignedIds) -> NDArray[np.int32]:
    # The shift gives all ones for a negative number and zero otherwise, so this undoes ~ without a branch.
    return signed_ids ^ (signed_ids >> 31)


def labels_of(signed_ids: SignedIds) -> NDArray[np.int32]:
    return np.where(signed_ids < 0, np.int32(NOT_LEARNED), signed_ids)
