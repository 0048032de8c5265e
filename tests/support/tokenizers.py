"""Tokenizers for tests: our own small one, Mistral's real files, and public ones from the Hub."""

import logging
import re
from contextlib import contextmanager
from functools import cache
from logging.handlers import BufferingHandler
from pathlib import Path

import mistral_common
import pytest
from huggingface_hub import snapshot_download
from hypothesis import strategies as st

import hf_dataprep as hd
from hf_dataprep.tokenizer import bulk
from hf_dataprep.tokenizer.loading import load_tokenizer
from hf_dataprep.tokenizer.patterns import KERNEL_RULES, PROBES
from tests.support.files import corpus_rows
from tests.support.tekken import CUT_DOWN, cut_down_file, without_mistral_common
from tests.support.tiers import only_in_full_suite

SAMPLE = [*(row["text"] for row in corpus_rows(40)), *PROBES, *["می‌خواهم کتاب‌ها را بخوانم 2024"] * 5]
ROWS = [{"text": text} for text in SAMPLE]
AWKWARD = st.lists(
    st.sampled_from([*"aAsSſtlLre'’ \t\n\r\xa0\u2003\x85\u200c\u0301م۱1½.!机😀\0\U00011db0", " the", "<|end|>", "'ll"]),
    max_size=25,
).map("".join)
CASED_ITEMS = [*"aAsSǅʰſt'’ \t\n\r\xa0\u2003\x85\u200c\u0301\u0338م۱1½.!/<机😀é", "  ", "\n\n", "'ll", "'T", " the"]
CASED = st.lists(st.sampled_from(CASED_ITEMS), max_size=14).map("".join)
EVERY_PATTERN = pytest.mark.parametrize("pattern", KERNEL_RULES, ids=range(len(KERNEL_RULES)))
# It rightly declines some kinds of tokenizer, and a text with a byte that the vocabulary lacks, as SmolLM2's does.
_FASTOKENS_REFUSAL = re.compile(r"fastokens (cannot take this tokenizer|.* byte 0x\w+ has no token in vocabulary)")
_MISTRAL_FILES = {
    "v1": "tokenizer.model.v1",
    "v2": "mistral_instruct_tokenizer_240216.model.v2",
    "v3": "mistral_instruct_tokenizer_240323.model.v3",
    "v7": "mistral_instruct_tokenizer_241114.model.v7",
    "v7m1": "mistral_instruct_tokenizer_241114.model.v7m1",
    "tekken": "tekken_240718.json",
    "tekken-mm": "tekken_240911.json",
}
MISTRAL = {name: Path(mistral_common.__file__).parent / "data" / file for name, file in _MISTRAL_FILES.items()}
EVERY_MISTRAL = [*MISTRAL, *CUT_DOWN]


def mana(vocab_size=400, **options):
    return hd.train_tokenizer(ROWS, vocab_size, **options).tokenizer


def mistral_file(version):
    return MISTRAL.get(version) or cut_down_file(version)


@cache
def mistral(version):
    """Shared between tests: do not change it."""
    if version.startswith("tekken"):
        only_in_full_suite("it loads a large tokenizer")
    with without_mistral_common():
        return load_tokenizer(mistral_file(version))


@contextmanager
def no_takeover():
    """Fail if the tokenizer takes over from a fast engine in this block: the ids would be right, and hide the fault."""
    handler = BufferingHandler(capacity=10**6)
    level = bulk.logger.level
    bulk.logger.setLevel(logging.INFO)
    bulk.logger.addHandler(handler)
    try:
        yield
    finally:
        bulk.logger.removeHandler(handler)
        bulk.logger.setLevel(level)
    messages = [record.getMessage() for record in handler.buffer]
    faults = [message for message in messages if not _FASTOKENS_REFUSAL.match(message)]
    assert not faults, f"The tokenizer took over: {faults}"


def from_hub(name, weights=False):
    only_in_full_suite("it loads a published model")
    try:
        return snapshot_download(name, allow_patterns=["*.json", "*.txt", "*.jinja", *["model.safetensors"] * weights])
    except Exception as error:
        pytest.skip(f"{name} could not be fetched: {type(error).__name__}")


def tiny_mistral(vocab_size, **options):
    import torch
    from transformers import MistralConfig, MistralForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = MistralConfig(vocab_size=vocab_size, num_hidden_layers=2, initializer_range=0.2, **sizes, **options)
    return MistralForCausalLM(config)
