"""How much junk `clean` removes, and how much good text with it, beside Gopher's filters in datatrove.

Usage: python scripts/benchmarks/benchmark_junk.py [held_out|like|peers|boilerplate]

The texts are 3,102 web excerpts in 14 languages, of which the HPLT project's volunteers labelled 367 as unnatural. So a
tenth of them could hold at most 84% of the junk. The excerpts have lost their line breaks, which leaves nothing to
the rules that count lines. That is why FineWeb's filters are not compared.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

os.environ["TQDM_DISABLE"] = "1"

import numpy as np
from installing import python_apart
from measuring import ROOT, read_rows, run_named, show, write_rows

import hf_dataprep as hd
from hf_dataprep.cleaning.junk import Ratings, rate, worst
from hf_dataprep.io.arrow import text_array

sys.path.append(str(ROOT / "scripts"))
from fit_junk_score import fit, read_labelled

# The statistics and limits were chosen on these. Nothing was chosen on the other seven.
DEVELOPED_ON = ["ara", "deu", "hin", "nld", "rus", "slk", "zho"]


def show_removed(label, labelled, is_removed, among=slice(None)):
    is_removed, is_junk = is_removed[among], labelled.is_junk[among]
    show(label, f"{is_removed[is_junk].mean():.0%}", f"{is_removed[~is_junk].mean():.1%}")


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
        places = worst(scores, ratings.languages, share)
        return np.isin(np.arange(len(values)), ratings.texts[places])

    for share in (0.05, 0.1, 0.2):
        show_removed(f"`--drop-worst {share}`", labelled, chosen(np.ones(len(values), bool), share))
    is_new = ~np.isin(labelled.languages, DEVELOPED_ON)
    show_removed("`--drop-worst 0.1`, on seven untuned languages", labelled, chosen(is_new, 0.1), is_new)


def peers():
    labelled = read_labelled()
    rows = [{"text": text, "lang": code} for text, code in zip(labelled.texts, labelled.languages, strict=True)]
    with tempfile.TemporaryDirectory() as folder:
        script = Path(__file__).parent / "peers/judge_datatrove.py"
        command = [python_apart(), script, write_rows(Path(folder) / "rows.jsonl", rows)]
        verdicts = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    for name, is_kept in verdicts.items():
        show_removed(name, labelled, ~np.array(is_kept))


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
    show_removed("`--like`, with 110 good texts", labelled, is_removed, is_judged)


def boilerplate():
    """TurkuNLP labelled each line of these pages as main text or noise. The shares are of characters in kept pages."""
    pages = read_rows("web/lines.jsonl.zst")
    result = hd.clean([{"text": page["text"]} for page in pages], strip_boilerplate=True, repair=False)
    total, removed = Counter(), Counter()
    for row, text in zip(result.indices, result.dataset["text"], strict=True):
        unmatched = Counter(line.strip() for line in text.split("\n"))
        for line, label in zip(pages[row]["text"].split("\n"), pages[row]["line_labels"], strict=True):
            kind = "main" if int(label) else "noise"
            total[kind] += len(line)
            if unmatched[line.strip()]:
                unmatched[line.strip()] -= 1
            else:
                removed[kind] += len(line)
    noise, main = (removed[kind] / total[kind] for kind in ("noise", "main"))
    show("`--strip-boilerplate`, by characters", f"{noise:.0%}", f"{main:.1%}")


if __name__ == "__main__":
    run_named(held_out, like, peers, boilerplate)
