"""Whole commands against the peers' whole programs, from a file to a finished folder.

Usage: python scripts/benchmarks/benchmark_commands.py [select|clean|dedup|train_tokenizer|tokenize|documents|chats]
"""

import os
from functools import cache, partial

from inputs import GPT2, SMOL, distinct_chats, tekken_as_converted, tekken_file, tokenizer_folder
from installing import python_apart
from measuring import DATA, Bar, enciphered_copies, race, read_rows, run_named, seconds, show, times, write_rows
from processes import WORK, run_ours, run_peer

ROUNDS = 3
CORES = len(os.sched_getaffinity(0))
CORPUS = "mixed/corpus.jsonl.zst"
DATATROVE_ROWS = 250
CHATS = 30_000


@cache
def corpus(copies=1):
    return write_rows(WORK / f"corpus-{copies}.jsonl", enciphered_copies(read_rows(CORPUS), copies))


@cache
def legal():
    return write_rows(WORK / "legal.jsonl", read_rows("mixed/targets/legal.jsonl.zst"))


def size_of(file):
    return f"{os.path.getsize(file) / 1e6:.0f} MB"


def median_seconds(run):
    run()  # kernels are compiled, and the tokenizer is seen for the first time
    return race({"only": run}, ROUNDS)["only"]


def our_seconds(command):
    return median_seconds(partial(run_ours, command))


def compare(job, ours, peer, theirs, is_charted=True):
    bar = Bar(f"{job.replace('`', '')}, against {peer.replace('`', '')}", theirs / ours) if is_charted else None
    show(job, f"{ours:.1f} s", peer, f"{theirs:.1f} s", times(theirs / ours), bar=bar)


def select():
    theirs = seconds(partial(run_peer, "select_data_selection", corpus(), legal(), 1500))
    for copies, peer in [(1, "`data-selection`"), (10, "`data-selection`, scaled")]:
        ours = our_seconds(f"select {corpus(copies)} --target {legal()} --count 1500 --preset reference")
        compare(f"`select`, {size_of(corpus(copies))}", ours, peer, copies * theirs)


def clean():
    sample = write_rows(WORK / "sample.jsonl", read_rows(CORPUS)[:DATATROVE_ROWS])
    one_core_seconds = float(run_peer("clean_datatrove", sample, python=python_apart()).split()[-1])
    theirs = one_core_seconds * os.path.getsize(corpus()) / os.path.getsize(sample) / CORES
    ours = our_seconds(f"clean {corpus()} --like {DATA}/mixed/targets/health.jsonl.zst --strip-boilerplate")
    compare(f"`clean`, {size_of(corpus())}", ours, "datatrove, scaled", theirs)


def dedup():
    theirs = median_seconds(partial(run_peer, "dedup_gaoya", corpus(), python=python_apart()))
    compare(f"`dedup`, {size_of(corpus())}", our_seconds(f"dedup {corpus()}"), "gaoya", theirs)


def train_tokenizer():
    job = f"`train-tokenizer`, {size_of(corpus())}"
    ours = our_seconds(f"train-tokenizer {corpus()} --vocab-size 32768 --pattern gpt2")
    compare(job, ours, "gigatoken", median_seconds(partial(run_peer, "train_gigatoken", corpus(), 32768)))
    compare(job, ours, "`tokenizers`", seconds(partial(run_peer, "train_tokenizers", corpus(), 32768)))


def tokenize():
    job = f"`tokenize`, {size_of(corpus())}"
    arguments = (corpus(), tokenizer_folder(GPT2))
    ours = our_seconds("tokenize {} --tokenizer {}".format(*arguments))
    compare(job, ours, "gigatoken", median_seconds(partial(run_peer, "tokenize_gigatoken", *arguments)))
    compare(job, ours, "`datasets` and `tokenizers`", seconds(partial(run_peer, "tokenize_datasets", *arguments)))


def documents():
    arguments = (corpus(), tokenizer_folder(GPT2), 1024)
    ours = our_seconds("pack {} --tokenizer {} --max-length {}".format(*arguments))
    theirs = seconds(partial(run_peer, "pack_trl", *arguments))
    compare(f"`pack`, {size_of(corpus())} of documents", ours, "TRL", theirs)


def chats():
    file = write_rows(WORK / "chats.jsonl", distinct_chats(CHATS))
    for name, our_tokenizer, their_tokenizer in [
        ("SmolLM2", tokenizer_folder(SMOL), tokenizer_folder(SMOL)),
        ("tekken", tekken_file(), tekken_as_converted()),
    ]:
        ours = our_seconds(f"pack {file} --tokenizer {our_tokenizer} --max-length 4096 --on-error skip")
        theirs = seconds(partial(run_peer, "pack_trl", file, their_tokenizer, 4096))
        compare(f"`pack`, {CHATS:,} chats with {name}", ours, "TRL", theirs)


if __name__ == "__main__":
    run_named(select, clean, dedup, train_tokenizer, tokenize, documents, chats)
