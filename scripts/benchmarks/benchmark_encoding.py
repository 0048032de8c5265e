"""Encoding text in memory on one core, against the fastest engines.

Usage: python scripts/benchmarks/benchmark_encoding.py [engines|mapping]
"""

import os
import statistics
import sys
import time
from functools import partial

os.environ["RAYON_NUM_THREADS"] = "1"

import datasets
import fastokens
import numpy as np
import pyarrow as pa
import tiktoken
from inputs import GPT2, SMOL, tekken_as_converted, tokenizer_folder
from installing import libraries_folder
from measuring import DATA, SHARED, megabytes, one_core, read_texts, run_named, seconds, show, times
from processes import WORK
from transformers.convert_slow_tokenizer import TikTokenConverter

import hf_dataprep as hd
from hf_dataprep.tokenizer.bulk import BulkEncoder
from hf_dataprep.tokenizer.formats import read_ranks
from hf_dataprep.tokenizer.loading import serialize
from hf_dataprep.tokenizer.patterns import PATTERNS

ROUNDS = 3
BATCH = 1000
CORPORA = {"English": "mixed/corpus.jsonl.zst", "Persian": "persian/train.jsonl.zst"}
LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
O200K = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def from_folder(folder):
    return (folder / "tokenizer.json").read_text(encoding="utf-8")


def from_ranks(file, pattern):
    return TikTokenConverter(str(file), pattern).converted().to_str()


def mana():
    return hd.train_tokenizer([DATA / name for name in CORPORA.values()], 32768, special_tokens=[]).tokenizer


def serialized_tokenizers():
    llama = libraries_folder() / "llama_models"
    yield "GPT-2", from_folder(tokenizer_folder(GPT2))
    yield "Llama 3", from_ranks(llama / "llama3/tokenizer.model", LLAMA3)
    yield "Llama 4 (the o200k pattern)", from_ranks(llama / "llama4/tokenizer.model", O200K)
    yield "Qwen", from_ranks(SHARED / "golden/extend/qwen.tiktoken", PATTERNS["qwen"])
    yield "tekken", from_folder(tekken_as_converted())
    yield "SmolLM2", from_folder(tokenizer_folder(SMOL))
    yield "Mana", serialize(mana())


# Each builds an engine whose cache is empty. The engine takes a list of strings, and gives their ids in one array.
def our_engine(serialized):
    encoder = BulkEncoder(serialized)
    return lambda texts: encoder(pa.array(texts, pa.large_string()))[0]


def gigatoken_engine(serialized):
    import awkward
    import gigatoken

    tokenizer = gigatoken.Tokenizer.from_json(serialized)
    return lambda texts: awkward.to_numpy(tokenizer.encode_batch(texts).layout.content)


def fastokens_engine(serialized):
    tokenizer = fastokens.Tokenizer.from_json_str(serialized)
    return lambda texts: np.frombuffer(tokenizer.encode_batch_flat(texts)[0], np.int32)


ENGINES = {"ours": our_engine, "gigatoken": gigatoken_engine, "fastokens": fastokens_engine}


def time_engine(build, serialized, texts):
    """Its CPU seconds and a checksum of its ids, or None if it does not take this tokenizer."""
    try:
        encode = build(serialized)
    except (ValueError, RuntimeError):
        return None
    encode(["load"])
    total_seconds = 0
    checksum = 0
    for start in range(0, len(texts), BATCH):
        before = time.process_time()
        ids = encode(texts[start : start + BATCH])
        total_seconds += time.process_time() - before
        checksum += int(ids.sum(dtype=np.int64))
    return total_seconds, checksum


def speeds_on(serialized, texts):
    """MB/s of each engine that takes the tokenizer and gives our ids."""
    rounds = [{name: time_engine(build, serialized, texts) for name, build in ENGINES.items()} for _ in range(ROUNDS)]
    first = rounds[0]
    takers = [name for name in ENGINES if first[name]]
    if any(first[name][1] != first["ours"][1] for name in takers):
        sys.exit(f"The engines give different ids: {first}")
    return {name: megabytes(texts) / statistics.median(one[name][0] for one in rounds) for name in takers}


def engines():
    corpora = {language: read_texts(file) for language, file in CORPORA.items()}
    sys.path.append(str(libraries_folder()))
    for name, serialized in serialized_tokenizers():
        for language, texts in corpora.items():
            with one_core():
                speeds = speeds_on(serialized, texts)
            cells = [f"{speeds[engine]:.0f}" if engine in speeds else "refused" for engine in ENGINES]
            fastest_peer = max(speed for engine, speed in speeds.items() if engine != "ours")
            show(name, language, *cells, times(speeds["ours"] / fastest_peer))


def mapping():
    """On both cores, as a user would run it."""
    datasets.disable_progress_bars()
    texts = [text for file in CORPORA.values() for text in read_texts(file)]
    dataset = datasets.Dataset.from_dict({"text": texts})
    tokenizer = mana()
    ranks = read_ranks(tokenizer.export(WORK / "mana.tiktoken"))
    peer = tiktoken.Encoding("peer", pat_str=PATTERNS["persian"], mergeable_ranks=ranks, special_tokens={})
    hd.TextEncoder(tokenizer).encode(["load the kernels"])

    def time_ours():
        encoder = hd.TextEncoder(tokenizer)  # a new one, whose cache has not seen the text
        return seconds(partial(dataset.map, encoder, batched=True, remove_columns="text"))

    def time_theirs():
        return seconds(partial(peer.encode_ordinary_batch, texts, num_threads=len(os.sched_getaffinity(0))))

    ours, theirs = np.median([(time_ours(), time_theirs()) for _ in range(ROUNDS)], axis=0)
    figure = f"{megabytes(texts) / ours:.0f} MB/s against {megabytes(texts) / theirs:.0f}: {times(theirs / ours)}"
    show("`dataset.map(TextEncoder(...), batched=True)`, against tiktoken's batch call", figure)


if __name__ == "__main__":
    run_named(engines, mapping)
