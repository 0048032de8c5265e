"""Vocabulary extension. Usage: python scripts/benchmark_extend.py [golden|twin|scaling|persian|loss]"""

import copy
import math
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import tiktoken
import torch
from measuring import DATA, SHARED, race, read_texts, run_named, seconds, show
from transformers import AutoModelForCausalLM, AutoTokenizer

import hf_dataprep as hd
from hf_dataprep.bpe.extend.word_files import read_words
from hf_dataprep.bpe.patterns import PATTERNS
from hf_dataprep.bpe.ranks import read_ranks

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.reference import extend as reference

GOLDEN = SHARED / "golden" / "extend"
TRAIN, TEST, NEWS = "persian/train.jsonl.zst", "persian/test.jsonl.zst", "mixed/targets/news.jsonl.zst"


@cache
def qwen():
    ranks = read_ranks(GOLDEN / "qwen.tiktoken")
    encoding = tiktoken.Encoding("qwen", pat_str=PATTERNS["qwen"], mergeable_ranks=ranks, special_tokens={})
    hd.extend_vocab(encoding, words=["一只猫"])  # loads the kernels
    return ranks, encoding


def first_words(path, count):
    return {entry.word: entry.frequency for entry in read_words(path).entries[:count]}


def golden():
    for words, name in [("qwen_extra_vocab.txt", "qwen_extra.tiktoken"), ("zh_2000.tsv", "zh_2000.tiktoken")]:
        with tempfile.TemporaryDirectory() as folder:
            file = hd.extend_vocab(GOLDEN / "qwen.tiktoken", words=GOLDEN / words).save_ranks(Path(folder, name))
            show(words, "byte-identical" if file.read_bytes() == (GOLDEN / name).read_bytes() else "DIFFERENT")


def twin(count=2000):
    (ranks, encoding), words, expected = qwen(), first_words(GOLDEN / "zh_2000.tsv", count), {}
    slow = seconds(lambda: expected.update(reference.from_words(ranks, words, 151851)))
    extend = partial(hd.extend_vocab, encoding, words=words)
    times = race({"ours": extend, "loading": lambda: read_ranks(GOLDEN / "qwen.tiktoken")}, 5)
    show("Loading the base", f"{times['loading']:.2f} s")
    show(f"{len(words):,} words, with the report", f"{times['ours']:.3f} s")
    show("Recounting for every merge", f"{slow:.1f} s, {slow / times['ours']:.0f}× as long")
    show("The same ranks", extend().new_tokens == expected)


def scaling(count=50000):
    """The list is sorted by frequency, so Qwen already has most of its first tenth: every tenth word is fairer."""
    words = list(first_words(DATA / "words/zh.tsv", count).items())
    lists = {"All": dict(words), "Every tenth": dict(words[::10]), "The first tenth": dict(words[: count // 10])}
    for label, base in [("from the rank file", GOLDEN / "qwen.tiktoken"), ("base already loaded", qwen()[1])]:
        jobs = {name: partial(hd.extend_vocab, base, words=some) for name, some in lists.items()}
        times = race(jobs, 3)
        for name, job in jobs.items():
            report = job().report
            sizes = f"{report['rows_in']:,} words, {report['rows_out']:,} accepted"
            show(f"{name} ({sizes}), {label}", f"{times[name]:.2f} s; all take {times['All'] / times[name]:.1f}×")


def persian(new_tokens=4000, train=TRAIN):
    base = AutoTokenizer.from_pretrained("openai-community/gpt2")
    extend = partial(hd.extend_vocab, base, corpus=DATA / train, new_tokens=new_tokens)
    result = extend()
    show(f"GPT-2 plus {new_tokens:,} tokens, from the file, with the report", f"{race({0: extend}, 5)[0]:.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        show("Saving, reloading and verifying", f"{seconds(lambda: result.save(Path(folder, 'out'))):.2f} s")
        extended = AutoTokenizer.from_pretrained(Path(folder, "out"))
    before, after = (sum(map(len, one(read_texts(TEST), verbose=False)["input_ids"])) for one in (base, extended))
    show("Persian test text", f"{before:,} tokens before, {after:,} after")
    before, after = (one(read_texts(NEWS), verbose=False)["input_ids"] for one in (base, extended))
    show("English news", f"{sum(a != b for a, b in zip(before, after, strict=True))} of {len(before)} articles differ")


@torch.no_grad()
def _loss(model, tokenizer, texts):
    nats = tokens = 0
    for text in texts:
        ids = torch.tensor([[tokenizer.bos_token_id, *tokenizer.encode(text)]])
        nats += model(ids, labels=ids).loss.item() * (ids.shape[1] - 1)
        tokens += ids.shape[1] - 1
    size = sum(len(text.encode()) for text in texts)
    return f"{nats / tokens:.2f} nats a token, {nats / size / math.log(2):.2f} bits a byte"


def loss(documents=40, new_tokens=4000, train=TRAIN):
    """Before any training, on the first 300 characters of some test documents. Only bits a byte compare across rows."""
    name, texts = "distilbert/distilgpt2", [text[:300] for text in read_texts(TEST)[:documents]]
    base, model = AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name).eval()
    result = hd.extend_vocab(base, corpus=DATA / train, new_tokens=new_tokens)
    show("distilgpt2 as it is", _loss(model, base, texts))
    show("New rows as means of their pieces", _loss(result.resize(copy.deepcopy(model)), result.tokenizer, texts))
    torch.manual_seed(0)
    model.resize_token_embeddings(len(result.tokenizer))
    show("New rows by transformers' default", _loss(model, result.tokenizer, texts))


if __name__ == "__main__":
    run_named(golden, twin, scaling, persian, loss)
