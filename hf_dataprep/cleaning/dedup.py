"""The `dedup` job."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from hf_dataprep.cleaning.comparing import store_compared
from hf_dataprep.cleaning.containment import find_contained
from hf_dataprep.cleaning.duplicates import NEAR, find_duplicates
from hf_dataprep.cleaning.examples import Example, as_examples
from hf_dataprep.cleaning.minhash import StoredShingles
from hf_dataprep.cleaning.options import DedupOptions
from hf_dataprep.cleaning.overlap import contained_removals, find_overlap
from hf_dataprep.cleaning.result import WithExamples
from hf_dataprep.core.options import takes
from hf_dataprep.core.wording import counted
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.resolve import every_split
from hf_dataprep.io.rows import Preferred
from hf_dataprep.io.source import Data
from hf_dataprep.pipeline.corpus import Corpus, Scanned
from hf_dataprep.pipeline.kept import Judged, Removal, Verdicts, joined
from hf_dataprep.pipeline.results import records_history
from hf_dataprep.pipeline.scratch import Scratch
from hf_dataprep.pipeline.stage import Batch, Outcome, Stage

_MOST_BYTES_INDEXED = 16_000_000  # of the other set's text, whose index takes 25 times as much memory
_SIMILARITY_BINS = 4
_CLOSE_SHARE = 0.85  # of the threshold: a kept row that is this similar to another only just passed


class Deduplicated(WithExamples):
    """`dataset` holds the kept rows in input order, `indices` their numbers, and `removed` each other row's match.

    The `figure` in `removed` is the similarity. `report["similarities"]` counts the near-duplicates in each range of
    it, which shows what a higher threshold would keep. It also has `bytes_in`, `bytes_out` and `bytes_left_out`.
    """

    _template = "cleaning/deduplicated.md.jinja"
    _tag = "deduplicated"
    _find_at: Callable[[float], list[Removal]]  # the removals at any threshold

    def _closest_kept(self, count: int) -> list[Example]:
        """It compares the rows again, to find those."""
        threshold = self.report["options"]["threshold"]
        close = self._verdicts.table_of(self._find_at(max(_CLOSE_SHARE * threshold, 0.1)))
        close = close.filter(np.isin(close["row"], self.indices))
        return as_examples(close.sort_by([("figure", "descending"), ("row", "ascending")])[:count], kept_at=threshold)

    def __str__(self) -> str:
        lines = [super().__str__()]
        if "against" in self.report:
            others = counted(self.report["against"]["rows"], "other row")
            lines.append(f"Compared with {others}, and not with one another.")
        return "\n".join(lines)


@dataclass(frozen=True)
class _StoreShingles(Stage[Batch, StoredShingles]):
    label = "Hashing"

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[StoredShingles]:
        pictures: set[str] = set()
        return Outcome(store_compared(batch, scratch, files_sought=pictures), other_files=pictures)


@dataclass(frozen=True)
class _StoreShinglesAndRows(Stage[Batch, tuple[StoredShingles, Judged]]):
    """Most rows are kept, so storing them all is cheaper than reading them a second time."""

    label = "Hashing"

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[tuple[StoredShingles, Judged]]:
        pictures: set[str] = set()
        shingles = store_compared(batch, scratch, files_sought=pictures)
        judged = Judged(np.arange(len(batch)), shingles.text_bytes, [], scratch.store_table(batch.table))
        return Outcome((shingles, judged), other_files=pictures)


@takes(DedupOptions)
@records_history(text_from=["data"])
def dedup(options: DedupOptions) -> Deduplicated:
    """Remove each row that repeats a kept one, exactly or nearly.

    Of two duplicates the earlier stays. If B repeats A, and C repeats only B, then A and C stay. An exact
    duplicate may differ in Unicode composition, and then the composed text stays. In scripts without spaces each
    character is a word. Spacing, the style of quotes and a licence header make no difference to code.

    Beside a few numbers a row in memory, it needs disk for a copy of the rows, 8 bytes a word and 700 bytes a row.

    Example:
        result = hd.dedup("crawl/")
        result.removed[0]  # its number, the reason, the similarity and the row that it matches
        hd.dedup(train, against=test).save("train-only")
    """
    corpus = options.open(options.data)
    workspace = corpus.workspace
    others = {}
    against = []
    if options.against is not None:
        other = others["against"] = _open_other_set(options.against, options)
        against = list(other.scan(_StoreShingles()))
        if not any(batch.value.text_bytes.any() for batch in against):
            raise DataprepError("`against` holds no text, so nothing could match it. Check it, and `text_columns`.")
        if not other.workspace.has_folder:
            workspace = other.workspace  # its shingles stay in this process, so the comparing must too

    batches = list(corpus.scan(_StoreShinglesAndRows()))
    shingles = [batch.value[0] for batch in batches]
    verdicts = Verdicts([Scanned(batch.value[1], batch.row_numbers) for batch in batches])

    def find_at(threshold: float) -> list[Removal]:
        return find_duplicates(workspace, shingles, np.ones_like(verdicts.is_kept), threshold, against)

    removals = find_at(options.threshold)
    verdicts.remove(removals)
    if sum(batch.value.text_bytes.sum() for batch in against) > _MOST_BYTES_INDEXED:
        pairs = find_contained(workspace, shingles, [batch.value for batch in against])
        other_rows = joined((batch.row_numbers for batch in against), np.int64)
        verdicts.remove(contained_removals(corpus, verdicts, pairs, other_rows))
    elif against:
        verdicts.remove(find_overlap(corpus, others["against"], verdicts))
    result = Deduplicated("dedup", options, corpus, verdicts, others=others)
    result._find_at = find_at
    result._others = others
    result.report["similarities"] = _count_similarities(removals, options.threshold)
    result.report |= {role: _describe_other_set(other) for role, other in others.items()}
    return result


def _open_other_set(against: Data, options: DedupOptions) -> Corpus:
    text_columns = Preferred(options.text_columns) if options.text_columns else None
    sources = every_split(against)
    return Corpus(sources, runner=options.runner, on_error=options.on_error, text_columns=text_columns)


def _describe_other_set(other: Corpus) -> dict[str, object]:
    ledger = other.ledger
    return {
        "rows": ledger.num_rows - ledger.left_out.total(),
        "rows_left_out": dict(ledger.left_out),
        "skipped_rows": ledger.skipped,
    }


def _count_similarities(removals: Sequence[Removal], threshold: float) -> list[dict[str, float]]:
    """How many near-duplicates lie in each range, which shows what a higher threshold would keep."""
    figures = joined((one.figures for one in removals if one.reason == NEAR), np.float64)
    edges = np.linspace(threshold, 1, _SIMILARITY_BINS + 1 if threshold < 1 else 2).round(12)
    counts, _ = np.histogram(figures.clip(edges[0]), edges)
    return [
        {"from": low, "to": high, "rows": count}
        for low, high, count in zip(edges[:-1].tolist(), edges[1:].tolist(), counts.tolist(), strict=True)
    ]
