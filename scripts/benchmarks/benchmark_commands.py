"""Whole commands against the peers' whole programs, from a file to a finished folder. See large.py for its settings.

Usage: python scripts/benchmarks/benchmark_commands.py [select|clean|dedup|train_tokenizer|tokenize|documents|chats]

Each time is that of a new process on every core, with its imports, after a small run that fills the caches. The peers'
programs are in peers/. A slow peer runs on a sample, and its time is scaled.
"""

import os
import sys
from functools import partial

from inputs import GPT2, SMOL, distinct_chats, tokenizer_folder
from installing import python_apart
from large import COPIES, FEW_ROWS, corpus, few_rows, legal, median_seconds, rows, size_of, timed
from measuring import ALWAYS_KERNELS, ROOT, SHARE, run_named, show, times, write_rows
from processes import RUN, WORK, run_anew, run_ours, run_peer

CORES = len(os.sched_getaffinity(0))
DATATROVE_ROWS = 250
PICKED_ROWS = round(1500 * SHARE)
CHATS = round(100_000 * SHARE)
SAVE_MEGATRON = """
import sys, hf_dataprep as hd
corpus, tokenizer, out = sys.argv[1:]
hd.tokenize(corpus, tokenizer, keep_columns=[], append_eos=True).save_megatron(f"{out}/tokens")
"""


def our_seconds(job, file, flags="", warm_up=None):
    """A first run on fewer rows compiles the kernels, and sees the tokenizer for the first time."""
    run_ours(f"{job} {warm_up or few_rows()} {flags}", **{ALWAYS_KERNELS: "1"})
    return median_seconds(partial(run_ours, f"{job} {file} {flags}"))


def peer_seconds(script, *arguments, **options):
    run_peer(script, few_rows(), *arguments, **options)
    return median_seconds(partial(run_peer, script, corpus(), *arguments, **options))


def scaled_seconds(script, few, sample, factor, *arguments):
    """What a slow peer would take on `factor` times the sample. Its start-up, which a few rows show, counts once."""
    start_up = min(timed(partial(run_peer, script, few, *arguments)) for _ in range(2))  # the first fills the caches
    return start_up + factor * (timed(partial(run_peer, script, sample, *arguments)) - start_up)


def compare(job, ours, peer, theirs):
    show(job, f"{ours:.1f} s", peer, f"{theirs:.1f} s", times(theirs / ours))


def select():
    """Both have the same settings, and give the same weights. The peer gets a tenth of the file."""
    theirs = COPIES * timed(partial(run_peer, "select_data_selection", corpus(1), legal(), PICKED_ROWS))
    flags = f"--target {legal()} --count {PICKED_ROWS} --preset reference"
    ours = our_seconds("select", corpus(), flags, warm_up=corpus(1))
    compare(f"`select`, {size_of(corpus())}", ours, "`data-selection`, scaled", theirs)


def clean():
    """datatrove's time on one core, without its imports, is scaled to the file and to every core."""
    sample = write_rows(WORK / "sample.jsonl", rows()[:DATATROVE_ROWS])
    one_core_seconds = float(run_peer("clean_datatrove", sample, python=python_apart()).split()[-1])
    theirs = one_core_seconds * os.path.getsize(corpus()) / os.path.getsize(sample) / CORES
    ours = our_seconds("clean", corpus(), warm_up=corpus(1))
    compare(f"`clean`, {size_of(corpus())}", ours, "datatrove, scaled", theirs)


def dedup():
    """gaoya holds every text in memory, and trusts its estimate of similarity."""
    theirs = peer_seconds("dedup_gaoya", python=python_apart())
    compare(f"`dedup`, {size_of(corpus())}", our_seconds("dedup", corpus(), warm_up=corpus(1)), "gaoya", theirs)


def train_tokenizer():
    """Both make 32,768 entries with GPT-2's pattern. gigatoken saves nothing."""
    theirs = peer_seconds("train_gigatoken", 32768)
    ours = our_seconds("train-tokenizer", corpus(), "--vocab-size 32768 --pattern gpt2", warm_up=corpus(1))
    compare(f"`train-tokenizer`, {size_of(corpus())}", ours, "gigatoken", theirs)


def tokenize():
    """With GPT-2. gigatoken holds all ids in memory, and writes no other column. Parquet takes most of its time."""
    size = size_of(corpus())
    folder = tokenizer_folder(GPT2)
    ours = our_seconds("tokenize", corpus(), f"--tokenizer {folder}")
    with_megatron = our_seconds("tokenize", corpus(), f"--tokenizer {folder} --megatron")
    compare(f"`tokenize` to Parquet, {size}", ours, "gigatoken", peer_seconds("tokenize_gigatoken", folder))
    theirs = peer_seconds("megatron_gigatoken", folder)
    compare(f"`tokenize --megatron`, {size}", with_megatron, "gigatoken", theirs)
    only_megatron = partial(
        run_anew, [sys.executable, "-c", SAVE_MEGATRON, corpus(), folder, RUN], PYTHONPATH=str(ROOT)
    )
    compare(f"`save_megatron`, {size}", median_seconds(only_megatron), "gigatoken", theirs)


def documents():
    """TRL packs what the tokenizer gave in `.map`."""
    folder = tokenizer_folder(GPT2)
    ours = our_seconds("pack", corpus(), f"--tokenizer {folder} --max-length 1024")
    theirs = scaled_seconds("pack_trl", few_rows(), corpus(1), COPIES, folder, 1024)
    compare(f"`pack`, {size_of(corpus())} of documents", ours, "TRL, scaled", theirs)


def chats():
    """With SmolLM2's template. TRL packs what `apply_chat_template` gave in `.map`, and computes no labels."""
    every_chat = distinct_chats(CHATS)
    file = write_rows(WORK / "chats.jsonl", every_chat)
    few = write_rows(WORK / "few-chats.jsonl", every_chat[:FEW_ROWS])
    folder = tokenizer_folder(SMOL)
    theirs = timed(partial(run_peer, "pack_trl", file, folder, 4096))
    ours = our_seconds("pack", file, f"--tokenizer {folder} --max-length 4096 --on-error skip", warm_up=few)
    compare(f"`pack`, {CHATS:,} chats", ours, "TRL", theirs)


if __name__ == "__main__":
    run_named(select, clean, dedup, train_tokenizer, tokenize, documents, chats)
