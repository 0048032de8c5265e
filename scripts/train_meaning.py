"""Train a tiny transformer on the meaning language, and plot its accuracy by depth.

It is scored on held-out rows whose sequences it never saw. Training stops by the clock, so the figures depend on the
machine. Points that rest on fewer than 200 tokens are not drawn.

Usage: python scripts/train_meaning.py [--minutes 3] [--threads 1] [--out meaning-accuracy.png]
"""

import argparse
import time
from pathlib import Path

import torch
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from torch import nn

import hf_dataprep as hd

LANGUAGE = {"start": 1024, "end": 8192, "size": 32768, "vocab_size": 64, "max_subitem": 4}
WIDTH = 96
LAYERS = 2
HEADS = 4
BATCH_SIZE = 32
LEARNING_RATE = 4e-3
WARM_UP_STEPS = 50
LEAST_TOKENS = 200  # a share of fewer is mostly noise


class TinyTransformer(nn.Module):
    def __init__(self, vocab_size, max_length):
        super().__init__()
        self.tokens = nn.Embedding(vocab_size, WIDTH)
        self.positions = nn.Embedding(max_length, WIDTH)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, dropout=0, batch_first=True, norm_first=True)
            for _ in range(LAYERS)
        )
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, vocab_size))

    def forward(self, ids):
        hidden = self.tokens(ids) + self.positions.weight[: ids.shape[1]]
        mask = nn.Transformer.generate_square_subsequent_mask(ids.shape[1])
        for layer in self.layers:
            hidden = layer(hidden, mask, is_causal=True)
        return self.head(hidden)


@torch.no_grad()
def evaluate(model, dataset):
    batches = map(dataset.get_batch, hd.EqualLengthBatchSampler(dataset, 64, shuffle=False))
    return sum(hd.meaning_accuracy(model(batch["input_ids"]), batch) for batch in batches)


def train(model, dataset, seconds, stops):
    """Yield the number of steps taken, at each of the shares `stops` of the time."""
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, weight_decay=0.1)
    batches = endless_batches(dataset)
    steps = 0
    spent = 0.0  # in training alone: the caller evaluates at each stop
    for stop in stops:
        while spent < stop * seconds:
            started = time.perf_counter()
            steps += 1
            # The rate rises, and then falls to zero as the time runs out.
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(steps / WARM_UP_STEPS, 1 - spent / seconds)
            ids = next(batches)["input_ids"]
            logits = model(ids[:, :-1])
            loss = nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            spent += time.perf_counter() - started
        yield steps


def endless_batches(dataset):
    sampler = hd.EqualLengthBatchSampler(dataset, BATCH_SIZE, drop_last=True)
    while True:
        for indices in sampler:
            yield dataset.get_batch(indices)


def plot(path, results):
    """`results` holds a label and an accuracy for each line."""
    figure = Figure(figsize=(8, 3.2), dpi=100, layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    for label, accuracy in results:
        plot_line(left, label, accuracy.by_depth, accuracy.tokens_by_depth)
        plot_line(right, label, accuracy.by_position, accuracy.tokens_by_position)
    left.set(xlabel="depth of the token", ylabel="next-token accuracy, held out", ylim=(0, 1))
    right.set(xlabel="position among its siblings")
    for axes in left, right:
        axes.spines[["top", "right"]].set_visible(False)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(*left.get_legend_handles_labels(), frameon=False, loc="outside upper center", ncols=len(results))
    figure.savefig(path, metadata={"Software": None})


def plot_line(axes, label, shares, counts):
    shown = [key for key in shares if counts[key] >= LEAST_TOKENS]
    axes.plot(shown, [shares[key] for key in shown], marker="o", label=label)


def print_shares(name, shares, counts):
    for key, share in shares.items():
        print(f"{name} {key}: {share:.1%} of {counts[key]:,}")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("meaning-accuracy.png"))
    arguments = parser.parse_args()
    if not arguments.minutes > 0 or arguments.threads < 1:
        parser.error("--minutes and --threads must be above 0")
    return arguments


def main():
    arguments = parse_arguments()
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)

    training, validation = hd.MeaningDataset(**LANGUAGE, ground_truth=True).split(0.95)
    model = TinyTransformer(LANGUAGE["vocab_size"], training.map.max_length)
    weights = sum(parameter.numel() for parameter in model.parameters())
    print(f"{weights:,} weights, {len(training):,} training rows, {len(validation):,} held out", flush=True)

    results = []
    for steps in train(model, training, arguments.minutes * 60, stops=(0.03, 0.2, 1)):
        accuracy = evaluate(model, validation)
        results.append((f"{steps:,} steps", accuracy))
        print(f"{steps:,} steps: {accuracy.overall:.1%} of held-out tokens", flush=True)
    print_shares("depth", accuracy.by_depth, accuracy.tokens_by_depth)
    print_shares("position", accuracy.by_position, accuracy.tokens_by_position)
    plot(arguments.out, results)


if __name__ == "__main__":
    main()
