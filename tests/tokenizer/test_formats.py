import pytest
import tiktoken
from tiktoken.load import load_tiktoken_bpe
from tokenizers import Tokenizer
from transformers import AutoTokenizer

import hf_dataprep as hd
from hf_dataprep.tokenizer.patterns import PATTERNS
from tests.support.files import read_rows, shared
from tests.support.tokenizers import SAMPLE, from_hub, mana

TEXTS = [*SAMPLE, "a<|end|>b<|endoftext|>"]
MINBPE_PATTERN = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+"
)


def tiktoken_ids(file, pattern, special, texts):
    encoding = tiktoken.Encoding(
        "test", pat_str=pattern, mergeable_ranks=load_tiktoken_bpe(str(file)), special_tokens=special
    )
    return encoding.encode_batch(texts, allowed_special="all")


@pytest.fixture(autouse=True)
def no_tiktoken_cache(monkeypatch):
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")


@pytest.mark.parametrize("pattern", ["persian", "qwen", MINBPE_PATTERN])
def test_exports_give_the_same_ids_elsewhere_and_import_again(tmp_path, pattern):
    tokenizer = mana(600, pattern=pattern)
    expected, special = tokenizer(TEXTS)["input_ids"], tokenizer.get_added_vocab()
    json_file, ranks, model = (tokenizer.export(tmp_path / name) for name in ("a.json", "a.tiktoken", "a.model"))
    assert [one.ids for one in Tokenizer.from_file(str(json_file)).encode_batch(TEXTS)] == expected
    assert tiktoken_ids(ranks, PATTERNS.get(pattern, pattern), special, TEXTS) == expected
    assert hd.ManaTokenizer.from_file(ranks, pattern=pattern, special_tokens=special).spec == tokenizer.spec
    assert hd.ManaTokenizer.from_file(json_file).spec == hd.ManaTokenizer.from_file(model).spec == tokenizer.spec


def test_model_files_of_any_version_and_with_gaps_in_their_ids(tmp_path):
    (file := tmp_path / "a.model").write_bytes(
        b"\xef\xbb\xbfBatchBPE v1\r\n\r\n1\r\n<|end|> 300\r\n97 32\r\n256 98\r\n"
    )
    tokenizer = hd.ManaTokenizer.from_file(file)
    tokenizer.add_tokens(["new"])
    assert tokenizer.encode("a b<|end|>new") == [257, 300, 301]
    assert len(tokenizer) == 302
    file.write_text("minbpe v1\n\n0\n97 98\n999 1\n")
    with pytest.raises(hd.DataprepError, match="line 5"):
        hd.ManaTokenizer.from_file(file)


def test_exports_that_would_differ_are_refused(tmp_path):
    with_word = mana()
    with_word.add_tokens(["word"])
    for tokenizer, reason in [
        (mana(stop_list_size=3), "stop words"),
        (mana(pattern=r"\p{L}+"), "unmatched"),
        (with_word, "added token"),
    ]:
        for name in ("a.tiktoken", "a.model"):
            with pytest.raises(hd.DataprepError, match=reason):
                tokenizer.export(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_qwens_rank_file_imports_with_tiktokens_ids(tmp_path):
    file, special = shared("golden/extend/qwen.tiktoken"), {"<|endoftext|>": 151643}
    texts = TEXTS + [row["text"] for row in read_rows(shared("data/multilingual/corpus.jsonl.zst"))[:300]]
    tokenizer = hd.ManaTokenizer.from_file(file, special_tokens=special)
    expected = tiktoken_ids(file, PATTERNS["qwen"], special, texts)
    assert tokenizer(texts)["input_ids"] == tokenizer(texts, return_length=True)["input_ids"] == expected
    assert tokenizer.export(tmp_path / "a.tiktoken").read_bytes() == file.read_bytes()


def test_gpt2_imports_and_exports(tmp_path):
    folder = from_hub("openai-community/gpt2")
    tokenizer, expected = (
        hd.ManaTokenizer.from_file(f"{folder}/tokenizer.json"),
        AutoTokenizer.from_pretrained(folder)(TEXTS),
    )
    ranks = tokenizer.export(tmp_path / "a.tiktoken")
    assert tokenizer(TEXTS)["input_ids"] == expected["input_ids"]
    assert tiktoken_ids(ranks, tokenizer.pattern, {"<|endoftext|>": 50256}, TEXTS) == expected["input_ids"]
