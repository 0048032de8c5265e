"""The last scan of a selection: read the picked rows whole, and look at the samples' texts on the way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dataprep.dsir.diagnostics import Sample, SampleContent, Sighting
from hf_dataprep.dsir.model.settings import Settings
from hf_dataprep.io.output.tables import Tables
from hf_dataprep.io.rows.columns import set_columns
from hf_dataprep.io.scan.batch import NumberedBatch
from hf_dataprep.io.scan.corpus import Corpus
from hf_dataprep.io.scan.scratch import Scratch, StoredTable
from hf_dataprep.io.scan.stage import Outcome, Stage


class _Fetched(NamedTuple):
    picks: StoredTable
    sightings: list[Sighting]  # one for each sample


@dataclass(frozen=True)
class FetchPicks(Stage[NumberedBatch, _Fetched]):
    label = "Fetching"
    picked_rows: NDArray[np.int64]  # ascending
    new_columns: Mapping[str, np.ndarray]  # with a value for each of those rows
    samples: Sequence[Sample]
    settings: Settings

    def process(self, batch: NumberedBatch, scratch: Scratch) -> Outcome[_Fetched]:
        # The batch has the picks from its first row to its last, mixed with rows that only a sample wants.
        start = np.searchsorted(self.picked_rows, batch.row_numbers[0], side="left")
        end = np.searchsorted(self.picked_rows, batch.row_numbers[-1], side="right")
        picks = batch.take(np.searchsorted(batch.row_numbers, self.picked_rows[start:end]))
        picks = set_columns(picks, {name: pa.array(values[start:end]) for name, values in self.new_columns.items()})
        sightings = [sample.look(batch.row_numbers, batch.texts, self.settings) for sample in self.samples]
        return Outcome(_Fetched(scratch.store_table(picks), sightings))


def fetch_picks(corpus: Corpus, stage: FetchPicks) -> tuple[Tables, list[SampleContent]]:
    """The picked rows with their new columns, and what each sample holds."""
    # Every column of the input is one of the output, even if no pick has it.
    old_columns = [name for name in corpus.ledger.columns if name not in stage.new_columns]
    schema = pa.schema({name: pa.null() for name in [*old_columns, *stage.new_columns]})
    picks = Tables(schema, runner=corpus.runner)
    contents = [SampleContent(sample, stage.settings) for sample in stage.samples]

    wanted_rows = np.unique(np.concatenate([stage.picked_rows, *(sample.rows for sample in stage.samples)]))
    for scanned in corpus.fetch(stage, wanted_rows):
        picks.add(scanned.value.picks)
        for content, sighting in zip(contents, scanned.value.sightings, strict=True):
            content.add(sighting)
    return picks, contents
