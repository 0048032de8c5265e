"""Calibrated rows against the mean and the original model, in bits a byte.

Usage: python scripts/benchmarks/benchmark_calibration.py CASE... [--train] [--max-bytes N]

The cases are persian, russian, hindi and health. "Gap closed" is how much of the damage done by starting the new rows
from means is undone, before any training. English news shows the cost to other text. The settings for the control text
were chosen with the Persian case and the news in view. The Hindi corpus is small, so it also yields tokens such as
curly quotes and years, which change how English is tokenized.
"""

import argparse
import copy
import time

import torch
from measuring import DATA
from transformers import AutoModelForCausalLM

import hf_dataprep as hd
from hf_dataprep.model.losses import encode_windows
from hf_dataprep.model.windows import sample_windows
from hf_dataprep.pipeline.corpus import Corpus

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DISTIL = "distilbert/distilgpt2"
NEWS = DATA / "mixed/targets/news.jsonl.zst"
STEPS = 50
STEP_TOKENS = 256
RATE = 1e-4


def split(file, language=None):
    """Every tenth row is for testing."""
    rows = hd.dedup(DATA / file).dataset
    texts = [{"text": row["text"]} for row in rows if language is None or row["lang"] == language]
    return [row for number, row in enumerate(texts) if number % 10], texts[::10]


# The model, the number of new tokens, and the training and test texts.
CASES = {
    "persian": (SMOL, 4000, lambda: (DATA / "persian/train.jsonl.zst", DATA / "persian/test.jsonl.zst")),
    "russian": (DISTIL, 2000, lambda: split("multilingual/corpus.jsonl.zst", "ru")),
    "hindi": (DISTIL, 2000, lambda: split("multilingual/corpus.jsonl.zst", "hi")),
    "health": (DISTIL, 1000, lambda: split("mixed/targets/health.jsonl.zst")),
}


def trained(model, tokenizer, corpus):
    """A copy after ordinary training of every weight. Each model gets the same batches."""
    model = copy.deepcopy(model).float().train()
    windows = sample_windows(Corpus(corpus), window_bytes=1000, max_bytes=500_000, seed=1).windows
    ids = [token for window in encode_windows(model, tokenizer, [one.text for one in windows]) for token in window]
    optimizer = torch.optim.AdamW(model.parameters(), lr=RATE, fused=True)
    torch.manual_seed(0)
    for batch in torch.tensor(ids[: STEPS * STEP_TOKENS]).view(STEPS, 2, -1):
        model(batch, labels=batch).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    return model


def run(case, train, max_bytes):
    name, new_tokens, load_texts = CASES[case]
    corpus, test = load_texts()
    extended = hd.extend_vocab(name, corpus=corpus, new_tokens=new_tokens)
    original = AutoModelForCausalLM.from_pretrained(name)
    mean = extended.resize(copy.deepcopy(original), init="mean")
    start = time.process_time()
    calibrated = extended.resize(copy.deepcopy(original), init="calibrated")
    print(f"{case}: {time.process_time() - start:.0f} CPU seconds to calibrate. {extended.calibration}", flush=True)

    models = {"original": (original, name), "mean": (mean, extended), "calibrated": (calibrated, extended)}
    result = hd.evaluate(models, {case: test, "news": NEWS}, max_bytes=max_bytes)
    bits = {model: figures[case] for model, figures in result.report["bits_per_byte"].items()}
    closed = (bits["mean"] - bits["calibrated"]) / (bits["mean"] - bits["original"])
    print(f"{result}\nGap closed: {closed:.0%}. Less the mean: {result.report['differences']['calibrated']['mean']}")

    if train:
        print(f"After {STEPS} steps:", flush=True)
        after = {
            init: (trained(models[init][0], extended.tokenizer, corpus), extended) for init in ("mean", "calibrated")
        }
        print(hd.evaluate(after, {case: test}, max_bytes=max_bytes), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--train", action="store_true", help=f"Also compare after {STEPS} steps of training.")
    parser.add_argument("--max-bytes", type=int, default=20_000, help="Of each test text.")
    arguments = parser.parse_args()
    for chosen in arguments.cases:
        run(chosen, arguments.train, arguments.max_bytes)
