"""Whether Gopher's filters keep each text, with their default settings.

Usage: ROWS, a JSON Lines file with `text` and `lang`
Prints a JSON object, with a list of verdicts for each filter.
"""

import json
import sys
from functools import partial
from pathlib import Path

from datatrove.data import Document
from datatrove.pipeline import filters

# Its word splitters for these need more packages or downloads, so they get the English one, which splits at spaces.
SPLITTERS = dict.fromkeys(["ast", "ben", "gla", "hin", "zho"], "eng") | {"ara": "arb_Arab", "pes": "fas_Arab"}

RULES = {
    "Gopher's repetition rules": filters.GopherRepetitionFilter,
    # Its stop words are English, and would fail every other language.
    "Gopher's quality rules, without stop words": partial(filters.GopherQualityFilter, min_stop_words=None),
}

rows = [json.loads(line) for line in Path(sys.argv[1]).read_text(encoding="utf-8").split("\n") if line]
verdicts = {}
for name, rule in RULES.items():
    steps = {code: rule(language=SPLITTERS.get(code, code)) for code in {row["lang"] for row in rows}}
    verdicts[name] = [steps[row["lang"]].filter(Document(row["text"], "")) is True for row in rows]
print(json.dumps(verdicts))
