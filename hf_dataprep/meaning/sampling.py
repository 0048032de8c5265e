"""Which meanings a dataset holds, and how they are split. Every entry point draws its rows here."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import xxhash

from hf_dataprep.errors import DataprepError
from hf_dataprep.meaning.expansion import blocks, expand
from hf_dataprep.meaning.map import MeaningMap
from hf_dataprep.meaning.options import Options
from hf_dataprep.meaning.twister import Doubles


class Sample(NamedTuple):
    map: MeaningMap
    meanings: np.ndarray  # of the kept rows, in the order drawn
    generator: np.random.RandomState  # as the draw left it
    left_out: dict[str, int]


def draw_sample(options: Options) -> Sample:
    meaning_map = MeaningMap(options.end, options.vocab_size, options.max_subitem, options.seed)
    generator = Doubles(options.seed, skip=options.end * (options.max_subitem + 1)).generator()
    drawn = generator.randint(options.start, options.end, options.size, dtype=np.int64)
    lengths = meaning_map.lengths[drawn]
    if (longest := int(lengths.max())) < options.min_seq_len:
        raise DataprepError(
            f"min_seq_len={options.min_seq_len:,} leaves no rows: the longest sequence drawn has length {longest:,}. "
            "Lower it, or raise end."
        )
    short = lengths < options.min_seq_len
    left_out = {"shorter than min_seq_len": int(short.sum())} if short.any() else {}
    return Sample(meaning_map, drawn[~short], generator, left_out)


def sequence_keys(meaning_map: MeaningMap, meanings: np.ndarray) -> np.ndarray:
    """A hash of each sequence, since two meanings can spell the same one. A collision only ties two rows together."""
    keys = []
    for block in blocks(meaning_map._arrays, meanings):
        tokens, starts = expand(meaning_map._arrays, meaning_map.vocab_size, block)
        data = tokens.astype("<i4", copy=False).data
        hashes = (xxhash.xxh3_64_intdigest(data[first:stop]) for first, stop in pairwise(starts.tolist()))
        keys.append(np.fromiter(hashes, np.uint64))
    return np.concatenate(keys) if keys else np.empty(0, np.uint64)


def cut(meaning_map: MeaningMap, meanings: np.ndarray, ratio: float, disjoint: bool) -> tuple[np.ndarray, np.ndarray]:
    """Two parts that hold every row between them, each in its order."""
    wanted = int(len(meanings) * ratio)
    if not disjoint:
        return meanings[:wanted], meanings[wanted:]
    # Groups go by hash, not by first appearance, which would keep common sequences out of the second part.
    _, groups, counts = np.unique(sequence_keys(meaning_map, meanings), return_inverse=True, return_counts=True)
    in_first = groups < np.abs(np.cumsum([0, *counts]) - wanted).argmin()
    return meanings[in_first], meanings[~in_first]


def named_splits(sample: Sample, options: Options) -> dict[str, np.ndarray]:
    if not options.validation_share:
        return {"train": sample.meanings}
    ratio = round(1 - options.validation_share, 12)  # 1 - 0.07 is just under 0.93 in floats
    parts = dict(zip(("train", "validation"), cut(sample.map, sample.meanings, ratio, options.disjoint), strict=True))
    for name, meanings in parts.items():
        if not len(meanings):
            raise DataprepError(
                f"validation_share={options.validation_share} leaves none of the {len(sample.meanings):,} rows for "
                f"{name}. Change it, or draw more different sequences (size, start, end)."
            )
    return parts
