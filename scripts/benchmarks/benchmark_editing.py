"""Changing text: what `redact` finds, what repair and stripping change, and what each costs.

Usage: python scripts/benchmarks/benchmark_editing.py [found|false_alarms|repaired|stripped|speed]
"""

import os
import time
from collections import Counter

os.environ["TQDM_DISABLE"] = "1"

from measuring import DATA, read_rows, read_texts, run_named, show

import hf_dataprep as hd
from hf_dataprep.cleaning import personal

MIXED = "mixed/corpus.jsonl.zst"
KIND_OF_LABEL = {
    "EMAIL_ADDRESS": personal.EMAIL,
    "PHONE_NUMBER": personal.PHONE,
    "CREDIT_CARD": personal.CARD,
    "IBAN_CODE": personal.BANK,
    "US_SSN": personal.SSN,
    "IP_ADDRESS": personal.IP,
}


def before_and_after(texts, **options):
    """Of the rows that are kept."""
    result = hd.clean([{"text": text} for text in texts], threshold=1, **options)
    return [(texts[row], text) for row, text in zip(result.indices, result.dataset["text"], strict=True)], result


def found():
    """The patterns were written with the even rows in view, so this reports the odd ones."""
    rows = read_rows("personal/synthetic.jsonl.zst")[1::2]
    total, hidden = Counter(), Counter()
    false_alarms = 0
    for row in rows:
        spans = [span for span in row["spans"] if span["type"] in KIND_OF_LABEL]
        finds = personal.find_personal(row["text"])
        for span in spans:
            kind = KIND_OF_LABEL[span["type"]]
            total[kind] += 1
            hidden[kind] += any(one.start <= span["start"] and span["end"] <= one.end for one in finds)
        false_alarms += sum(not any(s["start"] < one.end and one.start < s["end"] for s in spans) for one in finds)
    for kind, count in sorted(total.items()):
        show(f"Hidden whole: {kind}", f"{hidden[kind]} of {count}")
    show("Hidden whole: all kinds", f"{hidden.total() / total.total():.1%}")
    show("Finds that are of no such kind", f"{false_alarms} in {len(rows)} sentences")


def false_alarms():
    """Every change counts as wrong, though the health pages do give telephone numbers."""
    pairs, _ = before_and_after(read_texts(MIXED), redact=True, repair=False)
    changed = sum(before != after for before, after in pairs)
    show("Rows of `mixed` that `redact` changes", f"{changed} of {len(pairs):,} ({changed / len(pairs):.2%})")


def repaired():
    for name in ["web/lines", "web/html_wcxb", "web/html_zyte", "multilingual/corpus", "persian/train", "mixed/corpus"]:
        report = hd.clean(DATA / f"{name}.jsonl.zst").report
        kinds = ", ".join(f"{kind} {count}" for kind, count in report["repaired"].items()) or "none"
        garbled = report["rows_left_out"].get("garbled", 0)
        show(f"Repaired in `{name}`", f"{kinds}; {garbled} of {report['rows_in']:,} rows removed as garbled")


def stripped():
    """The gold texts were extracted already, so all that goes is lost."""
    rows = read_rows("web/html_wcxb.jsonl.zst")
    groups = {"documentation": [row for row in rows if row["page_type"] == "documentation"], "all kinds": rows}
    for name, group in groups.items():
        _, result = before_and_after([row["text"] for row in group], strip_boilerplate=True)
        show(f"Stripped from gold texts: {name}", f"{result.report['bytes_stripped'] / result.report['bytes_in']:.1%}")
    _, once = before_and_after(read_texts("web/pages.jsonl.zst"), strip_boilerplate=True)
    twice = hd.clean(once, strip_boilerplate=True)
    for name, report in {"once": once.report, "again": twice.report}.items():
        show(f"Stripped from whole pages: {name}", f"{report['bytes_stripped'] / report['bytes_in']:.1%}")


def speed():
    def cpu_seconds(name, **options):
        start = time.process_time()
        hd.clean(DATA / name, **options)
        return time.process_time() - start

    for name in [MIXED, "persian/train.jsonl.zst"]:
        cpu_seconds(name, redact=True)  # which loads the kernels
        plain = min(cpu_seconds(name, repair=False) for _ in range(3))
        for step, options in {"repair": {}, "repair and `redact`": {"redact": True}}.items():
            ratio = min(cpu_seconds(name, **options) for _ in range(3)) / plain
            show(f"CPU time of `clean` on `{name.partition('/')[0]}`, with {step}", f"{ratio:.2f} times that without")


if __name__ == "__main__":
    run_named(found, false_alarms, repaired, stripped, speed)
