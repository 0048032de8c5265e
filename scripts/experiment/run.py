"""Does a model learn more from our picks? Train distilgpt2 on each way of picking, and renew docs/results.md.

Usage: python scripts/experiment/run.py [--tasks medicine swedish persian] [--seeds 0 1]

It takes about two and a half hours on one core, and needs the shared corpora. Each finished run and its picks are kept
in .benchmarks/experiment, so it can be stopped and started again. Delete that folder to measure afresh.

`tasks.py` makes the heap and sets documents aside, and `picking.py` has the ways of picking. The picks are shuffled and
joined into full packs, so equal steps are equal tokens. The seed sets the picks, the packs that are drawn and their
order. Every run of a task is measured on the same text, so the spread covers only the seeds.
"""

import argparse
import json
import random
import time

import torch
from picking import Picker
from table import renew_page
from tasks import MODEL, RESULTS, TASKS, english_news, read_rows, write_rows
from transformers import AutoModelForCausalLM

import hf_dataprep as hd

STEPS = 100
PACK_TOKENS = 256
BATCH_SIZE = 4
NEW_TOKENS = 2000
MEASURED_BYTES = {"target": 60_000, "english": 25_000}


def fresh_model():
    """Without dropout, which does not help in one pass, and with torch's own kernel for the same activation."""
    no_dropout = {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}
    return AutoModelForCausalLM.from_pretrained(MODEL, activation_function="gelu_pytorch_tanh", **no_dropout)


class Experiment:
    def __init__(self, name):
        self.task = TASKS[name]()
        self.folder = RESULTS / name
        self.folder.mkdir(parents=True, exist_ok=True)
        self.picker = Picker(self.task, self.folder)

    def picks(self, way, seed):
        file = self.folder / f"picks-{way}-{seed}.jsonl"
        if not file.exists():
            write_rows(file, getattr(self.picker, way)(seed))
        return [{"text": row["text"], "source": row["source"]} for row in read_rows(file)]

    def measure(self, model):
        """The reports also say how much of the measured text was among the picks."""
        texts = {"target": self.task.held_out, "english": english_news()}
        return {
            name: hd.evaluate({"model": model}, {"text": rows}, max_bytes=MEASURED_BYTES[name]).report
            for name, rows in texts.items()
        }

    def train(self, way, seed, steps=STEPS, extends=False):
        rows = self.picks(way, seed)
        model, tokenizer = fresh_model(), MODEL
        start = time.process_time()
        if extends:
            tokenizer = hd.extend_vocab(MODEL, corpus=rows, new_tokens=NEW_TOKENS)
            model = tokenizer.resize(model)
        shuffled = random.Random(seed).sample(rows, len(rows))
        packs = hd.pack(shuffled, tokenizer, max_length=PACK_TOKENS, strategy="concatenate")
        trained = hd.train_model(packs, (model, tokenizer), steps=steps, batch_size=BATCH_SIZE, seed=seed)
        seconds = time.process_time() - start

        wanted = [row for row in rows if self.task.is_wanted(row["source"])]
        return {
            "wanted_share": sum(len(row["text"]) for row in wanted) / sum(len(row["text"]) for row in rows),
            "training": trained.report["training"],
            "cpu_seconds": seconds,
            **self.measure(trained),
        }

    def once(self, arm, seed, run):
        """The stored result of a run, which is made if there is none."""
        file = self.folder / f"run-{arm}-{seed}.json"
        if not file.exists():
            print(f"{self.folder.name}: {arm}, seed {seed}", flush=True)
            file.write_text(json.dumps(run()))
        return json.loads(file.read_text())

    def run(self, seed):
        self.once("untrained", 0, lambda: self.measure((fresh_model(), MODEL)))
        for way in self.task.ways:
            self.once(way, seed, lambda way=way: self.train(way, seed))

        # The plain model gets as many more steps as the extension and its calibration cost.
        plain = self.once("ours", seed, lambda: self.train("ours", seed))
        extended = self.once("extended", seed, lambda: self.train("ours", seed, extends=True))
        steps = round(STEPS * extended["cpu_seconds"] / plain["cpu_seconds"])
        self.once("longer", seed, lambda: self.train("ours", seed, steps))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    arguments = parser.parse_args()

    torch.set_num_threads(1)  # so that CPU seconds measure work, and not threads that wait
    experiments = [Experiment(name) for name in arguments.tasks]
    for seed in arguments.seeds:
        for experiment in experiments:
            experiment.run(seed)
    renew_page()


if __name__ == "__main__":
    main()
