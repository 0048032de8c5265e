"""Whole commands against the peers' whole programs, from a file to a finished folder. See large.py for its settings.

Usage: python scripts/benchmarks/benchmark_commands.py [select|clean|dedup|train_tokenizer|tokenize|documents|chats]
"""

import os
import sys
from functools import partial

from inputs import GPT2, SMOL, distinct_chats, tekken_as_converted, tekken_file, tokenizer_folder
from installing import python_apart
from large import COPIES, FEW_ROWS, SHARE, corpus, few_rows, legal, median_seconds, rows, size_of, timed
from measuring import ALWAYS_KERNELS, DATA, ROOT, Bar, run_named, show, times, write_rows
from processes import RUN, WORK, run_anew, run_ours, run_peer

CORES = len(os.sched_getaffinity(0))
DATATROVE_ROWS = 250
PICKED_ROWS = round(1500 * SHARE)
CHATS = round(100_000 * SHARE)
CHATS_FOR_EACH_SAMPLED = 5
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
    bar = Bar(f"{job.replace('`', '')}, against {peer.replace('`', '')}", theirs / ours)
    show(job, f"{ours:.1f} s", peer, f"{theirs:.1f} s", times(theirs / ours), bar=bar)


def select():
    theirs = COPIES * timed(partial(run_peer, "select_data_selection", corpus(1), legal(), PICKED_ROWS))
    flags = f"--target {legal()} --count {PICKED_ROWS} --preset reference"
    ours = our_seconds("select", corpus(), flags, warm_up=corpus(1))
    compare(f"`select`, {size_of(corpus())}", ours, "`data-selection`, scaled", theirs)


def clean():
    """`--like` gets the real text alone, since it would drop the copies with swapped letters as another language."""
    sample = write_rows(WORK / "sample.jsonl", rows()[:DATATROVE_ROWS])
    one_core_seconds = float(run_peer("clean_datatrove", sample, python=python_apart()).split()[-1])
    with_examples = f"--like {DATA}/mixed/targets/health.jsonl.zst --strip-boilerplate"
    for job, file, flags in [("clean", corpus(), ""), ("clean --like", corpus(1), with_examples)]:
        theirs = one_core_seconds * os.path.getsize(file) / os.path.getsize(sample) / CORES
        ours = our_seconds("clean", file, flags, warm_up=corpus(1))
        compare(f"`{job}`, {size_of(file)}", ours, "datatrove, scaled", theirs)


def dedup():
    theirs = peer_seconds("dedup_gaoya", python=python_apart())
    compare(f"`dedup`, {size_of(corpus())}", our_seconds("dedup", corpus(), warm_up=corpus(1)), "gaoya", theirs)


def train_tokenizer():
    """The time for merging does not grow with the corpus, so the slow peer cannot be scaled."""
    seconds_on = partial(our_seconds, "train-tokenizer", flags="--vocab-size 32768 --pattern gpt2", warm_up=corpus(1))
    theirs = peer_seconds("train_gigatoken", 32768)
    compare(f"`train-tokenizer`, {size_of(corpus())}", seconds_on(corpus()), "gigatoken", theirs)
    theirs = timed(partial(run_peer, "train_tokenizers", corpus(1), 32768))
    compare(f"`train-tokenizer`, {size_of(corpus(1))}", seconds_on(corpus(1)), "`tokenizers`", theirs)


def tokenize():
    size = size_of(corpus())
    folder = tokenizer_folder(GPT2)
    ours = our_seconds("tokenize", corpus(), f"--tokenizer {folder}")
    with_megatron = our_seconds("tokenize", corpus(), f"--tokenizer {folder} --megatron")
    compare(f"`tokenize`, {size}", ours, "gigatoken", peer_seconds("tokenize_gigatoken", folder))
    theirs = peer_seconds("megatron_gigatoken", folder)
    compare(f"`tokenize --megatron`, which also writes Parquet, {size}", with_megatron, "gigatoken", theirs)
    only_megatron = partial(
        run_anew, [sys.executable, "-c", SAVE_MEGATRON, corpus(), folder, RUN], PYTHONPATH=str(ROOT)
    )
    compare(f"`save_megatron`, {size}", median_seconds(only_megatron), "gigatoken", theirs)
    theirs = scaled_seconds("tokenize_datasets", few_rows(), corpus(1), COPIES, folder)
    compare(f"`tokenize`, {size}", ours, "`datasets` and `tokenizers`, scaled", theirs)


def documents():
    folder = tokenizer_folder(GPT2)
    ours = our_seconds("pack", corpus(), f"--tokenizer {folder} --max-length 1024")
    theirs = scaled_seconds("pack_trl", few_rows(), corpus(1), COPIES, folder, 1024)
    compare(f"`pack`, {size_of(corpus())} of documents", ours, "TRL, scaled", theirs)


def chats():
    every_chat = distinct_chats(CHATS)
    file = write_rows(WORK / "chats.jsonl", every_chat)
    few = write_rows(WORK / "few-chats.jsonl", every_chat[:FEW_ROWS])
    sample = write_rows(WORK / "sampled-chats.jsonl", every_chat[::CHATS_FOR_EACH_SAMPLED])

    def ours(tokenizer):
        return our_seconds("pack", file, f"--tokenizer {tokenizer} --max-length 4096 --on-error skip", warm_up=few)

    theirs = timed(partial(run_peer, "pack_trl", file, tokenizer_folder(SMOL), 4096))
    compare(f"`pack`, {CHATS:,} chats with SmolLM2", ours(tokenizer_folder(SMOL)), "TRL", theirs)
    theirs = scaled_seconds("pack_trl", few, sample, CHATS_FOR_EACH_SAMPLED, tekken_as_converted(), 4096)
    compare(f"`pack`, {CHATS:,} chats with tekken", ours(tekken_file()), "TRL, scaled", theirs)


if __name__ == "__main__":
    run_named(select, clean, dedup, train_tokenizer, tokenize, documents, chats)
