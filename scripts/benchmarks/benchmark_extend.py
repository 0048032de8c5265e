"""Vocabulary extension. Usage: python scripts/benchmarks/benchmark_extend.py [golden|twin|scaling|persian|loss]"""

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
from hf_dataprep.tokenizer.formats import read_ranks
from hf_dataprep.tokenizer.patterns import PATTERNS
from hf_dataprep.vocab.word_lists import read_words

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from tests.reference import extend as reference

GOLDEN = SHARED / "golden" / "extend"
TRAIN = "persian/train.jsonl.zst"
TEST = "persian/test.jsonl.zst"
NEWS = "mixed/targets/news.jsonl.zst"
QWEN_FIRST_FREE_ID = 151851


@cache
def qwen():
    ranks = read_ranks(GOLDEN / "qwen.tiktoken")
    encoding = tiktoken.Encoding("qwen", pat_str=PATTERNS["qwen"], mergeable_ranks=ranks, special_tokens={})
    hd.extend_vocab(encoding, words=["一只猫"])  # loads the kernels
    return ranks, encoding


def first_words(path, count):
    return {entry.word: entry.frequency for entry in read_words(path).entries[:count]}


def encode(tokenizer, data):
    return tokenizer(read_texts(data), verbose=False)["input_ids"]


def golden():
    for words, name in [("qwen_extra_vocab.txt", "qwen_extra.tiktoken"), ("zh_2000.tsv", "zh_2000.tiktoken")]:
        with tempfile.TemporaryDirectory() as folder:
            file = hd.extend_vocab(GOLDEN / "qwen.tiktoken", words=GOLDEN / words).save_ranks(Path(folder, name))
            is_same = file.read_bytes() == (GOLDEN / name).read_bytes()
            show(f"Against Qwen's script, `{words}`", "Byte-identical" if is_same else "Different")


def twin(count=2000):
    ranks, encoding = qwen()
    words = first_words(GOLDEN / "zh_2000.tsv", count)
    expected = {}
    slow = seconds(lambda: expected.update(reference.from_words(ranks, words, QWEN_FIRST_FREE_ID)))
    extend = partial(hd.extend_vocab, encoding, words=words)
    times = race({"ours": extend, "loading": lambda: read_ranks(GOLDEN / "qwen.tiktoken")}, 5)
    assert extend().new_tokens == expected
    ratio = slow / times["ours"]
    figure = (
        f"{times['ours']:.3f} s against {slow:.1f}: **{ratio:.0f}×**; loading the base takes {times['loading']:.2f} s"
    )
    show(f"{len(words):,} words on Qwen, against a plain twin", figure)


def scaling(count=50000):
    """The list is sorted by frequency, so Qwen already has most of its first tenth: every tenth word is fairer."""
    words = list(first_words(DATA / "words/zh.tsv", count).items())
    lists = {"all": dict(words), "every tenth": dict(words[::10]), "the first tenth": dict(words[: count // 10])}
    _, encoding = qwen()
    for label, base in [("from the rank file", GOLDEN / "qwen.tiktoken"), ("with the base loaded", encoding)]:
        jobs = {name: partial(hd.extend_vocab, base, words=some) for name, some in lists.items()}
        times = race(jobs, 5)
        ratios = ", ".join(f"{times['all'] / times[name]:.1f}× {name}" for name in list(lists)[1:])
        show(f"{count:,} words against a tenth of them, {label}", f"{times['all']:.2f} s: {ratios}")
    show(
        "Words in those lists that Qwen lacks",
        "; ".join(f"{name}: {job().report['rows_out']:,}" for name, job in jobs.items()),
    )


def persian(new_tokens=4000, train=TRAIN):
    base = AutoTokenizer.from_pretrained("openai-community/gpt2")
    extend = partial(hd.extend_vocab, base, corpus=DATA / train, new_tokens=new_tokens)
    result = extend()
    time = race({"ours": extend}, 5)["ours"]
    with tempfile.TemporaryDirectory() as folder:
        saving = seconds(lambda: result.save(Path(folder, "out")))
        extended = AutoTokenizer.from_pretrained(Path(folder, "out"))
    show(f"GPT-2 plus {new_tokens:,} Persian tokens", f"{time:.2f} s, and {saving:.1f} s to save and verify")
    before = sum(map(len, encode(base, TEST)))
    after = sum(map(len, encode(extended, TEST)))
    show("Its tokens on Persian test text", f"{after:,}, from {before:,}")
    is_changed = [old != new for old, new in zip(encode(base, NEWS), encode(extended, NEWS), strict=True)]
    show("English articles that it changes", f"{sum(is_changed)} of {len(is_changed)}")


@torch.no_grad()
def bits_per_byte(model, tokenizer, texts):
    nats = 0
    for text in texts:
        ids = torch.tensor([[tokenizer.bos_token_id, *tokenizer.encode(text)]])
        nats += model(ids, labels=ids).loss.item() * (ids.shape[1] - 1)
    size = sum(len(text.encode()) for text in texts)
    return nats / size / math.log(2)


def loss(documents=40, new_tokens=4000, train=TRAIN):
    """Before any training, on the first 300 characters of some test documents."""
    name = "distilbert/distilgpt2"
    texts = [text[:300] for text in read_texts(TEST)[:documents]]
    base = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name).eval()
    result = hd.extend_vocab(base, corpus=DATA / train, new_tokens=new_tokens)
    before = bits_per_byte(model, base, texts)
    ours = bits_per_byte(result.resize(copy.deepcopy(model), init="mean"), result.tokenizer, texts)
    torch.manual_seed(0)
    model.resize_token_embeddings(len(result.tokenizer))
    default = bits_per_byte(model, result.tokenizer, texts)
    show(
        "distilgpt2 on Persian after resizing, bits a byte",
        f"{ours:.2f} from the means of sub-tokens; {default:.2f} from transformers' default; "
        f"{before:.2f} before extending",
    )


if __name__ == "__main__":
    run_named(golden, twin, scaling, persian, loss)
