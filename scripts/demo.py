"""Teach a tiny model to write like Python's asyncio, from files that came with the install. Nothing is downloaded.

Usage: python scripts/demo.py [FOLDER]
"""

import sys
import sysconfig
import textwrap
from collections import Counter
from importlib import metadata
from pathlib import Path

import torch
from transformers import LlamaConfig, LlamaForCausalLM

import hf_dataprep as hd

LIBRARY = Path(sysconfig.get_path("stdlib"))
# Every build of Python has these. Some lack others, such as `test` and `tkinter`.
OTHER_MODULES = ["/[a-z]*.py", "/concurrent/", "/email/", "/encodings/", "/http/", "/logging/", "/multiprocessing/"]
PACK_LENGTH = 128
SCREEN_WIDTH = 100


def say(step, text):
    print(textwrap.fill(text, SCREEN_WIDTH, initial_indent=f"{step:10}", subsequent_indent=" " * 10), flush=True)


def save(result, folder):
    result.save(folder, overwrite=True)
    return result


def write_readmes(folder):
    """Each installed package keeps its README in its metadata."""
    folder.mkdir(parents=True, exist_ok=True)
    for package in metadata.distributions():
        if readme := package.metadata.get("Description"):
            (folder / f"{package.name}.md").write_text(readme, encoding="utf-8")
    return folder


def train_base_model(readmes, folder):
    """It stands in for a model from the Hub."""
    tokenizer = hd.train_tokenizer(readmes, 1024).tokenizer
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=192,
        num_hidden_layers=2,
        num_attention_heads=2,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        tie_word_embeddings=True,
    )
    torch.manual_seed(0)
    untrained = (LlamaForCausalLM(config), tokenizer)
    packs = save(hd.pack(readmes, tokenizer, PACK_LENGTH), folder / "base-packs")
    base = save(hd.train_model(packs, untrained, steps=400, batch_size=4, learning_rate=5e-3), folder / "base")
    say(
        "base",
        f"A model of {base.report['training']['weights']:,} weights has read the READMEs of "
        f"{len(readmes.dataset)} installed packages.",
    )


def clean_other_modules(exclude=None):
    return hd.clean(hd.Source(LIBRARY, include=OTHER_MODULES), passage_length=1000, exclude=exclude)


def choose_text(folder):
    """asyncio's own files, split in two, and the passages of other modules that are most like its training side."""
    parts = save(hd.split(LIBRARY / "asyncio", test_share=0.2), folder / "parts")
    say("split", f"asyncio has {parts.report['rows_in']} files. {len(parts.test)} are held out, whole, as the test.")

    cleaned = save(clean_other_modules(exclude=parts.test), folder / "cleaned")
    files, passages = cleaned.report["rows_in"], cleaned.report["passages"]
    say("clean", f"{files} other files of Python's library give {passages['in']:,} passages. These are removed:")
    for reason, count in passages["left_out"].items():
        say("", f"{count:5,}  {reason}")

    picked = save(hd.select(cleaned, parts, count=300), folder / "picked")
    sources = Counter(picked.dataset["source"]).most_common(3)
    say("select", f"The {len(picked.dataset)} that are most like asyncio are kept. These files gave the most:")
    for source, count in sources:
        say("", f"{count:5,}  {source}")
    return parts, picked


def adapt(base, texts, replay, folder):
    extended = hd.extend_vocab(base, corpus=texts, new_tokens=256, resize_model=True, calibration_tokens=8000)
    save(extended, folder / "extended")
    say("extend", f"The tokenizer grows to {len(extended.tokenizer):,} tokens, and the model with it.")

    packs = save(hd.pack(texts, folder / "extended", PACK_LENGTH, replay=replay), folder / "packs")
    say(
        "pack",
        f"The rest of asyncio, the picks and some READMEs fill {len(packs.dataset):,} rows of {PACK_LENGTH} tokens.",
    )

    trained = save(hd.train_model(packs, folder / "extended", batch_size=4, learning_rate=2e-3), folder / "trained")
    say("train", f"The model reads them once, in {trained.report['training']['steps']:,} steps.")
    return trained


def measure(models, tests, folder):
    report = save(hd.evaluate(models, tests, window_bytes=250, max_bytes=40_000), folder / "measured").report
    overlaps = report["seen_in_training"]["after"].values()
    seen, measured = (sum(overlap[key] for overlap in overlaps) for key in ("seen", "of"))
    say("evaluate", f"Both models read {measured} excerpts of held-out files. Found in the training files too: {seen}.")
    return report


def print_before_and_after(report):
    print(f"\n{'':18}{'Bits a byte':>24}{'Tokens a word':>20}")
    print(f"{'Lower is better':18}{'Before':>8}{'After':>8}{'Change':>8}{'Before':>12}{'After':>8}")
    bits, tokens = report["bits_per_byte"], report["tokens_per_word"]
    for text, difference in report["differences"]["after"]["before"].items():
        print(
            f"{text:18}{bits['before'][text]:8.2f}{bits['after'][text]:8.2f}{difference['share']:+8.0%}"
            f"{tokens['before'][text]:12.2f}{tokens['after'][text]:8.2f}"
        )


def main(folder):
    print("Teaching a tiny model to write like Python's asyncio, from files on this machine.\n", flush=True)
    readmes = hd.split(hd.clean(write_readmes(folder / "readmes")))
    train_base_model(readmes, folder)
    parts, picked = choose_text(folder)
    trained = adapt(folder / "base", [parts, picked], readmes, folder)

    models = {"before": folder / "base", "after": trained}
    tests = {"Held-out asyncio": parts.test, "Held-out READMEs": readmes.test}
    report = measure(models, tests, folder)
    page = hd.inspect(folder / "cleaned").save_html(folder / "cleaned.html", overwrite=True)
    print_before_and_after(report)
    print(f"\nEach step wrote a folder with a card, in {folder}")
    print(f"See what was kept and removed: {page}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "demo-output"))
