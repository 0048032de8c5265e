"""Usage: CORPUS OUT"""

import json
import sys
from pathlib import Path

from gaoya.minhash import MinHashStringIndex

corpus, out = map(Path, sys.argv[1:])
lines = corpus.read_bytes().splitlines(keepends=True)
texts = [json.loads(line)["text"] for line in lines]
index = MinHashStringIndex(32, 0.8, num_bands=14, band_size=8, analyzer="word", lowercase=True, ngram_range=(5, 5))
index.par_bulk_insert_docs(list(range(len(texts))), texts)
kept = [row for row, matches in enumerate(index.par_bulk_query(texts)) if min(matches, default=row) == row]
(out / "kept.jsonl").write_bytes(b"".join(lines[row] for row in kept))
