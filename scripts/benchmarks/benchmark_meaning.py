"""The meaning language against its twin.

Usage: python scripts/benchmarks/benchmark_meaning.py [agreement|default|large]
"""

import hashlib
import json
import statistics
import sys

import numpy as np
import pyarrow.compute as pc
from measuring import ROOT, in_new_process, one_core, run_named, show

import hf_dataprep as hd

sys.path.insert(0, str(ROOT))
from tests.reference.meaning import plain_lengths

DEFAULT = {"start": 131072, "end": 1048576, "size": 32768}
LARGE = DEFAULT | {"end": 16777216}
PLAIN = f"import sys; sys.path.insert(0, {str(ROOT)!r})\nfrom tests.reference.meaning import plain_dataset"
WARM = "import hf_dataprep as hd\nhd.generate_meaning(4096, 16384, 100).dataset"  # the imports and the kernels


def ours(options):
    return f"rows = hd.generate_meaning(**{options}, workers=1).dataset", WARM


def take_turns(*contenders, rounds=3):
    """Median figures for each (work, setup), each run in a new process on one core."""
    runs = {contender: [] for contender in contenders}
    with one_core():
        for _ in range(rounds):
            for contender in contenders:
                runs[contender].append(in_new_process(*contender))
    return [medians(runs[contender]) for contender in contenders]


def medians(runs):
    return {figure: statistics.median(run[figure] for run in runs) for figure in runs[0]}


def digest(values):
    return hashlib.sha256(values.to_numpy().astype("<i4")).hexdigest()


def agreement():
    expected = json.loads((ROOT / "tests/fixtures/golden/meaning.json").read_text())["default"]
    ids = hd.generate_meaning().dataset.data["input_ids"]
    same_lengths = digest(pc.list_value_length(ids)) == expected["sha256_of_lengths_int32_le"]
    same_tokens = digest(pc.list_flatten(ids)) == expected["sha256_of_tokens_int32_le"]
    figure = "Identical" if same_lengths and same_tokens else "Different"
    show("The default dataset's digests, against the original's", figure)


def default():
    twin = (f"rows = plain_dataset(**{DEFAULT})", PLAIN)
    plain, fast = take_turns(twin, ours(DEFAULT))

    ratio = plain["seconds"] / fast["seconds"]
    figure = f"{fast['seconds']:.2f} s against {plain['seconds']:.1f}: **{ratio:.0f}×**"
    show("Generating it on one core, against a plain twin", figure)

    added = f"{fast['added']:,.0f} MB against {plain['added']:,.0f}"
    peak = f"{fast['peak']:,.0f} MB against {plain['peak']:,.0f}"
    show("Its memory", f"Added, {added}; in all, {peak}")


def large():
    usual, big = take_turns(ours(DEFAULT), ours(LARGE), rounds=7)
    slowdown = big["seconds"] / usual["seconds"]
    lengths = hd.MeaningMap(LARGE["end"]).lengths
    wrong = np.count_nonzero(lengths != plain_lengths(LARGE["end"]))

    measure = f"`end={LARGE['end']}`, {lengths.sum() / 1e9:.1f} billion tokens if expanded"
    figure = f"{wrong} wrong lengths; {big['peak']:,.0f} MB in all; {slowdown:.1f}× the time"
    show(measure, figure)


if __name__ == "__main__":
    run_named(agreement, default, large)
