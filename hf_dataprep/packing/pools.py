"""Which rows a mix by tokens encodes. Of an entry with far more than it gives, that is a random *pool* to draw from.

A pool is the start of a seeded shuffle of the entry's rows. Its size follows from the rows' sizes in characters, and
from the tokens of a small trial. If that turns out too small, it grows, so no share rests on an estimate.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from hf_dataprep.io.arrow import Row
from hf_dataprep.io.rows import NotText, row_text
from hf_dataprep.packing.drawing import token_targets
from hf_dataprep.packing.mix import MixEntry
from hf_dataprep.packing.plan import Plan
from hf_dataprep.packing.store import Numbers, SequenceStore
from hf_dataprep.packing.validation import TextColumns
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.pipeline.kept import joined
from hf_dataprep.pipeline.scratch import Scratch
from hf_dataprep.pipeline.stage import Batch, Outcome, Stage

_POOL_STREAM = 3  # with the seed, it names the generator that shuffles rows. See `validation.py` for the others

_MOST_ROWS_ALWAYS_ENCODED = 1000  # of an entry
_MOST_SHARE_POOLED = 0.5  # beyond which little is saved, so all is encoded and the figures are exact
_TRIAL_SHARE = 0.05
_TRIAL_ROWS = (32, 256)  # the fewest and the most
_MARGIN = 1.3  # for the trial's error
_GROWTH = 4
# Of a pool's size, from seed to seed. Where a few rows hold much of the text, a small pool would mostly miss them.
_MOST_RELATIVE_SPREAD = 0.1


@dataclass(frozen=True)
class _MeasureRows(Stage[Batch, Numbers]):
    label = "Measuring"
    reads = "rows"
    text_columns: TextColumns

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[Numbers]:
        sizes = [
            _size_of(row, self.text_columns[segment.input_number]) for segment in batch.segments for row in segment.rows
        ]
        return Outcome(np.array(sizes, np.int64))


def _size_of(row: Row, text_columns: Sequence[str] | None) -> int:
    """In characters or ids, with one more for the end."""
    if isinstance(ids := row.get("input_ids"), list):
        return len(ids) + 1
    try:
        return len(row_text(row, text_columns)) + 1
    except NotText:
        return 1


@dataclass
class _Pool:
    rows: Numbers  # all the readable ones of an entry, shuffled
    sizes: Numbers
    count: int  # of those that are in the pool

    @property
    def is_whole(self) -> bool:
        return self.count == len(self.rows)

    @property
    def members(self) -> Numbers:
        return self.rows[: self.count]

    @property
    def share_of_text(self) -> float:
        return float(self.sizes[: self.count].sum() / self.sizes.sum())

    def resize(self, count: int) -> None:
        is_worth_it = len(self.rows) > _MOST_ROWS_ALWAYS_ENCODED and count <= _MOST_SHARE_POOLED * len(self.rows)
        self.count = count if is_worth_it else len(self.rows)

    def fit(self, share: float) -> None:
        """Hold this share of the entry's text, in enough rows to be like the whole."""
        total = self.sizes.sum()
        unevenness = np.square(self.sizes / total).sum()
        least_share_of_rows = unevenness / (unevenness + _MOST_RELATIVE_SPREAD**2)
        holding_the_share = int(np.searchsorted(np.cumsum(self.sizes), share * total)) + 1
        self.resize(max(holding_the_share, math.ceil(least_share_of_rows * len(self.rows))))

    def estimate_tokens(self, rows: Numbers, lengths: Numbers) -> float:
        """Of the whole entry, given sequences among which are all of the pool's. It is never 0."""
        tokens = max(int(lengths[np.isin(rows, self.members)].sum()), 1)
        return tokens / self.share_of_text


class Pools:
    """One for each entry. Making them scans the corpus, so an unreadable row is met whether or not it is drawn."""

    def __init__(self, corpus: Corpus, entries: Sequence[MixEntry], text_columns: TextColumns, plan: Plan) -> None:
        """`entries` and `text_columns` have an item for each input."""
        self._plan = plan
        measured = list(corpus.scan(_MeasureRows(text_columns)))
        rows = joined((batch.row_numbers for batch in measured), np.int64)
        sizes = joined((batch.value for batch in measured), np.int64)
        self._unreadable = np.array(corpus.ledger.left_out_rows, np.int64)

        generator = np.random.default_rng([plan.seed, _POOL_STREAM])
        bounds = np.searchsorted(rows, np.cumsum([0, *corpus.ledger.input_rows]))
        self._by_name = {}
        for entry in plan.mix.entries:
            is_its_own = np.repeat([one is entry for one in entries], np.diff(bounds))
            shuffled = generator.permutation(np.flatnonzero(is_its_own))
            self._by_name[entry.name] = _Pool(rows[shuffled], sizes[shuffled], len(shuffled))

    def fit_to_the_mix(self, count_tokens: Callable[[Numbers], Numbers]) -> None:
        """`count_tokens` encodes the rows with some ascending numbers, and gives each one's tokens."""
        mix = self._plan.mix
        pools = self._by_name.values()
        drawn = (pool for entry, pool in zip(mix.entries, pools, strict=True) if entry is not mix.leader)
        may_save = any(len(pool.rows) > _MOST_ROWS_ALWAYS_ENCODED for pool in drawn)
        if not may_save or not all(len(pool.rows) for pool in pools):
            return

        for pool in pools:
            pool.count = min(int(np.clip(_TRIAL_SHARE * len(pool.rows), *_TRIAL_ROWS)), len(pool.rows))
        rows = np.sort(joined((pool.members for pool in pools), np.int64))
        lengths = count_tokens(rows)
        totals = [pool.estimate_tokens(rows, lengths) for pool in pools]
        for pool, total, target in zip(pools, totals, token_targets(mix, totals), strict=True):
            pool.fit(_MARGIN * (1 + self._plan.validation_share) * target / total)

    def grow(self, names: Collection[str]) -> None:
        for name in names:
            self._by_name[name].resize(_GROWTH * self._by_name[name].count)

    def rows_to_encode(self) -> Numbers | None:
        """None for all. The unreadable ones are among them, so that each is counted by its own reason."""
        pools = self._by_name.values()
        if all(pool.is_whole for pool in pools):
            return None
        return np.sort(joined([self._unreadable, *(pool.members for pool in pools)], np.int64))

    def tokens_unseen(self, store: SequenceStore) -> dict[str, float]:
        """For each entry that was encoded only in part, an estimate of the tokens in its other rows."""
        return {
            name: pool.estimate_tokens(store.rows, store.lengths) * (1 - pool.share_of_text)
            for name, pool in self._by_name.items()
            if not pool.is_whole
        }
