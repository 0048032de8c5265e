"""The Mana tokenizer against its peers.

Usage: python scripts/benchmarks/benchmark_bpe.py [training|compression|calling|...]
"""

import random
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from installing import libraries_folder
from measuring import DATA, in_new_process, megabytes, race, read_texts, run_named, show, write_rows
from transformers import AutoTokenizer

import hf_dataprep as hd
from hf_dataprep.tokenizer.patterns import PATTERNS

SCRATCH = tempfile.TemporaryDirectory()
WORK = Path(SCRATCH.name)
FILES = ["mixed/corpus.jsonl.zst", "persian/train.jsonl.zst"]
SIZE = 32768
GPT4 = PATTERNS["gpt4"]
TEXTS = [text for name in FILES for text in read_texts(name)]
TABLE = pa.table({"text": TEXTS})
HELD_OUT = [text for path in [*DATA.glob("mixed/targets/*"), "persian/test.jsonl.zst"] for text in read_texts(path)]

# Each trainer streams the same JSON Lines file, after a warm-up on a small one.
_TEXTS = "(json.loads(line)['text'] for line in open(path))"
TRAINERS = {
    "ours": ("import hf_dataprep as hd", "hd.train_tokenizer(path, size, pattern='gpt4', special_tokens=[])"),
    "rustbpe": ("import rustbpe", f"rustbpe.Tokenizer().train_from_iterator({_TEXTS}, size, pattern={GPT4!r})"),
    "gigatoken": ("import gigatoken as g", "g.train_bpe(g.JsonlFileSource([path]), size, [])"),
    "bpeasy": ("import bpeasy", f"bpeasy.train_bpe({_TEXTS}, {GPT4!r}, 128, size)"),
    "tokenizers": (
        "import tokenizers as t; from tokenizers.pre_tokenizers import *",
        f"k = t.Tokenizer(t.models.BPE()); k.pre_tokenizer = Sequence([Split(t.Regex({GPT4!r}), 'isolated'), "
        f"ByteLevel(False, use_regex=False)]); k.train_from_iterator({_TEXTS}, "
        "t.trainers.BpeTrainer(vocab_size=size, show_progress=False, initial_alphabet=ByteLevel.alphabet()))",
    ),
}


def measure_trainer(name, path, size):
    small = write_rows(WORK / "small.jsonl", ({"text": text} for text in HELD_OUT[:20]))
    imports, train = TRAINERS[name]
    setup = f"{imports}\ndef train(path, size): {train}\ntrain({small!r}, 400)"
    libraries = {} if name == "ours" else {"PYTHONPATH": str(libraries_folder())}
    return in_new_process(f"train({path!r}, {size})", setup, **libraries)


def training():
    path = write_rows(WORK / "train.jsonl", ({"text": text} for text in TEXTS))
    runs = [
        (name, measure_trainer(name, path, SIZE))
        for name in [*["ours", "rustbpe", "gigatoken"] * 3, "bpeasy", "tokenizers"]
    ]
    medians = {
        name: {key: np.median([run[key] for who, run in runs if who == name]) for key in runs[0][1]}
        for name in TRAINERS
    }
    for name, run in medians.items():
        ratio = run["seconds"] / medians["ours"]["seconds"]
        figure = f"{run['seconds']:.2f} s" + (f": ours is **{ratio:.1f}×**" if name != "ours" else "")
        show(f"Training, {name}", f"{figure}; {run['added']:.0f} MB added, {run['peak']:.0f} in all")


def large_vocabulary():
    texts = [*TEXTS, *HELD_OUT, *read_texts("multilingual/corpus.jsonl.zst")]
    path = write_rows(WORK / "all.jsonl", ({"text": text} for text in texts))
    setup = "import hf_dataprep as hd; hd.train_tokenizer([{'text': 'warm up'}], 262)"
    run = in_new_process(f"assert hd.train_tokenizer({path!r}, 265716).report['vocab_size'] == 265716", setup)
    show(f"Training 265,716 entries on {megabytes(texts):.0f} MB", f"{run['seconds']:.1f} s; peak {run['peak']:.0f} MB")


@cache
def trained(pattern="gpt4"):
    return hd.train_tokenizer(TABLE, SIZE, pattern=pattern, special_tokens=[]).tokenizer


def count_tokens(tokenizer, texts):
    return len(hd.TextEncoder(tokenizer).encode(texts).values)


def compression():
    sys.path.append(str(libraries_folder()))
    import rustbpe

    peer = rustbpe.Tokenizer()
    peer.train_from_iterator(iter(TEXTS), SIZE, pattern=GPT4)
    ours, theirs = count_tokens(trained(), HELD_OUT), sum(len(peer.encode(text)) for text in HELD_OUT)
    show("Held-out tokens against rustbpe", f"{ours / theirs - 1:+.3%}")
    ours, plain = (count_tokens(trained(name), read_texts("persian/test.jsonl.zst")) for name in ("persian", "gpt4"))
    show("Persian test tokens, default pattern against `gpt4`", f"{ours / plain - 1:+.2%}")


def call_each(tokenizer, calls):
    return [tokenizer(call) for call in calls]


def calling():
    trained().save_pretrained(WORK / "saved")
    pair = {"ours": trained(), "fast": AutoTokenizer.from_pretrained(WORK / "saved")}
    texts = random.Random(0).sample(TEXTS, 3000)
    for label, calls in [
        ("3,000 texts at once", [texts]),
        ("one text a call", texts),
        ("short lines", [text[:60] for text in texts]),
    ]:
        times = race({name: partial(call_each, tokenizer, calls) for name, tokenizer in pair.items()}, 3)
        show(f"`tokenizer(texts)` against a fast tokenizer, {label}", f"{times['fast'] / times['ours']:.1f}×")


def long_chunks():
    dna = "".join(random.Random(0).choices("ACGT", k=5_000_000))
    times = race(
        {size: partial(hd.train_tokenizer, [{"text": dna[:size]}], 4096) for size in (2_500_000, 5_000_000)}, 3
    )
    show(
        "Training on one line of `ACGT`, 5 MB against 2.5",
        f"{times[5_000_000]:.1f} s: {times[5_000_000] / times[2_500_000]:.1f}× the time",
    )
    for letter in "aه":
        tokenizer = hd.train_tokenizer([{"text": letter * 1000}], 268).tokenizer
        times = race({size: partial(tokenizer.encode, letter * size) for size in (200_000, 400_000)}, 5)
        show(
            f"Encoding a letter of {len(letter.encode())} byte(s) 400,000 times, against 200,000",
            f"{times[400_000] / times[200_000]:.1f}× the time",
        )


if __name__ == "__main__":
    run_named(training, large_vocabulary, compression, calling, long_chunks)
