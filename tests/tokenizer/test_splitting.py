from itertools import pairwise

import pyarrow as pa
import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

import hf_dataprep as hd
from hf_dataprep.io.arrow import text_buffers
from hf_dataprep.tokenizer import patterns
from hf_dataprep.tokenizer.splitting import split_texts
from tests.support.tokenizers import AWKWARD, CASED, EVERY_PATTERN


def split(texts, pattern):
    found = split_texts(
        *text_buffers(pa.array(texts, pa.large_string())),
        pattern if pattern in patterns.KERNEL_RULES else patterns.resolve(pattern),
    )
    data = found.data.tobytes()
    chunks = [data[start:end].decode() for start, end in pairwise(found.bounds.tolist())]
    return [chunks[start:end] for start, end in pairwise(found.firsts)]


@EVERY_PATTERN
@given(st.lists(AWKWARD | CASED | st.text(), max_size=30))
def test_kernel_agrees_with_regex(pattern, texts):
    assert split(texts, pattern) == [regex.findall(pattern, text) for text in texts]


@EVERY_PATTERN
def test_kernel_agrees_with_regex_on_every_code_point(pattern):
    for start in range(0, 0x110000, 0x8000):
        if start >= 0x20000 and pattern not in patterns.NAMES:
            continue  # the higher planes have no letters with case
        points = [chr(point) for point in range(start, start + 0x8000) if not 0xD800 <= point < 0xE000]
        text = "".join(f"a'{point}a{point}1{point}" for point in points)
        assert split([text], pattern) == [regex.findall(pattern, text)]


def test_persian_words_stay_whole():
    assert split([" می‌خواهم کِتاب‌ها"], "persian") == [[" می‌خواهم", " کِتاب‌ها"]]


def test_a_custom_pattern_keeps_unmatched_text():
    assert split(["é 12 و3", "", "x"], r"([0-9])+") == [["é ", "12", " و", "3"], [], ["x"]]


def test_custom_patterns_are_respelled_or_refused(monkeypatch):
    assert patterns.resolve(r"\p{N}{1,3}+|(?:a[+\]])++|\++|\s+$") == r"(?>\p{N}{1,3})|(?>(?:a[+\]])+)|\++|\s+(?=\n?\z)"
    for pattern, message in [("gtp4", "must be persian"), ("(", "nor a regex"), (r"\h+", "differently")]:
        with pytest.raises(hd.DataprepError, match=message):
            patterns.resolve(pattern)
    monkeypatch.setattr(patterns, "SECONDS_PER_MEGABYTE", 0.2)
    with pytest.raises(hd.DataprepError, match="nested repeats"):
        patterns.split("a" * 200, r"(?:a|aa)+(?=b)|.")
