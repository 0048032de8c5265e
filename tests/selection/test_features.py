import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from llvmlite.binding import get_host_cpu_features

from hf_dataprep.errors import DataprepError
from hf_dataprep.remote.dsir import SLACK, Features, split_text
from hf_dataprep.remote.dsir_settings import Settings
from hf_dataprep.selection import ngram_kernels, utf8, word_kernels
from hf_dataprep.selection.features import hash_words, words_of
from hf_dataprep.selection.ngram_kernels import KernelFeatures
from tests.reference.dsir import bucket_counts
from tests.support.files import ROOT, golden
from tests.support.processes import run

AWKWARD = st.text("aZ9_ \n.,İΣσςΟ'ẞȺK\0\x1c\xa0\u200c\u0301يكى机ーก😀", max_size=40)
SPLITTERS = ["default", "wordpunct"]


def counts_of(documents, **settings):
    settings = Settings(**settings)
    dense = hash_words(words_of(documents, settings.splitter), settings).dense_counts()
    return [{int(bucket): int(row[bucket]) for bucket in np.flatnonzero(row)} for row in dense]


def test_the_kernels_run_and_not_their_twins(monkeypatch):
    """Otherwise the other tests would pass without a kernel."""
    assert isinstance(hash_words(words_of(["a"], "default"), Settings()), KernelFeatures)
    monkeypatch.delattr("hf_dataprep.selection.features.split_documents")
    for splitter in SPLITTERS:
        assert words_of(["The CAT, ΟΔΟΣ"], splitter).ngram(0, 4) == "the cat , οδος"


def test_python_lowers_only_the_texts_that_the_kernel_cannot():
    texts = ["ÉCOLE Ω Ж Ａ 𐐀", "ΟΔΟΣ", "", "ASCII", "İ", "Ⱥ"]
    data = np.frombuffer("".join(texts).encode(), np.uint8)
    offsets = np.cumsum([0, *(len(text.encode()) for text in texts)])
    lowered, kinds = np.empty((2, len(data) + SLACK), np.uint8)
    tables = word_kernels._character_table("default"), word_kernels._pair_table("default")
    needs_python = word_kernels._classify(data, offsets, *tables, lowered, kinds)
    assert needs_python.tolist() == [False, True, False, False, True, True]
    assert lowered[: offsets[1]].tobytes().decode() == texts[0].lower()


def test_texts_in_other_scripts_are_encoded_as_python_does(monkeypatch):
    with pytest.raises(DataprepError, match="lone surrogate"):
        utf8.encode_texts(["ه" * 300 + "\ud800"])
    monkeypatch.delattr(utf8, "as_utf8")  # so that only the kernel can answer
    every_character = "".join(chr(point) for point in range(0x110000) if not 0xD800 <= point < 0xE000)
    texts = ["", "سلام دنیا" * 30, every_character, "", "a", "😀" * 1024]
    data, offsets = utf8.encode_texts(texts)
    assert data.tobytes() == "".join(texts).encode()
    assert np.diff(offsets).tolist() == [len(text.encode()) for text in texts]


def test_golden_buckets():
    for case in golden("dsir.json")["buckets"]:
        expected = {int(bucket): count for bucket, count in case["counts"].items()}
        assert counts_of([case["tokens"]], n=case["n"], num_buckets=case["num_buckets"]) == [expected]


@given(st.lists(AWKWARD | st.text(), max_size=6), st.sampled_from(SPLITTERS), st.integers(1, 4), st.integers(1, 70000))
@example(["İstanbul ΟΔΟΣ", "w" * 300 + " x", "a\0b \0", "", "👩‍👩‍👧 😀"], "wordpunct", 2, 10000)
def test_kernel_agrees_with_the_reference(texts, splitter, n, num_buckets):
    expected = [bucket_counts(split_text(text, splitter), n, num_buckets) for text in texts]
    assert counts_of(texts, splitter=splitter, n=n, num_buckets=num_buckets) == expected


@pytest.mark.parametrize("splitter", SPLITTERS)
def test_every_code_point_is_split_as_the_pattern_says(splitter):
    points = [chr(point) for point in range(0x110000) if not 0xD800 <= point < 0xE000]
    # With Σ in it, a text is lowered by Python first and then again by the table: that must change nothing.
    for head, kept, step in (("", points, 50), ("Σ", points[:0x20000], 5000), ("ه" * 200, points[::7], 999)):
        pieces = [f"a{point}." for point in kept]
        texts = [head + "".join(pieces[start : start + step]) for start in range(0, len(pieces), step)]
        words, expected = words_of(texts, splitter), [" ".join(split_text(text, splitter)) for text in texts]
        assert words.joined[: words.starts[-1] - 1].tobytes() == " ".join(expected).encode()


@pytest.mark.parametrize("num_buckets", [1, 997, 2**18, 2**24 - 3])
def test_hashing_agrees_with_its_twin_at_every_length(num_buckets, monkeypatch):
    monkeypatch.setattr(ngram_kernels, "_WINDOW", 2600)
    generator = np.random.default_rng(0)
    lengths = [*range(200), *generator.integers(0, 5, 5000), 70_000]
    words = words_of([["".join(generator.choice(list("ab\0"), length)) for length in lengths]], "default")
    fast, plain = (kind.of(words, Settings(n=3, num_buckets=num_buckets)) for kind in (KernelFeatures, Features))
    assert fast.buckets.tolist() == plain.buckets.tolist()


@pytest.mark.parametrize("instructions", [["avx2"], ["sha", "sse4.1"]], ids=["vectors", "sha"])
def test_hashing_for_other_processors(instructions, tmp_path):
    if not all(map(get_host_cpu_features().get, instructions)):
        pytest.skip("this processor lacks those instructions")
    code = """
from tests.selection.test_features import ngram_kernels, pytest, test_hashing_agrees_with_its_twin_at_every_length
test_hashing_agrees_with_its_twin_at_every_length(2**24 - 3, pytest.MonkeyPatch())
ngram_kernels._hash_runs.recompile()  # a second process may have compiled it, and cached code cannot be read
print(ngram_kernels._hash_runs.inspect_asm())
"""
    processor = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ",".join(f"+{name}" for name in instructions)}
    result = run(["-c", code], ROOT, processor | {"NUMBA_CACHE_DIR": str(tmp_path)})
    assert result.returncode == 0, result.stderr
    assert ("sha256rnds2" in result.stdout) == ("sha" in instructions)


def test_default_splitter():
    assert split_text("It's 机器ok, ไทย!?", "default") == ["it", "'", "s", "机", "器", "ok", ",", "ไ", "ท", "ย", "!?"]
    assert split_text("كتابي", "default") == ["کتابی"] != split_text("كتابي", "wordpunct")


def test_word_tokenize_uses_nltk_or_says_what_to_download(tmp_path, monkeypatch):
    import nltk
    from nltk.tokenize import _get_punkt_tokenizer
    from nltk.tokenize.punkt import PunktParameters, save_punkt_params

    monkeypatch.setattr(nltk.data, "path", [str(tmp_path)])
    _get_punkt_tokenizer.cache_clear()
    with pytest.raises(ValueError, match="punkt_tab"):
        counts_of(["text"], splitter="word_tokenize")
    (folder := tmp_path / "tokenizers" / "punkt_tab" / "english").mkdir(parents=True)
    save_punkt_params(PunktParameters(), str(folder))  # an untrained sentence model: the real one is a download
    expected = bucket_counts(["do", "n't", "go", ".", "stay", "."], 2, 997)
    assert counts_of(["Don't go. Stay."], splitter="word_tokenize", num_buckets=997) == [expected]
