"""Fit the junk score's weights, and write them into the package.

Usage: python scripts/fit_junk_score.py

It reads data/web/quality.jsonl.zst in the folder that HF_DATAPREP_TEST_DATA names. Those labels are the work of the
HPLT project's volunteers: github.com/hplt-project/release2_inspection, under the MIT licence.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

sys.path.append(str(Path(__file__).parent / "benchmarks"))
from measuring import ROOT, read_rows

from hf_dataprep.cleaning.junk_statistics import STATISTICS, statistics
from hf_dataprep.core.languages import Reading

PENALTY = 30  # on the squared weights of standardised statistics
SEAM = ".........."  # which some of the labelled rows have between their two excerpts

MODULE = '''"""The junk score's weights, written by scripts/fit_junk_score.py.

They were fitted on {rows:,} web excerpts in {languages} languages, which the HPLT project's volunteers labelled
(github.com/hplt-project/release2_inspection, MIT licence).
"""

TYPICAL_LOG_ODDS = {bias:.3f}  # that a language's median text is unnatural
WEIGHTS = {{
{weights}
}}
'''


class Labelled(NamedTuple):
    texts: list[str]
    is_junk: np.ndarray
    languages: np.ndarray
    statistics: np.ndarray


def read_labelled():
    rows = [row for row in read_rows("web/quality.jsonl.zst") if row["label"] != "wrong language"]
    texts = [row["text"].replace(SEAM, " ") for row in rows]
    is_junk = np.array([row["label"] == "unnatural" for row in rows])
    return Labelled(texts, is_junk, np.array([row["lang"][:3] for row in rows]), statistics(texts, Reading(texts)))


def fit(labelled, is_used):
    """The weights and the bias, by Newton's method. Each statistic is measured from its language's median."""
    values, is_junk, languages = labelled.statistics[is_used], labelled.is_junk[is_used], labelled.languages[is_used]
    for language in set(languages):
        values[languages == language] -= np.median(values[languages == language], axis=0)
    spreads = values.std(axis=0)
    inputs = np.column_stack([values / spreads, np.ones(len(values))])
    penalties = np.diag([PENALTY] * len(spreads) + [0])
    weights = np.zeros(inputs.shape[1])
    for _ in range(20):
        chances = 1 / (1 + np.exp(-inputs @ weights))
        curvature = (inputs.T * chances * (1 - chances)) @ inputs + penalties
        weights -= np.linalg.solve(curvature, inputs.T @ (chances - is_junk) + penalties @ weights)
    return weights[:-1] / spreads, weights[-1]


def main():
    labelled = read_labelled()
    weights, bias = fit(labelled, np.ones(len(labelled.texts), bool))
    lines = "\n".join(f'    "{name}": {weight:.3f},' for name, weight in zip(STATISTICS, weights, strict=True))
    module = MODULE.format(rows=len(labelled.texts), languages=len(set(labelled.languages)), bias=bias, weights=lines)
    (ROOT / "hf_dataprep/cleaning/junk_weights.py").write_text(module, encoding="utf-8")
    print(module)


if __name__ == "__main__":
    main()
