"""Whether Gopher's and FineWeb's filters keep each text, with their default settings.

Usage: ROWS, a JSON Lines file with `text` and `lang`
Prints a JSON object, with a list of verdicts for each filter.
"""

import json
import sys
from pathlib import Path

from datatrove.data import Document
from datatrove.pipeline import filters

# Its word splitters for these need more packages or downloads, so they get the English one, which splits at spaces.
SPLITTERS = dict.fromkeys(["ast", "ben", "gla", "hin", "zho"], "eng") | {"ara": "arb_Arab", "pes": "fas_Arab"}

rows = [json.loads(line) for line in Path(sys.argv[1]).read_text(encoding="utf-8").split("\n") if line]
verdicts = {}
for name in ["GopherRepetitionFilter", "GopherQualityFilter", "FineWebQualityFilter"]:
    # Gopher's stop words are English, and would fail every other language.
    options = {"min_stop_words": None} if name == "GopherQualityFilter" else {}
    steps = {
        code: getattr(filters, name)(language=SPLITTERS.get(code, code), **options)
        for code in {row["lang"] for row in rows}
    }
    verdicts[name] = [steps[row["lang"]].filter(Document(row["text"], "")) is True for row in rows]
print(json.dumps(verdicts))
