"""The junk score on languages that it was not fitted on, beside Gopher's and FineWeb's filters.

Usage: python scripts/benchmarks/benchmark_junk.py [held_out|peers|like]
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

os.environ["TQDM_DISABLE"] = "1"

import numpy as np
from installing import python_apart
from measuring import ROOT, run_named, show, write_rows

import hf_dataprep as hd
from hf_dataprep.cleaning.junk import DOUBTFUL, Ratings, rate, worst
from hf_dataprep.io.arrow import text_array

sys.path.append(str(ROOT / "scripts"))
from fit_junk_score import fit, read_labelled

# The statistics and limits were chosen on these. Nothing was chosen on the other seven.
DEVELOPED_ON = ["ara", "deu", "hin", "nld", "rus", "slk", "zho"]


def show_removed(label, labelled, is_removed, among=slice(None)):
    is_removed, is_junk = is_removed[among], labelled.is_junk[among]
    caught = f"{is_removed[is_junk].mean():.0%} of {is_junk.sum()}" if is_junk.any() else "none labelled"
    show(label, f"{is_removed.mean():.1%}", caught, f"{is_removed[~is_junk].mean():.1%}")


def held_out():
    """As `drop_worst` works, with detected languages. Each language is rated by weights fitted on the 13 others."""
    labelled = read_labelled()
    values = np.zeros(len(labelled.texts), np.float32)
    for language in set(labelled.languages):
        is_held_out = labelled.languages == language
        values[is_held_out] = labelled.statistics[is_held_out] @ fit(labelled, ~is_held_out)[0]

    def chosen(among, share):
        detected = rate(text_array(labelled.texts), among)
        ratings = Ratings(detected.texts, values[detected.texts], detected.codes)
        scores = ratings.scores(ratings.medians())
        places = worst(scores, ratings.languages, share) if share else scores > DOUBTFUL
        return np.isin(np.arange(len(values)), ratings.texts[places])

    show("Rule", "Rows removed", "Unnatural rows removed", "Good rows removed")
    everything = np.ones(len(values), bool)
    is_new = ~np.isin(labelled.languages, DEVELOPED_ON)
    show_removed("Worst tenth, 7 languages that nothing was chosen on", labelled, chosen(is_new, 0.1), is_new)
    show_removed("Worst tenth, 7 languages of development", labelled, chosen(~is_new, 0.1), ~is_new)
    for share in (0.05, 0.1, 0.2, 0.3):
        show_removed(f"Worst {share:.0%}, all 14", labelled, chosen(everything, share))
    show_removed("Counted as doubtful, all 14", labelled, chosen(everything, None))
    is_removed = chosen(everything, 0.1)
    for language in sorted(set(labelled.languages)):
        show_removed(f"Of the worst 10%: {language}", labelled, is_removed, labelled.languages == language)


def peers():
    labelled = read_labelled()
    rows = [{"text": text, "lang": code} for text, code in zip(labelled.texts, labelled.languages, strict=True)]
    with tempfile.TemporaryDirectory() as folder:
        script = Path(__file__).parent / "peers/judge_datatrove.py"
        command = [python_apart(), script, write_rows(Path(folder) / "rows.jsonl", rows)]
        verdicts = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    is_spaced = labelled.languages != "zho"
    for name, is_kept in verdicts.items():
        show_removed(f"{name}, all 14", labelled, ~np.array(is_kept))
        show_removed(f"{name}, without Chinese", labelled, ~np.array(is_kept), is_spaced)


def like():
    """A language's first 110 good rows are the sample for its others. The weights have seen these labels."""
    labelled = read_labelled()
    is_removed = np.zeros(len(labelled.texts), bool)
    is_judged = np.ones(len(labelled.texts), bool)
    for language in set(labelled.languages):
        sample = np.flatnonzero((labelled.languages == language) & ~labelled.is_junk)[:110]
        is_judged[sample] = False
        others = np.flatnonzero((labelled.languages == language) & is_judged)
        data, good = ([{"text": labelled.texts[row]} for row in rows] for rows in (others, sample))
        removed = [row["row"] for row in hd.clean(data, like=good).removed if "duplicate" not in row["reason"]]
        is_removed[others[removed]] = True
    show_removed("`like`, all 14", labelled, is_removed, is_judged)


if __name__ == "__main__":
    run_named(held_out, peers, like)
