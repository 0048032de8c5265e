"""The `split` job. `sides.py` has the rule."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.cleaning.containment import Contained
from hf_dataprep.cleaning.options import SplitOptions
from hf_dataprep.cleaning.phrases import Numbers
from hf_dataprep.cleaning.sides import (
    TIE_NAMES,
    Groups,
    Ties,
    check_share,
    find_groups,
    in_drawn_order,
    nearest_total,
    read_ties,
    require_by,
    text_or_ids,
)
from hf_dataprep.core.options import takes
from hf_dataprep.core.wording import counted
from hf_dataprep.errors import printable
from hf_dataprep.io.arrow import text_array
from hf_dataprep.io.inputs import Input
from hf_dataprep.io.location import Location
from hf_dataprep.io.schemas import merge_schemas
from hf_dataprep.io.writing import Draft
from hf_dataprep.pipeline.corpus import Corpus, Scanned
from hf_dataprep.pipeline.kept import Judged, Removal, Verdicts, joined
from hf_dataprep.pipeline.origins import origins_of, trace
from hf_dataprep.pipeline.records import Origins, ResultInput
from hf_dataprep.pipeline.results import DatasetResult, records_history
from hf_dataprep.pipeline.scratch import Scratch
from hf_dataprep.pipeline.stage import Batch, Outcome, Stage
from hf_dataprep.pipeline.tables import Tables, write_parquet
from hf_dataprep.publish.reports import Report, corpus_report, summarize_rows

if TYPE_CHECKING:
    from datasets import Dataset

_REPEATS_WORTH_TELLING = 0.1  # of the text
_PAIRS_LOOKED_UP = 100


class _Repeats(NamedTuple):
    """Documents that lie mostly inside others."""

    share: float  # of the text
    inner: str  # the sources of the longest, and of the one that holds it
    outer: str


@dataclass(frozen=True)
class _Side:
    indices: Numbers
    rows: Tables
    origins: Origins
    figures: dict[str, int]


class SplitRows(DatasetResult):
    """`dataset` holds the rows to train on and `test` the others, in input order. Their numbers are `indices` and
    `test_indices`. As a source of another job, the result gives only the rows to train on.

    In `report`, `splits` has each side's `rows`, `bytes` and `groups`. `rows_tied` counts the rows that each kind of
    tie joined to another, and `rows_without_value` those with nothing in the column `by`.
    """

    indices: NDArray[np.int64]
    test_indices: NDArray[np.int64]

    def __init__(
        self, report: Report, inputs: Sequence[Location], train: _Side, test: _Side, repeats: _Repeats | None
    ) -> None:
        super().__init__(report, inputs, train.rows, origins=train.origins)
        self.indices = train.indices
        self.test_indices = test.indices
        self._test = test
        self._repeats = repeats

    @cached_property
    def test(self) -> "Dataset":
        """The rows that are held out."""
        return self._test.rows.to_dataset()

    def _every_split(self) -> list[Input]:
        test = ResultInput(self._test.rows, "<test result of split>", self._inputs, self._test.origins)
        return [self._as_input(), test]

    def _write(self, draft: Draft) -> None:
        from hf_dataprep.publish.cards import write_dataset_card

        super()._write(draft)
        self._test.origins.save(draft.path, write_parquet(draft, self._test.rows, "data/test"))
        template = "cleaning/split.md.jinja"
        write_dataset_card(draft, template, self.report, ["split"], ["train", "test"], example=self._example)

    def __str__(self) -> str:
        report = self.report
        by = report["options"]["by"]
        lines = [summarize_rows(report)]
        for name, side in report["splits"].items():
            share = side["rows"] / report["rows_out"]
            lines.append(
                f"  {name}: {counted(side['rows'], 'row')} ({share:.1%}), in {counted(side['groups'], 'group')}"
            )
        ties = TIE_NAMES | {"by": f"rows that share {by!r}"}
        if tied := [f"{count:,} {ties[tie]}" for tie, count in report["rows_tied"].items() if count]:
            lines.append(f"Kept together: {', '.join(tied)}")
        if report["rows_without_value"]:
            rows = counted(report["rows_without_value"], "row has", "rows have")
            lines.append(f"{rows} nothing in {by!r}, so it ties them to no other.")
        if repeats := self._repeats:
            lines.append(
                f"Warning: {repeats.share:.0%} of the text is in documents that others mostly repeat, so it would be "
                f"learned or measured more than once. For example, {printable(repeats.outer)} holds most of "
                f"{printable(repeats.inner)}. Keep one copy or format of each, and name the others to `clean --skip`."
            )
        return "\n".join(lines)


@dataclass(frozen=True)
class _ReadRowsAndTies(Stage[Batch, tuple[Ties, Judged]]):
    label = "Hashing"
    by: str | None
    text_columns: Sequence[str] | None

    def expects_text(self, columns: Sequence[str], text_columns: Sequence[str] | None) -> bool:
        return "input_ids" not in columns

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[tuple[Ties, Judged]]:
        if "input_ids" in batch.columns:
            texts = text_array([text_or_ids(row, self.text_columns) for row in batch.rows])
        else:
            texts = batch.texts
        ties = read_ties(batch, scratch, self.by, texts)
        judged = Judged(np.arange(len(batch)), ties.shingles.text_bytes, [], scratch.store_table(batch.table))
        return Outcome((ties, judged))


@takes(SplitOptions)
@records_history(text_from=["data"])
def split(options: SplitOptions) -> SplitRows:
    """Hold out a test split that shares no document, near-duplicate, request or value of `by` with the rest.

    The test side is `parts:test` for a folder, `${parts}:test` in a recipe and `me/parts::test` on the Hub. `exclude`
    and `against` read both sides unless you name one. Rows that have only `input_ids` are compared by those.

    Example:
        parts = hd.split("chats.jsonl", test_share=0.2, by="task")
        parts.save("parts")  # as sources, "parts" is the side to train on, and "parts:test" the other
    """
    corpus = options.open(options.data, other_columns=[options.by] if options.by else [])
    require_by(corpus, options.by)
    batches = list(corpus.scan(_ReadRowsAndTies(options.by, options.text_columns)))
    groups = find_groups(corpus, [Scanned(batch.value[0], batch.row_numbers) for batch in batches], options.by)
    is_test = _draw_test(groups, options.test_share, options.seed)

    judged = [Scanned(batch.value[1], batch.row_numbers) for batch in batches]
    train, test = (_side(corpus, judged, groups, is_ours) for is_ours in (~is_test, is_test))
    # A column that only one side fills is in both, or `load_dataset` would refuse the folder.
    train.rows.schema = test.rows.schema = merge_schemas(train.rows.schema, test.rows.schema)
    report = corpus_report(
        "split",
        corpus,
        options=options.settings(),
        rows_out=train.rows.num_rows + test.rows.num_rows,
        rows_held=joined([train.indices, test.indices], np.int64),
        sections={
            "splits": {"train": train.figures, "test": test.figures},
            "rows_tied": groups.rows_tied,
            "rows_without_value": groups.rows_without_value,
        },
    )
    repeats = _find_repeats(corpus, Verdicts(judged), groups.contained)
    return SplitRows(report, [*corpus.locations, *options.named_locations()], train, test, repeats)


def _find_repeats(corpus: Corpus, texts: Verdicts, contained: Contained) -> _Repeats | None:
    """`clean` keeps chapters beside their book, since neither is a near-duplicate of the other."""
    sizes = texts.text_bytes
    pairs = np.stack([contained.later, contained.earlier], axis=1)
    pairs = np.take_along_axis(pairs, np.argsort(sizes[pairs], axis=1, kind="stable"), axis=1)  # the shorter first
    share = float(sizes[np.unique(pairs[:, 0])].sum() / max(sizes.sum(), 1))
    if share < _REPEATS_WORTH_TELLING:
        return None

    longest = texts.rows[pairs[np.argsort(-sizes[pairs[:, 0]], kind="stable")[:_PAIRS_LOOKED_UP]]]
    rows = np.unique(longest)
    origins = dict(zip(rows.tolist(), origins_of(corpus, rows).to_pylist(), strict=True))
    for inner, outer in ((origins[first], origins[second]) for first, second in longest.tolist()):
        if inner["source"] != outer["source"] and inner["kind"] not in ("chat", "pair"):
            return _Repeats(share, inner["source"], outer["source"])
    return None


def _draw_test(groups: Groups, share: float, seed: int) -> NDArray[np.bool_]:
    num_rows = len(groups.keys)
    ones = np.ones(num_rows, np.int64)
    keys, sizes = in_drawn_order(groups.keys, ones, seed)
    is_test = np.isin(groups.keys, keys[nearest_total(sizes, round(share * num_rows))])
    check_share(groups, ones, is_test.sum() / max(num_rows, 1), share, "test", "rows")
    return is_test


def _side(corpus: Corpus, batches: Sequence[Scanned[Judged]], groups: Groups, is_ours: NDArray[np.bool_]) -> _Side:
    verdicts = Verdicts(batches)
    others = np.flatnonzero(~is_ours)
    verdicts.remove([Removal("on the other side", others, np.zeros(len(others)))])
    indices = verdicts.rows[is_ours]
    rows = verdicts.kept_tables(corpus, ())
    figures = {
        "rows": len(indices),
        "bytes": int(verdicts.text_bytes[is_ours].sum()),
        "groups": len(np.unique(groups.keys[is_ours])),
    }
    return _Side(indices, rows, trace(corpus, indices, rows), figures)
