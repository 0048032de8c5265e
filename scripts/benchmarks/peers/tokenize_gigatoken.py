"""Usage: CORPUS TOKENIZER OUT"""

import sys
from pathlib import Path

import awkward
import gigatoken

corpus, folder, out = sys.argv[1:]
tokenizer = gigatoken.Tokenizer.from_json(Path(folder, "tokenizer.json").read_text(encoding="utf-8"))
ids = tokenizer.encode_files(gigatoken.JsonlFileSource([corpus]))
awkward.to_parquet(ids, f"{out}/ids.parquet")
