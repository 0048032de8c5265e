"""Which new token follows which token, counted over far more text than the model has time to read."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from hf_dataprep.scoring.losses import Ids

_DISCOUNT = 0.75  # taken from the count of each pair, and shared out by the tokens' frequencies


class Followers:
    """A bigram model with absolute discounting. It tells new tokens apart, and lumps the old ones together."""

    def __init__(self, windows: Sequence[Ids], new_ids: range, vocab_size: int) -> None:
        inputs = np.fromiter(chain.from_iterable(ids[:-1] for ids in windows), np.int64)
        targets = np.fromiter(chain.from_iterable(ids[1:] for ids in windows), np.int64)
        outcomes = outcomes_of(torch.from_numpy(targets), new_ids).numpy()
        width = len(new_ids) + 1
        pairs, counts = np.unique(inputs * width + outcomes, return_counts=True)
        firsts = pairs // width

        totals = np.bincount(inputs, minlength=vocab_size)
        kinds = np.bincount(firsts, minlength=vocab_size)
        frequencies = np.bincount(outcomes, minlength=width) + 0.1
        self._frequencies = torch.tensor(frequencies / frequencies.sum(), dtype=torch.float32)
        self._set_aside = torch.tensor(np.where(totals, _DISCOUNT * kinds / np.maximum(totals, 1), 1)).float()
        self._bounds = torch.from_numpy(np.append(0, np.cumsum(kinds)))  # of each input's pairs
        self._outcomes = torch.from_numpy(pairs % width)
        self._shares = torch.tensor((counts - _DISCOUNT) / totals[firsts], dtype=torch.float32)

    def after(self, inputs: Tensor) -> Tensor:
        """For each input id, the probability of each outcome."""
        ids, places = inputs.cpu().unique(return_inverse=True)
        starts = self._bounds[ids]
        lengths = self._bounds[ids + 1] - starts
        rows = torch.repeat_interleave(lengths)
        entries = torch.arange(len(rows)) + (starts - (lengths.cumsum(0) - lengths))[rows]
        table = self._set_aside[ids, None] * self._frequencies
        table[rows, self._outcomes[entries]] += self._shares[entries]
        return table.to(inputs.device)[places.to(inputs.device)]


def outcomes_of(targets: Tensor, new_ids: range) -> Tensor:
    """A new token's number among the new ones. Every old token is the one outcome after those."""
    is_new = (targets >= new_ids.start) & (targets < new_ids.stop)
    return torch.where(is_new, targets - new_ids.start, len(new_ids))
