"""Usage: CORPUS TOKENIZER OUT

The ids in 16 bits and each document's length, which is what Megatron's two files hold. It adds no end tokens.
"""

import sys
from pathlib import Path

import awkward
import gigatoken

corpus, folder, out = sys.argv[1:]
tokenizer = gigatoken.Tokenizer.from_json(Path(folder, "tokenizer.json").read_text(encoding="utf-8"))
ids = tokenizer.encode_files(gigatoken.JsonlFileSource([corpus]))
awkward.to_numpy(awkward.flatten(ids)).astype("uint16").tofile(f"{out}/tokens.bin")
awkward.to_numpy(awkward.num(ids)).astype("int32").tofile(f"{out}/tokens.idx")
