"""The meaning language against its twin. Usage: python scripts/benchmark_meaning.py [agreement|default|large]"""

import hashlib
import json
import statistics
import sys

import numpy as np
import pyarrow.compute as pc
from measuring import ROOT, Bar, in_new_process, one_core, run_named, show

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
    with one_core():
        runs = [[in_new_process(*contender) for contender in contenders] for _ in range(rounds)]
    turns = zip(*runs, strict=True)
    return [{key: statistics.median(run[key] for run in runs) for key in runs[0]} for runs in turns]


def agreement():
    expected = json.loads((ROOT / "tests/fixtures/golden/meaning.json").read_text())["default"]
    ids = hd.generate_meaning().dataset.data["input_ids"]
    is_same = all(
        hashlib.sha256(values.to_numpy().astype("<i4")).hexdigest() == expected[f"sha256_of_{name}_int32_le"]
        for name, values in [("lengths", pc.list_value_length(ids)), ("tokens", pc.list_flatten(ids))]
    )
    show("The default dataset's digests, against the original's", "Identical" if is_same else "Different", "Identical")


def default():
    plain, fast = take_turns((f"rows = plain_dataset(**{DEFAULT})", PLAIN), ours(DEFAULT))
    ratio = plain["seconds"] / fast["seconds"]
    figure = f"{fast['seconds']:.2f} s against {plain['seconds']:.1f}: **{ratio:.0f}×**"
    show("Generating it on one core, against a plain twin", figure, "30×", Bar("The meaning language", ratio, 30))
    added, peak = (f"{fast[key]:,.0f} MB against {plain[key]:,.0f}" for key in ("added", "peak"))
    show("Its memory", f"Added, {added}; in all, {peak}", "A tenth")


def large():
    usual, big = take_turns(ours(DEFAULT), ours(LARGE), rounds=7)
    lengths = hd.MeaningMap(LARGE["end"]).lengths
    wrong = np.count_nonzero(lengths != plain_lengths(LARGE["end"]))
    figure = f"{wrong} wrong lengths; {big['peak']:,.0f} MB in all; {big['seconds'] / usual['seconds']:.1f}× the time"
    show(
        f"`end={LARGE['end']}`, {lengths.sum() / 1e9:.1f} billion tokens if expanded", figure, "None; 2 GB; at most 20×"
    )


if __name__ == "__main__":
    run_named(agreement, default, large)
