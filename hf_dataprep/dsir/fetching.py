"""The last scan of a selection: read the picked rows whole, and look at the samples' texts on the way."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dataprep.dsir.checks import Evidence, Yardstick, gather_evidence
from hf_dataprep.dsir.diagnostics import Sample, SampleContent, Sighting
from hf_dataprep.dsir.examples import EXCERPT_CHARACTERS
from hf_dataprep.dsir.storage import Counts
from hf_dataprep.io.output.tables import Tables
from hf_dataprep.io.rows.arrow import number_array
from hf_dataprep.io.rows.columns import set_columns
from hf_dataprep.io.scan.batch import NumberedBatch
from hf_dataprep.io.scan.corpus import Corpus
from hf_dataprep.io.scan.scratch import Scratch, StoredTable
from hf_dataprep.io.scan.stage import Outcome, Stage


class _FetchedBatch(NamedTuple):
    picks: StoredTable
    picked_sighting: Sighting
    random_sighting: Sighting
    evidence: Evidence
    excerpts: dict[int, str]


@dataclass(frozen=True)
class FetchPicks(Stage[NumberedBatch, _FetchedBatch]):
    label = "Fetching"
    picked_rows: NDArray[np.int64]  # ascending
    new_columns: Mapping[str, np.ndarray]  # with a value for each of those rows
    picked_sample: Sample
    random_sample: Sample
    example_rows: NDArray[np.int64]  # ascending
    counts: Counts
    separate_targets: bool

    @cached_property
    def yardsticks(self) -> list[Yardstick]:
        targets = self.counts.targets if self.separate_targets else [self.counts.targets.sum(axis=0)]
        return [Yardstick.of(self.counts, target) for target in targets]

    def prepare(self) -> None:
        _ = self.yardsticks

    def wanted_rows(self) -> NDArray[np.int64]:
        return np.unique(np.concatenate([self.picked_rows, self.random_sample.rows, self.example_rows]))

    def process(self, batch: NumberedBatch, scratch: Scratch) -> Outcome[_FetchedBatch]:
        # The batch has the picks from its first row to its last, mixed with rows that are only looked at.
        start = np.searchsorted(self.picked_rows, batch.row_numbers[0], side="left")
        end = np.searchsorted(self.picked_rows, batch.row_numbers[-1], side="right")
        places = np.searchsorted(batch.row_numbers, self.picked_rows[start:end])
        new_columns = {name: number_array(values[start:end]) for name, values in self.new_columns.items()}
        picks = set_columns(batch.take(places), new_columns)

        picked_features = self.picked_sample.featurize(batch, self.counts.settings)
        random_features = self.random_sample.featurize(batch, self.counts.settings)
        fetched = _FetchedBatch(
            picks=scratch.store_table(picks),
            picked_sighting=self.picked_sample.look(batch, picked_features),
            random_sighting=self.random_sample.look(batch, random_features),
            evidence=gather_evidence(batch.texts.take(number_array(places)), picked_features, self.yardsticks),
            excerpts=self._excerpts(batch),
        )
        return Outcome(fetched)

    def _excerpts(self, batch: NumberedBatch) -> dict[int, str]:
        places = np.flatnonzero(batch.is_among(self.example_rows)).tolist()
        return {int(batch.row_numbers[place]): _excerpt(batch.texts[place].as_py()) for place in places}


def _excerpt(text: str) -> str:
    line = " ".join(text.split(maxsplit=EXCERPT_CHARACTERS))
    return line if len(line) <= EXCERPT_CHARACTERS else f"{line[:EXCERPT_CHARACTERS]}…"


class Fetched(NamedTuple):
    picks: Tables  # with their new columns
    picked_sample: SampleContent
    random_sample: SampleContent
    evidence: list[Evidence]
    excerpts: dict[int, str]  # by row number


def fetch_picks(corpus: Corpus, stage: FetchPicks) -> Fetched:
    # Every column of the input is one of the output, even if no pick has it.
    old_columns = [name for name in corpus.ledger.columns if name not in stage.new_columns]
    schema = pa.schema({name: pa.null() for name in [*old_columns, *stage.new_columns]})
    fetched = Fetched(
        picks=Tables(schema, runner=corpus.runner),
        picked_sample=SampleContent(stage.picked_sample, stage.counts.settings),
        random_sample=SampleContent(stage.random_sample, stage.counts.settings),
        evidence=[],
        excerpts={},
    )
    for scanned in corpus.fetch(stage, stage.wanted_rows()):
        fetched.picks.add(scanned.value.picks)
        fetched.picked_sample.add(scanned.value.picked_sighting)
        fetched.random_sample.add(scanned.value.random_sighting)
        fetched.evidence.append(scanned.value.evidence)
        fetched.excerpts.update(scanned.value.excerpts)
    return fetched
