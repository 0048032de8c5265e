"""Teach a tiny model Python code from a messy crawl, with no download. Usage: python scripts/demo.py [FOLDER]"""

import json
import shutil
import sys
from pathlib import Path

import torch
from messy_sample import write_messy_sample
from transformers import LlamaConfig, LlamaForCausalLM

import hf_dataprep as hd
from hf_dataprep.cli import app

MADE = {
    "base": "a tiny model that has read only English docstrings",
    "cleaned": "the crawl without its junk and copies",
    "picked": "its rows that are most like the target, which is code",
    "extended": "the base with new tokens for code",
    "packs": "the picks and some English, packed",
    "trained": "the extended model after one pass over the packs",
    "measured": "the figures below, with their intervals",
}
# A saved report numbers local models and texts, in the order of the recipe.
BEFORE, AFTER = "model 1", "model 2"
MEASURED_TEXTS = {"text 1": "Held-out code", "text 2": "Held-out English"}


def make_base_model(folder):
    """It stands in for a model from the Hub."""
    english = folder / "english.jsonl"
    tokenizer = hd.train_tokenizer(english, 1024).tokenizer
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
    packs = hd.pack(english, tokenizer, 128, validation_share=0.02)
    base = hd.train_model(packs, (LlamaForCausalLM(config), tokenizer), batch_size=4, learning_rate=5e-3)
    base.save(folder / "base", overwrite=True)
    print(base)


def print_before_and_after(report):
    print(f"\n{'':18}{'Bits a byte':^24}{'Tokens a word':^16}".rstrip())
    print(f"{'':18}{'Before':>8}{'After':>8}{'Change':>8}{'Before':>8}{'After':>8}")
    for text, title in MEASURED_TEXTS.items():
        bits = "".join(f"{report['bits_per_byte'][model][text]:8.2f}" for model in (BEFORE, AFTER))
        tokens = "".join(f"{report['tokens_per_word'][model][text]:8.2f}" for model in (BEFORE, AFTER))
        print(f"{title:18}{bits}{report['differences'][AFTER][BEFORE][text]['share']:+8.0%}{tokens}")
    print("Lower is better. No step saw either text.")


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    write_messy_sample(folder)
    print("Training a tiny base model on English", flush=True)
    make_base_model(folder)

    recipe = shutil.copyfile(Path(__file__).with_name("demo.yaml"), folder / "recipe.yaml")
    print(f"\n$ hf-dataprep run {recipe}", flush=True)
    app(["run", str(recipe)], standalone_mode=False)

    print("\nMade, each with a card in its README.md:")
    for name, about in MADE.items():
        print(f"  {folder / name}: {about}")
    print_before_and_after(json.loads((folder / "measured" / "report.json").read_text(encoding="utf-8")))


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "demo-output"))
