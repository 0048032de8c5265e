"""Packing with a Jinja chat template, against transformers and TRL.

Usage: python scripts/benchmarks/benchmark_chat.py [speed]
"""

import statistics
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import datasets
import trl
from inputs import distinct_chats
from measuring import run_named, show
from transformers import AutoTokenizer

import hf_dataprep as hd

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STOCK_TEMPLATES = Path(trl.__file__).parent / "chat_templates"
MAX_LENGTH = 4096
ROUNDS = 3
CHATS_A_ROUND = 4500
WARM_UP_CHATS = 20


def tokenizers_by_template():
    """Both have SmolLM2's vocabulary, so that the template is all that differs."""
    light = AutoTokenizer.from_pretrained(MODEL)
    heavy = AutoTokenizer.from_pretrained(MODEL)
    heavy.add_tokens(["<think>", "</think>"])  # as in Qwen3's own vocabulary
    heavy.chat_template = (STOCK_TEMPLATES / "qwen3.jinja").read_text(encoding="utf-8")
    return {"SmolLM2": light, "Qwen3": heavy}


def pack_ours(table, tokenizer):
    return hd.pack(table, tokenizer, MAX_LENGTH).dataset


def pack_theirs(table, tokenizer):
    def encode(batch):
        return {"input_ids": tokenizer.apply_chat_template(batch["messages"])["input_ids"]}

    return trl.pack_dataset(table.map(encode, batched=True, remove_columns="messages"), MAX_LENGTH)


def chats_in(packs):
    """The ids of each chat that the packs hold, sorted."""
    chats = []
    for pack in packs.select_columns(["input_ids", "seq_lengths"]):
        start = 0
        for length in pack["seq_lengths"]:
            chats.append(pack["input_ids"][start : start + length])
            start += length
    return sorted(chats)


def time_round(rows, tokenizer):
    """Our seconds and theirs. A time counts only if both packed the same ids."""
    table = datasets.Dataset.from_list(rows)
    start = time.perf_counter()
    ours = pack_ours(table, tokenizer)
    middle = time.perf_counter()
    theirs = pack_theirs(table, tokenizer)
    end = time.perf_counter()

    # TRL cuts a chat that is too long, and we leave it out.
    our_chats = [ids for ids in chats_in(ours) if len(ids) < MAX_LENGTH]
    their_chats = [ids for ids in chats_in(theirs) if len(ids) < MAX_LENGTH]
    if our_chats != their_chats:
        sys.exit("The packs do not hold the ids of apply_chat_template.")
    return middle - start, end - middle


def speed():
    tokenizers = tokenizers_by_template()
    # Every round has chats of its own, so that no engine's cache has seen them.
    unused = distinct_chats(len(tokenizers) * (WARM_UP_CHATS + ROUNDS * CHATS_A_ROUND))

    def take(count):
        return [unused.pop() for _ in range(count)]

    for name, tokenizer in tokenizers.items():
        time_round(take(WARM_UP_CHATS), tokenizer)
        rounds = [time_round(take(CHATS_A_ROUND), tokenizer) for _ in range(ROUNDS)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        show(
            f"{CHATS_A_ROUND:,} chats with {name}'s Jinja template, against TRL",
            f"{ours:.2f} s against {theirs:.1f}: **{theirs / ours:.1f}×**",
        )


if __name__ == "__main__":
    run_named(speed)
