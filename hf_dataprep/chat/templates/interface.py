"""What every template does.

A template gives *signed ids*: an id that is learned stands as it is, and one that is not as its complement, `~id`,
which is negative. So one array holds both the ids and the labels:

    ids      1    3   17    4   52   2
    labels   -    -    -    -   52   2
    signed  -2   -4  -18   -5   52   2
"""

from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.chat.model import Chat

SignedIds = NDArray[np.int32]
MEDIA_SLOT = np.iinfo(np.int32).min  # stands among signed ids for a whole medium, whose tokens replace it afterwards

Draft = TypeVar("Draft")


class Template(Protocol[Draft]):
    """Encodes chats in two steps, as tokenizing is much faster in bulk.

    A template is pickled for workers and for cache keys, so its state must not change with use.
    """

    def draft(self, chat: Chat) -> Draft:
        """Do the work that goes chat by chat. Add to `chat.notes` what is dropped, or raise `Unusable`."""

    def tokenize(self, drafts: list[Draft]) -> list[SignedIds]:
        """The signed ids of each draft, with one `MEDIA_SLOT` for each medium."""

    def text_ids(self, text: str) -> list[int]:
        """The ids of a plain text, with no special tokens."""
