"""Run the measures that docs/results.md names, and renew its tables.

Usage: python scripts/benchmarks/benchmark.py [speed] [accuracy] [--publish-only]

A comment before each table names its measures, as `script.measure`. Naming a section runs only its measures: those of
speed need a quiet machine, and those of accuracy do not. The flag publishes the rows that the last runs left, for when
single measures were run by their own scripts.

The measures read the shared corpora, from the folder that HF_DATAPREP_TEST_DATA names. The peers that are no dependency
of ours are installed into .benchmarks/.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

from measuring import ROOT, rows_file

PAGE = ROOT / "docs" / "results.md"
SECTIONS = ("speed", "accuracy")
PUBLISH_ONLY = "--publish-only"
TABLE = re.compile(r"(?P<head><!-- measures: (?P<measures>[^>]+) -->\n\|.*\n\|.*\n)(?:\|.*\n)*")


def measures_of(table):
    return [name.split(".") for name in table["measures"].split()]


def renewed(table):
    rows = []
    for script, measure in measures_of(table):
        file = rows_file(f"benchmark_{script}", measure)
        if not file.exists():
            sys.exit(f"Run `python scripts/benchmarks/benchmark_{script}.py {measure}` first.")
        rows += json.loads(file.read_text())
    return table["head"] + "".join(f"| {' | '.join(cells)} |\n" for cells in rows)


def text_of(section):
    return PAGE.read_text(encoding="utf-8").split(f"\n## {section.capitalize()}\n")[1].split("\n## ")[0]


def run_measures(section):
    for table in TABLE.finditer(text_of(section)):
        for script, measure in measures_of(table):
            subprocess.run([sys.executable, Path(__file__).with_name(f"benchmark_{script}.py"), measure], check=True)


def publish(sections):
    page = PAGE.read_text(encoding="utf-8")
    for text in map(text_of, sections):
        page = page.replace(text, TABLE.sub(renewed, text))
    PAGE.write_text(page, encoding="utf-8")


def main(arguments):
    if not set(arguments) <= {*SECTIONS, PUBLISH_ONLY}:
        sys.exit(__doc__)
    sections = [section for section in SECTIONS if section in arguments] or SECTIONS
    if PUBLISH_ONLY not in arguments:
        for section in sections:
            run_measures(section)
    publish(sections)


if __name__ == "__main__":
    main(sys.argv[1:])
