"""What pruning distilgpt2 on the mixed corpus saves, and what it costs on held-out text.

Usage: python scripts/benchmarks/benchmark_prune.py

Bits a byte are measured with no further training, on the starts of some held-out documents from each of seven domains.
The interval comes from resampling those documents.
"""

import math

import numpy as np
import torch
from measuring import DATA, read_texts, run_named, show
from transformers import AutoModelForCausalLM, AutoTokenizer

import hf_dataprep as hd

MODEL = "distilbert/distilgpt2"
DOMAINS = sorted(file.name for file in (DATA / "mixed/targets").iterdir())
DOCUMENTS_PER_DOMAIN = 20
CHARACTERS_PER_DOCUMENT = 1000


@torch.inference_mode()
def bits_of_each(model, tokenizer, texts):
    bits = []
    for text in texts:
        ids = torch.tensor([[tokenizer.bos_token_id, *tokenizer.encode(text)]])
        logits = model(ids).logits[0, :-1]
        bits.append(torch.nn.functional.cross_entropy(logits, ids[0, 1:], reduction="sum").item() / math.log(2))
    return np.array(bits)


def distilgpt2():
    domains = [read_texts(f"mixed/targets/{name}") for name in DOMAINS]
    texts = [text[:CHARACTERS_PER_DOCUMENT] for domain in domains for text in domain[:DOCUMENTS_PER_DOMAIN]]
    num_bytes = sum(len(text.encode()) for text in texts)
    model, tokenizer = AutoModelForCausalLM.from_pretrained(MODEL), AutoTokenizer.from_pretrained(MODEL)
    before = bits_of_each(model, tokenizer, texts)

    held_out = [{"text": text} for domain in domains for text in domain]
    pruned = hd.prune_vocab(MODEL, DATA / "mixed/corpus.jsonl.zst", 30_000, held_out=held_out, resize_model=model)
    after = bits_of_each(pruned.model, pruned.tokenizer, texts)

    resamples = np.random.default_rng(0).integers(len(texts), size=(2000, len(texts)))
    low, high = np.quantile(after[resamples].sum(axis=1) / before[resamples].sum(axis=1) - 1, [0.025, 0.975])
    show(
        "distilgpt2 pruned to 30,000: bits a byte, held out",
        f"{before.sum() / num_bytes:.3f} to {after.sum() / num_bytes:.3f} "
        f"({after.sum() / before.sum() - 1:+.1%}; 95% interval {low:+.1%} to {high:+.1%})",
    )
    cost, sizes = pruned.report["cost"], pruned.report["model"]
    show("The same: tokens", f"{cost['tokens_before']:,} to {cost['tokens_after']:,} ({cost['share_added']:+.1%})")
    show("The same: parameters", f"{sizes['parameters_before']:,} to {sizes['parameters_after']:,}")


if __name__ == "__main__":
    run_named(distilgpt2)
