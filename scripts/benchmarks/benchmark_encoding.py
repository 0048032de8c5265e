"""Encoding text in memory on one core, against the fastest engines.

Usage: python scripts/benchmarks/benchmark_encoding.py [gpt2|every_pattern]

Each engine gets strings in batches, and gives an array of ids. The time is CPU time without loading, as the median of
three turns. The engines are built anew for each turn, so their caches start empty, and their ids must have the same
sum. `every_pattern` gives MB/s for other tokenizers and for Persian: run it after changing the encoder.
"""

import os
import statistics
import sys
import time

os.environ["RAYON_NUM_THREADS"] = "1"

import fastokens
import numpy as np
import pyarrow as pa
from inputs import GPT2, SMOL, tekken_as_converted, tokenizer_folder
from installing import libraries_folder
from measuring import DATA, SHARE, SHARED, megabytes, one_core, read_texts, run_named, show, times
from transformers.convert_slow_tokenizer import TikTokenConverter

import hf_dataprep as hd
from hf_dataprep.tokenizer.bulk import BulkEncoder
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


@one_core()
def speeds_on(serialized, texts):
    """MB/s of each engine that takes the tokenizer and gives our ids."""
    rounds = [{name: time_engine(build, serialized, texts) for name, build in ENGINES.items()} for _ in range(ROUNDS)]
    first = rounds[0]
    takers = [name for name in ENGINES if first[name]]
    if any(first[name][1] != first["ours"][1] for name in takers):
        sys.exit(f"The engines give different ids: {first}")
    return {name: megabytes(texts) / statistics.median(one[name][0] for one in rounds) for name in takers}


def texts_in(language):
    texts = read_texts(CORPORA[language])
    return texts[: round(SHARE * len(texts))]


def fastest_peer(speeds):
    return max(speeds.keys() - {"ours"}, key=speeds.get)


def gpt2():
    texts = texts_in("English")
    size = megabytes(texts)
    speeds = speeds_on(from_folder(tokenizer_folder(GPT2)), texts)
    peer = fastest_peer(speeds)
    ours, theirs = size / speeds["ours"], size / speeds[peer]
    show(f"Encoding {size:.0f} MB in memory, one core", f"{ours:.2f} s", peer, f"{theirs:.2f} s", times(theirs / ours))


def every_pattern():
    corpora = {language: texts_in(language) for language in CORPORA}
    show("Tokenizer", "Text", *ENGINES, "Against the faster")
    for name, serialized in serialized_tokenizers():
        for language, texts in corpora.items():
            speeds = speeds_on(serialized, texts)
            cells = [f"{speeds[engine]:.0f}" if engine in speeds else "refused" for engine in ENGINES]
            show(name, language, *cells, times(speeds["ours"] / speeds[fastest_peer(speeds)]))


if __name__ == "__main__":
    sys.path.append(str(libraries_folder()))
    run_named(gpt2, every_pattern)
