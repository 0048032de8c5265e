"""Does a model learn more from our picks? Train distilgpt2 on each way of picking, and measure it on held-out text.

Usage: python scripts/experiment/run.py [--tasks legal persian] [--seeds 0 1] [--fold 0]

It takes over an hour on one core. Each finished run is kept, so it can be stopped and started again. Then
`publish.py` renews docs/experiment.md.
"""

import argparse
import json
import random
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
import torch
from data_selection import HashedNgramDSIR
from nltk import WordPunctTokenizer
from tasks import RESULTS, TARGET_SIZES, TASKS
from transformers import AutoModelForCausalLM

import hf_dataprep as hd

MODEL = "distilbert/distilgpt2"
PICKS = 600
STEPS = 32
PACK_TOKENS = 256
BATCH_SIZE = 2
NEW_TOKENS = 2000
CALIBRATION_TOKENS = 8000
CONTROL_BYTES = 10_000


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def fresh_model():
    """Without dropout, which does not help in one pass over the text, and is slow on a CPU."""
    return AutoModelForCausalLM.from_pretrained(MODEL, attn_pdrop=0.0, embd_pdrop=0.0, resid_pdrop=0.0)


class Experiment:
    def __init__(self, name, fold, scratch):
        self.name = name
        self.task = TASKS[name](fold)
        self.scratch = scratch
        self.file = RESULTS / f"{name}-fold-{fold}.jsonl"
        self.fitted_peer = cache(self._fit_peer)

    def target(self, size):
        return self.task.target[: TARGET_SIZES[size]]

    def random_rows(self, size, seed):
        return random.Random(seed).sample(self.task.crawl, PICKS)

    def _fit_peer(self, size):
        raw = write_rows(self.scratch / "crawl.jsonl", self.task.crawl)
        target = write_rows(self.scratch / f"{size}.jsonl", self.target(size))
        peer = HashedNgramDSIR([raw], [target], str(self.scratch / f"peer-{size}"), num_proc=1)
        peer.tokenizer = WordPunctTokenizer().tokenize
        peer.fit_importance_estimator(num_tokens_to_fit="all")
        peer.compute_importance_weights()
        return peer

    def peer_picks(self, size, seed):
        folder = self.scratch / f"peer-picks-{size}-{seed}"
        np.random.seed(seed)
        self.fitted_peer(size).resample(str(folder), PICKS)
        return [json.loads(line) for file in sorted(folder.glob("*.jsonl")) for line in file.read_text().splitlines()]

    def our_picks(self, size, seed):
        return hd.select(self.task.crawl, self.target(size), PICKS, seed=seed).dataset.to_list()

    def cleaned_picks(self, size, seed):
        """`like` needs 100 documents, so with the small target only what is junk in any domain goes."""
        like = self.target(size) if size == "large" else None
        cleaned = hd.clean(self.task.crawl, like=like)
        return hd.select(cleaned, self.target(size), PICKS, seed=seed).dataset.to_list()

    def measure(self, model):
        def bits(text, max_bytes):
            return hd.evaluate({"model": model}, {"text": text}, max_bytes=max_bytes).report["bits_per_byte"]["model"]

        return {
            "target_bits": bits(self.task.held_out, self.task.measured_bytes)["text"],
            "control_bits": bits(self.task.control, CONTROL_BYTES)["text"],
        }

    def train(self, rows, seed, steps=STEPS, extends=False):
        """Every pack is full, so equal steps are equal tokens."""
        model = (fresh_model(), MODEL)
        start = time.process_time()
        if extends:
            extended = hd.extend_vocab(MODEL, corpus=rows, new_tokens=NEW_TOKENS)
            model = (extended.resize(model[0], init="calibrated", calibration_tokens=CALIBRATION_TOKENS), extended)
        shuffled = random.Random(seed).sample(rows, len(rows))
        packs = hd.pack(shuffled, model[1], max_length=PACK_TOKENS, strategy="concatenate")
        trained = hd.train_model(packs, model, steps=steps, batch_size=BATCH_SIZE, seed=seed)
        seconds = time.process_time() - start

        size = sum(len(row["text"].encode()) for row in rows)
        return {
            "junk_share": sum(row["kind"] != "good" for row in rows) / len(rows),
            "wanted_share": sum(len(row["text"].encode()) for row in rows if row["is_wanted"]) / size,
            "tokens": trained.report["training"]["tokens"],
            "cpu_seconds": seconds,
            **self.measure(trained),
        }

    def once(self, arm, size, seed, run):
        """The stored result of a run, which is made if there is none."""
        key = {"arm": arm, "target": size, "seed": seed}
        for result in map(json.loads, self.file.read_text().splitlines() if self.file.exists() else []):
            if key.items() <= result.items():
                return result
        result = key | run()
        with self.file.open("a") as file:
            print(json.dumps(result), file=file)
        print(self.name, result, flush=True)
        return result

    def untrained(self):
        crawl = self.task.crawl
        planted = sum(row["kind"] != "good" for row in crawl)
        return {"crawl_rows": len(crawl), "planted_rows": planted, **self.measure((fresh_model(), MODEL))}

    def compare_picks(self, seed):
        self.once("untrained", None, None, self.untrained)
        self.once("random", None, seed, lambda: self.train(self.random_rows(None, seed), seed))
        arms = {"data-selection": self.peer_picks, "select": self.our_picks, "clean, select": self.cleaned_picks}
        for size in TARGET_SIZES:
            for arm, pick in arms.items():
                self.once(arm, size, seed, lambda pick=pick, size=size: self.train(pick(size, seed), seed))

    def compare_extension(self, size, seed):
        """The plain model gets as many more steps as the extension and its calibration cost."""
        rows = self.cleaned_picks(size, seed)
        plain = self.once("clean, select", size, seed, lambda: self.train(rows, seed))
        extended = self.once("clean, select, extend", size, seed, lambda: self.train(rows, seed, extends=True))
        steps = round(STEPS * extended["cpu_seconds"] / plain["cpu_seconds"])
        self.once("clean, select, more steps", size, seed, lambda: self.train(rows, seed, steps))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--fold", type=int, choices=[0, 1], default=0)
    arguments = parser.parse_args()

    torch.set_num_threads(1)  # so that CPU seconds measure work, and not threads that wait
    RESULTS.mkdir(parents=True, exist_ok=True)
    for name in arguments.tasks:
        with tempfile.TemporaryDirectory() as scratch:
            experiment = Experiment(name, arguments.fold, Path(scratch))
            for seed in arguments.seeds:
                experiment.compare_picks(seed)
            if name == "persian":
                for size in reversed(TARGET_SIZES):
                    for seed in arguments.seeds:
                        experiment.compare_extension(size, seed)


if __name__ == "__main__":
    main()
