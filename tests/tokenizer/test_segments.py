"""The cached encoder alone, against `tokenizers`, with every pattern that it takes."""

import ctypes
import json
import mmap
import sys
from collections import Counter
from functools import cache
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer

import hf_dataprep as hd
from hf_dataprep.io.arrow import text_array, text_buffers
from hf_dataprep.remote.spec import spell
from hf_dataprep.tokenizer import segment_cache
from hf_dataprep.tokenizer.bulk import BulkEncoder, as_lists
from hf_dataprep.tokenizer.chunk_table import ChunkTable
from hf_dataprep.tokenizer.counting import _count_texts
from hf_dataprep.tokenizer.fast_encoder import CachedEncoder
from hf_dataprep.tokenizer.patterns import KERNEL_RULES, PATTERNS
from hf_dataprep.tokenizer.segments import Cutter
from tests.support.tokenizers import CASED, CASED_ITEMS, EVERY_PATTERN, SAMPLE, mana

TEXTS = st.lists(CASED, max_size=12)


@cache
def vocabulary():
    """With merges across every kind of border, so that a wrong cut changes the ids."""
    pairs = [{"text": first + second} for first in CASED_ITEMS for second in CASED_ITEMS]
    return hd.train_tokenizer([*pairs, *({"text": text} for text in SAMPLE)], 3000, pattern=r"[\s\S]{1,40}").spec


def spec_with(pattern, **changes):
    spec = json.loads(json.dumps(vocabulary())) | {"added_tokens": []} | changes
    spec["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = pattern
    return spec


def assert_same_ids(encode, tokenizer, texts):
    ids, offsets, declined = encode(text_array(texts))
    assert not declined.any()
    assert as_lists((ids, offsets)).to_pylist() == [tokenizer.encode(text).ids for text in texts]


def segments(texts, is_gpt2):
    data, offsets = text_buffers(text_array(texts))
    bounds, firsts = Cutter().cut(data, offsets, is_gpt2)
    found = [data[start:end].tobytes().decode() for start, end in pairwise(bounds)]
    return [found[start:end] for start, end in pairwise(firsts)]


def test_the_example():
    assert segments(['He said: "no".\n\nThen go'], False) == [["He", " said", ":", ' "no', '".\n\n', "Then", " go"]]


@EVERY_PATTERN
@settings(max_examples=150)
@given(TEXTS)
def test_segments_split_alone_as_in_their_text(pattern, texts):
    expected = [regex.findall(pattern, text) for text in texts]
    by_segment = segments(texts, KERNEL_RULES[pattern].is_gpt2)
    assert [[chunk for one in some for chunk in regex.findall(pattern, one)] for some in by_segment] == expected


@EVERY_PATTERN
@settings(max_examples=20)
@given(TEXTS)
def test_counting_by_segments_keeps_the_chunks_order(pattern, texts):
    """Ties between merges go by it."""
    texts = [*texts, *SAMPLE[:3], *texts]
    table = ChunkTable()
    table.add(*_count_texts(text_array(texts), pattern))
    assert table.items() == list(Counter(chunk for text in texts for chunk in regex.findall(pattern, text)).items())


@EVERY_PATTERN
def test_ids_are_those_of_tokenizers(pattern):
    spec = spec_with(pattern, normalizer={"type": "NFC"} if KERNEL_RULES[pattern].max_digits == 1 else None)
    encode, tokenizer = CachedEncoder(spec), Tokenizer.from_str(json.dumps(spec))
    assert_same_ids(encode, tokenizer, SAMPLE)
    settings(max_examples=40)(given(TEXTS)(lambda texts: assert_same_ids(encode, tokenizer, texts)))()


def test_keys_that_differ_late_a_cache_that_grows_and_one_that_is_full(monkeypatch):
    spec = spec_with(PATTERNS["gpt4"])
    encode, tokenizer = CachedEncoder(spec), Tokenizer.from_str(json.dumps(spec))
    generator = np.random.default_rng(0)
    near = [f" {'a' * place}s{'a' * (length - place)}" for length in (*range(34), 510, 700) for place in range(length)]
    numerous = [" ".join(map(str, generator.integers(10**6, size=3000))) for _ in range(3)]
    monkeypatch.setattr(segment_cache, "MOST_SEGMENTS", 8000)
    sizes = []
    for texts in (near, ["".join(near[:600]), "a\0", "a"], *([text] for text in numerous), near):
        assert_same_ids(encode, tokenizer, texts)
        sizes.append(sum(cache._size for cache in encode._idle_caches))
    assert max(sizes) in range(4096, 8001) and 0 in sizes


@pytest.mark.skipif(sys.platform != "linux", reason="It protects memory through the C library")
def test_nothing_is_read_outside_the_texts():
    """They lie against pages that cannot be read, so a failure ends the process."""
    spec = spec_with(PATTERNS["gpt4"])
    encode, tokenizer = CachedEncoder(spec), Tokenizer.from_str(json.dumps(spec))
    page = mmap.PAGESIZE
    memory = mmap.mmap(-1, 3 * page)
    content = pa.py_buffer(memory)
    for start in (0, 2 * page):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(content.address + start), page, 0) == 0
    for text in (words[:size] for words in ("a bc. " * 20, "long" * 30) for size in range(80)):
        for start in (page, 2 * page - len(text)):
            memory[start : start + len(text)] = text.encode()
            buffers = [None, pa.py_buffer(np.array([start, start + len(text)])), content]
            ids, _, _ = encode(pa.Array.from_buffers(pa.large_string(), 1, buffers))
            assert ids.tolist() == tokenizer.encode(text).ids


def test_texts_end_at_any_place_in_a_window_of_marks():
    for size in range(2**14 - 3, 2**14 + 3):
        texts = ["a" * (size - 2) + "\n ", "b c", ""]
        assert segments(texts, True) == [[texts[0]], ["b", " c"], []]


def test_a_byte_without_a_token_and_a_recent_letter_are_left_to_the_tokenizer():
    spec = json.loads(json.dumps(mana(300).spec))
    del spec["model"]["vocab"][spell(b"\x04")]
    texts = ["plain", "a\x04b", "x\U00011db0y", "plain too"]
    assert CachedEncoder(spec)(text_array(texts))[2].tolist() == [False, True, True, False]
    serialized = json.dumps(spec)
    assert BulkEncoder(serialized).encode_lists(texts) == [
        one.ids for one in Tokenizer.from_str(serialized).encode_batch(texts)
    ]
