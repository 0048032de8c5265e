"""Documents or chats. Usage: CORPUS TOKENIZER MAX_LENGTH OUT"""

import sys

import datasets
import transformers
import trl

corpus, name, max_length, out = sys.argv[1:]
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
rows = datasets.load_dataset("json", data_files=corpus, split="train", cache_dir=f"{out}/cache")


def encode_chats(batch):
    return {"input_ids": tokenizer.apply_chat_template(batch["messages"])["input_ids"]}


def encode_documents(batch):
    documents = tokenizer(batch["text"], verbose=False)["input_ids"]
    return {"input_ids": [[*ids, tokenizer.eos_token_id] for ids in documents]}


if "messages" in rows.column_names:
    encode, strategy = encode_chats, "bfd"
else:
    encode, strategy = encode_documents, "bfd_split"
encoded = rows.map(encode, batched=True, remove_columns=rows.column_names)
trl.pack_dataset(encoded, int(max_length), strategy).to_parquet(f"{out}/packs.parquet")
