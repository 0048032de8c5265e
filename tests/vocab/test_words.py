import json

import pytest
import tiktoken
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import models
from transformers import AutoTokenizer

import hf_dataprep as hd
from hf_dataprep.remote.spec import spell
from hf_dataprep.tokenizer.formats import read_ranks
from hf_dataprep.tokenizer.patterns import PATTERNS
from tests.reference import extend as reference
from tests.support import bases
from tests.support.bases import BYTES, encode
from tests.support.files import shared


def encoding(ranks, special=None):
    return tiktoken.Encoding("small", pat_str=PATTERNS["qwen"], mergeable_ranks=ranks, special_tokens=special or {})


def with_tokens(tokens):
    return BYTES | {token.encode(): rank for rank, token in enumerate(tokens, 256)}


@pytest.mark.parametrize(("words", "name"), [("qwen_extra_vocab.txt", "qwen_extra"), ("zh_2000.tsv", "zh_2000")])
def test_golden_files(words, name, tmp_path):
    folder = shared("golden/extend")
    written = hd.extend_vocab(folder / "qwen.tiktoken", words=folder / words).save_ranks(tmp_path / "new.tiktoken")
    assert written.read_bytes() == (folder / f"{name}.tiktoken").read_bytes()


def test_ids_that_qwens_special_tokens_use_are_refused():
    with pytest.raises(hd.DataprepError, match=r"collide.*151851"):
        hd.extend_vocab(shared("golden/extend/qwen.tiktoken"), words=["一只猫"], start_id=151700)


@settings(max_examples=200)
@given(
    st.lists(st.text("abم", min_size=2, max_size=4), max_size=8, unique=True),
    st.dictionaries(st.text("abم猫", min_size=1, max_size=8), st.integers(0, 4), min_size=1, max_size=8),
)
def test_ranks_agree_with_the_plain_twin_and_tiktoken(tokens, words):
    ranks = with_tokens(tokens)
    result = hd.extend_vocab(encoding(ranks), words=words)
    assert result.new_tokens == reference.from_words(ranks, words, len(ranks))
    assert all(len(result.encoding.encode(word)) == 1 for word in words)


@settings(max_examples=120)
@given(
    st.lists(st.text("ab", min_size=2, max_size=4), max_size=14, unique=True),
    st.dictionaries(st.text("ab", min_size=2, max_size=9), st.integers(1, 4), min_size=1, max_size=6),
    st.randoms(),
)
def test_any_list_of_merges_ends_with_every_word_and_new_token_in_reach(tokens, words, generator):
    ids = with_tokens(tokens)
    merges = [(one[:at], one[at:]) for one in ids for at in range(1, len(one)) if one[:at] in ids and one[at:] in ids]
    result = hd.extend_vocab(bases.plain(ids, generator.sample(merges, len(merges) * 3 // 4)), words=words)
    model = result._spec["model"]
    merger = models.BPE(model["vocab"], list(map(tuple, model["merges"])))
    assert all(len(merger.tokenize(text)) == 1 for text in [*words, *map(spell, result.new_tokens)])
    assert not ids.keys() & result.new_tokens.keys()


@pytest.mark.parametrize("make", [encoding, lambda ids: bases.plain(ids, [])])
@pytest.mark.parametrize("words", [["baabb"], {"baabb": 1, "baac": 5, "baad": 5}])
def test_an_unreachable_token_keeps_its_one_id(make, words, tmp_path):
    result = hd.extend_vocab(make(with_tokens(["baa"])), words=words)
    tokenizer = AutoTokenizer.from_pretrained(result.save(tmp_path / "out"))
    vocabulary = tokenizer.get_vocab()
    assert vocabulary["baa"] == 256 and b"baa" not in result.new_tokens
    assert sorted(vocabulary.values()) == list(range(len(vocabulary)))
    assert len(encode(tokenizer, "baabb")) == 1
    assert result.report["new_merges"] - result.report["new_tokens"] == 1


@pytest.mark.parametrize("delimiter", "\t, ")
@pytest.mark.parametrize(("line", "bad"), [(1, "many"), (3, "-2"), (2, "1.5"), (3, "9" * 30)])
def test_a_bad_frequency_names_its_line(delimiter, line, bad, tmp_path):
    lines = [f"{word}{delimiter}{bad if i == line else 2}\n" for i, word in enumerate(["kiwi", "lime", "plum"], 1)]
    (path := tmp_path / "words.tsv").write_text("".join(lines))
    words = hd.Source(path, delimiter=" ") if delimiter == " " else path  # or it could be part of a word
    with pytest.raises(hd.DataprepError, match=rf"words.tsv, line {line}: bad frequency"):
        hd.extend_vocab(encoding(BYTES), words=words)
    report = hd.extend_vocab(encoding(BYTES), words=words, on_error="skip").report
    assert (report["rows_out"], report["rows_left_out"]) == (2, {"bad frequency": 1})


def test_the_report_says_why_each_word_was_left_out():
    words = ["café", "cafe\u0301", "a", "two words", "x<|im_end|>", "", "q" * 2000, "\4\4", "12"]
    report = hd.extend_vocab(bases.smol(), words=words).report
    assert [(row["place"], row["reason"]) for row in report["skipped_rows"]] == [
        ("entry 2", "repeat"),
        ("entry 3", "already a token"),
        ("entry 4", "split by the pre-tokenizer"),
        ("entry 5", "holds a special or added token"),
        ("entry 6", "empty"),
        ("entry 7", "over 1024 bytes"),
        ("entry 8", "holds a byte that the base lacks"),
        ("entry 9", "split by the pre-tokenizer"),
    ]
    assert (report["rows_in"], report["rows_out"], report["savings"]["tokens_after"]) == (9, 1, 2)


def test_the_bases_own_pattern_decides():
    words = ["کتاب‌خانه", "123"]
    for pattern, split in [("persian", []), ("gpt4", words[:1]), ("qwen", words)]:
        report = hd.extend_vocab(bases.plain(pattern=PATTERNS[pattern]), words=words).report
        assert [row["word"] for row in report["skipped_rows"]] == split


def test_leading_space_forms():
    result = hd.extend_vocab(bases.gpt2(), words=["Shiraz", " Tabriz"], leading_space=True)
    assert [len(encode(result.tokenizer, word)) for word in ("Shiraz", " Shiraz", " Tabriz")] == [1, 1, 1]
    assert result.report["rows_in"] == result.report["rows_out"] == 3


def test_start_ids(tmp_path):
    def extend_file(**options):
        return hd.extend_vocab(bases.rank_file(tmp_path), words=["zq"], pattern="qwen", **options)

    with pytest.raises(hd.DataprepError, match=r"does not list its special tokens.*`start_id`"):
        extend_file()
    assert extend_file(start_id=300).new_tokens == {b"zq": 300}
    assert extend_file(special_tokens={"<s>": 310}).new_tokens == {b"zq": 311}
    assert encode(hd.extend_vocab(bases.qwen2(), words=["zq"], start_id=400).tokenizer, "zq<|im_end|>") == [400, 301]
    for base in (bases.encoding(), encoding(BYTES, {"<s>": 299}), bases.qwen2()):
        with pytest.raises(hd.DataprepError, match="collide"):
            hd.extend_vocab(base, words=["zq"], start_id=299)


def test_a_rank_folder_opens_in_tiktoken_and_transformers_and_extends_again(tmp_path):
    first = hd.extend_vocab(encoding(bases.ranks(), {"<|endoftext|>": 305}), words=["Shiraz"])
    second = hd.extend_vocab(first.save(tmp_path / "first"), corpus=bases.rows(), new_tokens=60)
    ranks = read_ranks(second.save(tmp_path / "second") / "extended.tiktoken")
    assert ranks == bases.ranks() | first.new_tokens | second.new_tokens
    assert len((tmp_path / "second" / "new.tiktoken").read_bytes().splitlines()) == 60
    config = json.loads((tmp_path / "second" / "tiktoken_config.json").read_text())
    theirs, auto = encoding(ranks, config["special_tokens"]), AutoTokenizer.from_pretrained(tmp_path / "second")
    for text in [*bases.texts(10, seed=1), "Shiraz<|endoftext|>"]:
        assert theirs.encode(text, allowed_special="all") == encode(auto, text) == encode(second.tokenizer, text)


@pytest.mark.parametrize("make", [bases.qwen2, lambda: encoding(bases.ranks(), {"<|endoftext|>": 305})])
def test_a_result_extends_as_its_saved_folder_does(make, tmp_path):
    first = hd.extend_vocab(make(), words=["Shiraz"])
    chained = hd.extend_vocab(first, words=["Shirazi", "Shiraz"])
    through_folder = hd.extend_vocab(first.save(tmp_path / "first"), words=["Shirazi", "Shiraz"])
    assert chained.new_tokens == through_folder.new_tokens == {b"Shirazi": first.report["vocab_size"]}
    assert chained.report["base"]["kind"] == through_folder.report["base"]["kind"] == first.report["base"]["kind"]
    assert chained.tokenizer.get_vocab() == through_folder.tokenizer.get_vocab()


@pytest.mark.parametrize("make", [bases.qwen2, lambda: encoding(BYTES)])
def test_after_a_gap_the_length_is_the_models_size_and_added_tokens_do_not_collide(make, tmp_path):
    folder = hd.extend_vocab(make(), words=["zq"], start_id=400).save(tmp_path / "out")
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    assert len(tokenizer) == 401 and 399 not in encode(tokenizer, "<unused 399>")
    tokenizer.add_special_tokens({"pad_token": "<new>"})
    assert encode(tokenizer, "zq<new>") == [400, 401]
    assert encode(hd.extend_vocab(folder, words=["zqq"]).tokenizer, "zqq") == [401]
