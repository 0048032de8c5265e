"""Which meanings a dataset holds. Every entry point draws its rows here."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.errors import DataprepError
from hf_dataprep.meaning.map import MeaningMap
from hf_dataprep.meaning.options import DrawOptions
from hf_dataprep.meaning.trees.growing import grow


@dataclass(frozen=True)
class Sample:
    map: MeaningMap
    meanings: NDArray[np.int64]  # of the kept rows, in the order drawn
    generator: np.random.RandomState  # as the draw left it
    rows_left_out: dict[str, int]


def draw_sample(options: DrawOptions) -> Sample:
    map_options = options.map_options
    hierarchy, generator = grow(map_options)
    drawn = generator.randint(options.start, options.end, options.size, dtype=np.int64)

    lengths = hierarchy.lengths[drawn]
    kept = drawn[lengths >= options.min_seq_len]
    if len(kept) == 0:
        raise DataprepError(
            f"`min_seq_len={options.min_seq_len}` leaves no rows: the longest sequence drawn has length "
            f"{lengths.max():,}. Lower it, or raise `end`."
        )

    rows_left_out = {}
    if len(kept) < len(drawn):
        rows_left_out["shorter than min_seq_len"] = len(drawn) - len(kept)
    meaning_map = MeaningMap._around(map_options, hierarchy, is_stored=False)
    return Sample(meaning_map, kept, generator, rows_left_out)
