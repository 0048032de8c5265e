"""The meaning language against its plain twin. Usage: python scripts/benchmark_meaning.py [agreement|default|large]

MEANING_SHRINK=64 divides the maps and the draws by 64, to check that the script runs.
"""

import hashlib
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
from measuring import in_new_process, one_core, run_named, show

import hf_dataprep as hd

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))
from tests.reference.meaning import plain_lengths  # noqa: E402

SHRINK, ROUNDS = int(os.environ.get("MEANING_SHRINK", 1)), 5
DEFAULT = {"start": 131072 // SHRINK, "end": 1048576 // SHRINK, "size": 32768 // SHRINK}
LARGE = DEFAULT | {"end": 16777216 // SHRINK}
PLAIN = f"import sys; sys.path.insert(0, {str(ROOT)!r})\nfrom tests.reference.meaning import plain_dataset"
WARM = "import hf_dataprep as hd\nhd.generate_meaning(4096, 16384, 100).dataset"  # the imports and the kernels


def ours(options):
    return f"rows = hd.generate_meaning(**{options}, workers=1).dataset", WARM


def take_turns(*contenders):
    """Median figures for each (work, setup), each run in a new process on one core."""
    with one_core():
        rounds = [[in_new_process(*contender) for contender in contenders] for _ in range(ROUNDS)]
    turns = zip(*rounds, strict=True)
    return [{key: statistics.median(run[key] for run in runs) for key in runs[0]} for runs in turns]


def describe(run):
    return f"{run['seconds']:.3f} s, {run['added']:,.0f} MB added, {run['peak']:,.0f} MB with the imports"


def command(options, **environment):
    """All that `hf-dataprep meaning` does, from its first import."""
    with tempfile.TemporaryDirectory() as folder:
        work = f"import hf_dataprep as hd\nhd.generate_meaning(**{options}).save({folder + '/out'!r})"
        return in_new_process(work, **environment)


def agreement():
    golden = json.loads((ROOT / "tests/fixtures/golden/meaning.json").read_text())
    *sizes, expected = golden["map"].values()
    seed, num_meanings, vocab_size, max_subitem = sizes
    small_map = hd.MeaningMap(num_meanings, vocab_size, max_subitem, seed)
    show("Small map matches", list(map(small_map.sequence, range(num_meanings))) == expected)
    small = hd.MeaningDataset(**golden["small"]["options"])
    show("Small dataset matches", [row["input_ids"].tolist() for row in small] == golden["small"]["input_ids"])
    show("Its batches match", list(hd.EqualLengthBatchSampler(small, 4)) == golden["small"]["batches_of_4"])
    ids = hd.generate_meaning().dataset.data["input_ids"]
    for name, values in ("lengths", pc.list_value_length(ids)), ("tokens", pc.list_flatten(ids)):
        digest = hashlib.sha256(values.to_numpy().astype("<i4")).hexdigest()
        show(f"Default dataset's {name} match", digest == golden["default"][f"sha256_of_{name}_int32_le"])


def default():
    plain, fast = take_turns((f"rows = plain_dataset(**{DEFAULT})", PLAIN), ours(DEFAULT))
    show("Plain twin", describe(plain))
    show("`generate_meaning(...).dataset`, warm", describe(fast))
    show("Speed", f"{plain['seconds'] / fast['seconds']:.1f}× the twin's")
    show("Memory added", f"{fast['added'] / plain['added']:.3f} of the twin's")
    show("Memory with the imports", f"{fast['peak'] / plain['peak']:.3f} of the twin's")
    with tempfile.TemporaryDirectory() as cache:
        show("Import, generate and save, compiling the kernels", describe(command(DEFAULT, NUMBA_CACHE_DIR=cache)))
        show("The same, from the kernel cache", describe(command(DEFAULT, NUMBA_CACHE_DIR=cache)))


def large():
    usual, big = take_turns(ours(DEFAULT), ours(LARGE))
    show(f"end={LARGE['end']:,}, warm", describe(big))
    show("Time", f"{big['seconds'] / usual['seconds']:.1f}× the default's {usual['seconds']:.3f} s")
    show("Import, generate and save", describe(command(LARGE)))
    lengths = hd.MeaningMap(LARGE["end"]).lengths
    show("Tokens if expanded", f"{lengths.sum():,}")
    show("Lengths that differ from the twin's", np.count_nonzero(lengths != plain_lengths(LARGE["end"])))


if __name__ == "__main__":
    run_named(agreement, default, large)
