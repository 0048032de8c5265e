"""The `dedup` job."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dataprep.cleaning.duplicates import NEAR, ShingledRows, find_duplicates
from hf_dataprep.cleaning.minhash import StoredShingles, store_shingles
from hf_dataprep.cleaning.result import Example, Place, examples_of_reasons, format_examples
from hf_dataprep.core.options import Option, takes
from hf_dataprep.errors import DataprepError, check_whole
from hf_dataprep.io.resolve import every_split
from hf_dataprep.io.rows import Preferred
from hf_dataprep.io.source import Data
from hf_dataprep.io.writing import Draft
from hf_dataprep.pipeline.corpus import Corpus, Scanned
from hf_dataprep.pipeline.filters import KeptRows, as_numpy, keep_rows
from hf_dataprep.pipeline.options import DataArgument, TextOptions
from hf_dataprep.pipeline.results import records_history
from hf_dataprep.pipeline.scratch import Scratch, StoredTable
from hf_dataprep.pipeline.stage import Batch, Outcome, Stage

# ---
# The options of `dedup`. Importing this loads nothing slow.


Threshold = Annotated[
    float,
    Option(
        "Rows are near-duplicates from this Jaccard similarity of their word 5-grams.",
        least=0.1,
        most=1,
        metavar="SHARE",
    ),
]


@dataclass(frozen=True)
class DedupOptions(TextOptions):
    data: DataArgument
    threshold: Threshold = 0.8
    against: Annotated[
        Data | None,
        Option("Remove the rows that repeat a row of this set, and no others.", role="data"),
    ] = None


# ---
# The `dedup` job.


_SIMILARITY_BINS = 4
_CLOSE_SHARE = 0.85  # of the threshold: a kept row that is this similar to another only just passed


class Deduplicated(KeptRows):
    """`dataset` holds the kept rows in input order, `indices` their numbers, and `removed` each other row's match."""

    _find_at: Callable[[float], pa.Table]  # the removals at any threshold

    def examples(self, count: int = 3) -> str:
        """Some rows for each reason, and those that only just passed. It compares the rows again, to find those."""
        check_whole("count", count, 1)
        examples = examples_of_reasons(pa.concat_tables(self._removed.load_each()), count)
        threshold = self.report["options"]["threshold"]
        close = self._find_at(max(_CLOSE_SHARE * threshold, 0.1))
        close = close.filter(pc.is_in(close["row"], pa.array(self.indices)))
        heading = f"Kept, closest to the threshold ({threshold:g})"
        for row in close.sort_by([("figure", "descending"), ("row", "ascending")])[:count].to_pylist():
            examples.append(Example(heading, Place(row["row"]), row["figure"], Place(row["match"]), row["match_in"]))
        return format_examples(examples, self._corpus)

    def __str__(self) -> str:
        lines = [super().__str__()]
        if "against" in self.report:
            lines.append(f"Compared with {self.report['against']['rows']:,} other rows, and not with one another.")
        return "\n".join(lines)

    def _write_card(self, draft: Draft) -> None:
        from hf_dataprep.publish.cards import write_dataset_card

        self._plot_reasons(draft.path)
        write_dataset_card(
            draft, "cleaning/deduplicated.md.jinja", self.report, ["deduplicated"], example=self._example
        )


@dataclass(frozen=True)
class _StoreShingles(Stage[Batch, StoredShingles]):
    label = "Hashing"

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[StoredShingles]:
        return Outcome(store_shingles(batch.texts, scratch))


@dataclass(frozen=True)
class _StoreShinglesAndRows(Stage[Batch, tuple[StoredShingles, StoredTable]]):
    """Most rows are kept, so storing them all is cheaper than reading them a second time."""

    label = "Hashing"

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[tuple[StoredShingles, StoredTable]]:
        return Outcome((store_shingles(batch.texts, scratch), scratch.store_table(batch.table)))


@takes(DedupOptions)
@records_history(text_from=["data"])
def dedup(options: DedupOptions) -> Deduplicated:
    """Remove each row whose text repeats that of an earlier row, exactly or nearly.

    Example:
        result = hd.dedup("crawl/")
        result.removed[0]  # its number, the reason, the similarity and the row that it matches
        hd.dedup(train, against=test).save("train-only")
    """
    corpus = options.open(options.data)
    workspace = corpus.workspace
    others = {}
    other_rows = None
    if options.against is not None:
        other = others["against"] = _open_other_set(options.against, options)
        other_rows = _shingle_other_set(other)
        if not other.workspace.has_folder:
            workspace = other.workspace  # its shingles stay in this process, so the comparing must too

    rows = ShingledRows()
    stored_rows = []
    for scanned in corpus.scan(_StoreShinglesAndRows()):
        shingles, table = scanned.value
        rows.add(shingles, scanned.row_numbers)
        stored_rows.append(Scanned(table, scanned.row_numbers))
    find_at = partial(find_duplicates, workspace, rows, against=other_rows)
    removals = find_at(options.threshold)

    sections: dict[str, object] = {"similarities": _count_similarities(removals, options.threshold)}
    for role, other in others.items():
        sections[role] = _describe_other_set(other)
    result = keep_rows(
        corpus,
        removals,
        "dedup",
        options,
        stored_rows=stored_rows,
        text_bytes=rows.text_bytes(corpus.ledger.num_rows),
        others=others,
        sections=sections,
        result_class=Deduplicated,
    )
    result._find_at = find_at
    return result


def _open_other_set(against: Data, options: DedupOptions) -> Corpus:
    text_columns = Preferred(options.text_columns) if options.text_columns else None
    sources = every_split(against)
    return Corpus(sources, runner=options.runner, on_error=options.on_error, text_columns=text_columns, read_once=True)


def _describe_other_set(other: Corpus) -> dict[str, object]:
    ledger = other.ledger
    return {
        "rows": ledger.num_rows - ledger.left_out.total(),
        "rows_left_out": dict(ledger.left_out),
        "skipped_rows": ledger.skipped,
    }


def _shingle_other_set(other: Corpus) -> ShingledRows:
    rows = ShingledRows()
    for scanned in other.scan(_StoreShingles()):
        rows.add(scanned.value, scanned.row_numbers)
    if not any(batch.is_wanted.any() for batch in rows.batches):
        raise DataprepError("`against` holds no text, so nothing could match it. Check it, and `text_columns`.")
    return rows


def _count_similarities(removals: pa.Table, threshold: float) -> list[dict[str, float]]:
    """How many near-duplicates lie in each range, which shows what a higher threshold would keep."""
    figures = as_numpy(removals.filter(pc.match_substring(removals["reason"], NEAR))["figure"])
    edges = np.linspace(threshold, 1, _SIMILARITY_BINS + 1 if threshold < 1 else 2).round(12)
    counts, _ = np.histogram(figures.clip(edges[0]), edges)
    return [
        {"from": low, "to": high, "rows": count}
        for low, high, count in zip(edges[:-1].tolist(), edges[1:].tolist(), counts.tolist(), strict=True)
    ]
