"""Small bases in the styles of real ones, and text that they know badly."""

import json
import random
from functools import cache

import tiktoken
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import GPT2Tokenizer, PreTrainedTokenizerFast, Qwen2Tokenizer

import hf_dataprep as hd
from hf_dataprep.remote.spec import build_spec, spell, unspell
from hf_dataprep.tokenizer.formats import format_ranks
from hf_dataprep.tokenizer.patterns import PATTERNS
from tests.support.tokenizers import ROWS

BYTES = {bytes([byte]): byte for byte in range(256)}
TEMPLATE = "{% for message in messages %}{{ message.role }}: {{ message.content }}{{ eos_token }}{% endfor %}"
LLAMA3_PATTERN = PATTERNS["gpt4"].replace(r"\s*[\r\n]", r"\s*[\r\n]+")
_WORDS = "شیراز دانشگاه کتابخانه پژوهش زبان Shiraz cardiology ventricle naïve 机器学习 饕餮 2025 ,  \n".split(" ")


def texts(count=60, seed=0):
    generator = random.Random(seed)
    made_up = ["".join(generator.choices("ابپتدرزسمنوهی", k=generator.randint(2, 7))) for _ in range(80)]
    return [" ".join(generator.choices([*_WORDS, *made_up], k=20)) for _ in range(count)]


def rows(count=60, seed=0):
    return [{"text": text} for text in texts(count, seed)]


@cache
def _trained(size=300):
    model = hd.train_tokenizer(ROWS, size, pattern="qwen", special_tokens=[], max_batch_size=1).spec["model"]
    return model["vocab"], [tuple(merge) for merge in model["merges"]]


def ranks():
    return {unspell(token): rank for token, rank in _trained()[0].items()}


def rank_file(folder, content=None):
    (path := folder / "base.tiktoken").write_bytes(format_ranks(content or ranks()))
    return path


def encoding():
    return tiktoken.Encoding("base", pat_str=PATTERNS["qwen"], mergeable_ranks=ranks(), special_tokens={})


def plain(tokens=None, merges=None, pattern=PATTERNS["qwen"], special=None, ignore_merges=False, **settings):
    """By default, 300 tokens and no special ones."""
    if tokens is None:
        tokens, merges = ranks(), [tuple(map(unspell, merge)) for merge in _trained()[1]]
    spec = build_spec(tokens, merges, pattern, special or {}, ignore_merges)
    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(json.dumps(spec)), **settings)


def qwen2():
    """Its special tokens follow its vocabulary, and are not in it."""
    tokenizer = Qwen2Tokenizer(vocab=dict(_trained()[0]), merges=list(_trained()[1]), chat_template=TEMPLATE)
    tokenizer.add_special_tokens({"eos_token": "<|im_end|>", "extra_special_tokens": ["<|im_start|>"]})
    tokenizer.add_tokens(["<tool_call>"])
    return tokenizer


def gpt2():
    return GPT2Tokenizer(vocab=_trained()[0] | {"<|endoftext|>": 300}, merges=list(_trained()[1]))


def llama3():
    special = {"<|begin_of_text|>": 300, "<|eot_id|>": 301}
    settings = {"bos_token": "<|begin_of_text|>", "eos_token": "<|eot_id|>", "add_bos_token": True}
    templates = {"default": TEMPLATE, "tool_use": "tools " + TEMPLATE}
    return plain(None, None, LLAMA3_PATTERN, special, True, chat_template=templates, padding_side="left", **settings)


def smol():
    """Digits apart, and no token for the byte 4."""
    vocabulary = {token: rank for token, rank in _trained()[0].items() if token != spell(b"\4")} | {"<|im_end|>": 4}
    backend = Tokenizer(models.BPE(vocabulary, _trained()[1]))
    steps = [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Sequence(steps), decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|im_end|>", chat_template=TEMPLATE)


def encode(tokenizer, text):
    return tokenizer.encode(text, add_special_tokens=False, verbose=False)


def count_tokens(tokenizer, texts):
    return sum(map(len, tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]))
