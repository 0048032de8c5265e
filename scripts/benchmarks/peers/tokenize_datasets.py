"""Usage: CORPUS TOKENIZER OUT"""

import os
import sys

import datasets
import transformers

corpus, name, out = sys.argv[1:]
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
rows = datasets.load_dataset("json", data_files=corpus, split="train", cache_dir=os.path.join(out, "cache"))


def encode(batch):
    return {"input_ids": tokenizer(batch["text"], verbose=False)["input_ids"]}


rows.map(encode, batched=True, remove_columns=rows.column_names).to_parquet(f"{out}/ids.parquet")
