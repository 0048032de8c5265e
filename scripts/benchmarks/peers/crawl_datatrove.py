"""FineWeb's steps from WARC files to filtered rows, but for those that download a model or a list, on two cores.

Usage: FOLDER OUT
Prints the number of rows kept.
"""

import sys
from pathlib import Path

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline import filters
from datatrove.pipeline.extractors import Trafilatura
from datatrove.pipeline.readers import WarcReader
from datatrove.pipeline.writers import JsonlWriter

if __name__ == "__main__":
    folder, out = map(Path, sys.argv[1:])
    steps = [
        WarcReader(str(folder)),
        Trafilatura(favour_precision=True, timeout=30),  # its default of a second would drop pages on a slow machine
        filters.GopherRepetitionFilter(),
        filters.GopherQualityFilter(),
        filters.C4QualityFilter(filter_no_terminal_punct=False),
        filters.FineWebQualityFilter(),
        JsonlWriter(str(out / "rows"), compression=None),
    ]
    LocalPipelineExecutor(steps, tasks=2, workers=2, logging_dir=str(out / "logs"), start_method="fork").run()
    print(sum(file.read_bytes().count(b"\n") for file in (out / "rows").glob("*.jsonl")))
