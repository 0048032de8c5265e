"""What `redact` finds, and how often it changes ordinary text.

Usage: python scripts/benchmarks/benchmark_redaction.py [found|false_alarms]

The labelled sentences are Presidio's, which templates generated. Only the kinds that `redact` looks for are counted.
"""

import os

os.environ["TQDM_DISABLE"] = "1"

from measuring import read_rows, read_texts, run_named, show

import hf_dataprep as hd
from hf_dataprep.cleaning import personal

MIXED = "mixed/corpus.jsonl.zst"
LABELS = {"EMAIL_ADDRESS", "PHONE_NUMBER", "CREDIT_CARD", "IBAN_CODE", "US_SSN", "IP_ADDRESS"}


def found():
    """The patterns were written with the even rows in view, so this reports the odd ones, which share the templates."""
    is_hidden = []
    wrong = 0
    for row in read_rows("personal/synthetic.jsonl.zst")[1::2]:
        spans = [(span["start"], span["end"]) for span in row["spans"] if span["type"] in LABELS]
        finds = personal.find_personal(row["text"])
        is_hidden += [any(one.start <= start and end <= one.end for one in finds) for start, end in spans]
        wrong += sum(not any(start < one.end and one.start < end for start, end in spans) for one in finds)
    show("Personal numbers and e-mail addresses hidden", f"{sum(is_hidden)} of {len(is_hidden)}, and {wrong} others")


def false_alarms():
    """Every change counts as wrong, though the health pages do give telephone numbers."""
    texts = read_texts(MIXED)
    result = hd.clean([{"text": text} for text in texts], threshold=1, redact=True, repair=False)
    changed = sum(texts[row] != text for row, text in zip(result.indices, result.dataset["text"], strict=True))
    show("Ordinary documents that `--redact` changes", f"{changed} of {len(result.indices):,}")


if __name__ == "__main__":
    run_named(found, false_alarms)
