import sys

import pytest
from datasets import Dataset, load_dataset
from datasets.fingerprint import Hasher
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer, ByT5Tokenizer

import hf_dataprep as hd
from hf_dataprep.io.arrow import text_array
from hf_dataprep.remote.spec import build_spec
from hf_dataprep.tokenizer import fast_encoder
from hf_dataprep.tokenizer.bulk import as_lists
from hf_dataprep.tokenizer.fast_encoder import ChunkEncoder
from hf_dataprep.tokenizer.merging import merge_chunks
from hf_dataprep.tokenizer.patterns import PATTERNS
from tests.reference import bpe as reference
from tests.support.files import read_rows, shared, write_rows
from tests.support.processes import assert_clean_error, cli
from tests.support.releases import IS_LOWEST_TRANSFORMERS
from tests.support.tokenizers import AWKWARD, ROWS, SAMPLE, from_hub, mana, mistral, no_takeover

TEXTS = [*SAMPLE, "a<|end|>b </s> [INST] [SEP]<|endoftext|>", "x\U00011db0y\U00010d50 1", "a" * 200_000, "ه" * 200_000]
# Later releases drop the rule for digits in SmolLM2's file, which our kernel does not have.
SMOL_ENGINE = "fastokens" if IS_LOWEST_TRANSFORMERS else "kernel"
TOKENIZERS = {
    "mana": (mana, "kernel"),
    "stop words": (lambda: mana(stop_list_size=9), "kernel"),
    "custom pattern": (lambda: mana(pattern=r"\p{L}+|[0-9]"), "fastokens"),
    "gpt2": (lambda: AutoTokenizer.from_pretrained(from_hub("openai-community/gpt2")), "kernel"),
    "smol": (lambda: AutoTokenizer.from_pretrained(from_hub("HuggingFaceTB/SmolLM2-135M-Instruct")), SMOL_ENGINE),
    "bert": (lambda: AutoTokenizer.from_pretrained(from_hub("google-bert/bert-base-uncased")), "tokenizers"),
    "mistral v3": (lambda: mistral("v3"), "tokenizers"),
    "tekken": (lambda: mistral("tekken"), "kernel"),
    "no backend": (ByT5Tokenizer, "transformers"),
}


def own_ids(tokenizer, texts, **options):
    """A converted tekken file lacks the BOS that Mistral's own library adds."""
    lacks_bos = "tekken_header" in tokenizer.init_kwargs and options.get("add_special_tokens", True)
    return [[tokenizer.bos_token_id] * lacks_bos + ids for ids in tokenizer(texts, **options)["input_ids"]]


def assert_engine_gives_the_ids(encoder, engine, tokenizer, texts, **options):
    # With `return_length`, a ManaTokenizer does not use the engine that is under test.
    expected = own_ids(tokenizer, texts, return_length=True, **options)
    with no_takeover():
        assert encoder.encode(texts).to_pylist() == expected
        assert encoder.engine == engine


@pytest.mark.parametrize("name", TOKENIZERS)
@pytest.mark.parametrize(
    "options", [{"split_special_tokens": False}, {"add_special_tokens": False, "split_special_tokens": True}]
)
def test_ids_are_the_tokenizers_own(name, options):
    load, engine = TOKENIZERS[name]
    tokenizer = load()
    encoder = hd.TextEncoder(tokenizer, **options)

    def check(texts):
        assert_engine_gives_the_ids(encoder, engine, tokenizer, texts, **options)

    check(TEXTS)
    given(st.lists(AWKWARD | st.text(), min_size=1))(check)()


@given(
    st.dictionaries(st.text("aabé", min_size=1, max_size=12), st.integers(1, 5), min_size=1),
    st.lists(st.text("aabé", max_size=10) | st.text("aabé", min_size=49, max_size=90), min_size=1, max_size=5),
)
def test_the_kernel_alone_agrees_with_its_plain_twin(counts, words):
    tokens, merges = reference.train(counts, 280)
    ids = {token: token_id for token_id, token in enumerate(tokens)}
    encode = ChunkEncoder(build_spec(ids, merges, PATTERNS["gpt4"], {}))
    expected = [[ids[token] for token in reference.encode(word, merges)] for word in words]
    assert as_lists(encode(text_array(words))).to_pylist() == expected


def test_real_text_in_many_scripts():
    rows = read_rows(shared("data/multilingual/corpus.jsonl.zst"))[:600]
    texts = [row["text"] for row in rows]
    for tokenizer in (hd.train_tokenizer(rows[:300], 5000).tokenizer, mistral("tekken"), mistral("v3")):
        assert hd.TextEncoder(tokenizer).encode(texts).to_pylist() == own_ids(tokenizer, texts, return_length=True)


def test_without_fastokens_the_tokenizer_itself_encodes(monkeypatch):
    monkeypatch.setitem(sys.modules, "fastokens", None)
    tokenizer = TOKENIZERS["custom pattern"][0]()
    result = hd.tokenize(ROWS, tokenizer)
    assert result.report["encoder"] == "tokenizers"
    assert list(result.dataset["input_ids"]) == own_ids(tokenizer, SAMPLE, return_length=True)


def test_a_million_spaces():
    tokenizer = mana()
    assert tokenizer.decode(tokenizer.encode(" " * 1_000_000 + "x")) == " " * 1_000_000 + "x"


def return_garbage(*arguments):
    ids, starts = merge_chunks(*arguments)
    return ids ^ 1, starts


def fail(*arguments):
    raise ValueError("broken")


@pytest.mark.usefixtures("breaks_an_engine")
@pytest.mark.parametrize(
    ("broken_kernel", "passed_the_probes"), [(return_garbage, False), (return_garbage, True), (fail, True)]
)
def test_a_broken_kernel_fails_these_tests_though_users_get_the_right_ids(
    monkeypatch, broken_kernel, passed_the_probes
):
    tokenizer = mana()
    encoder = hd.TextEncoder(tokenizer)
    if passed_the_probes:
        encoder._bulk._build()
    monkeypatch.setattr(fast_encoder, "merge_chunks", broken_kernel)

    with pytest.raises(AssertionError, match="took over|kernel"):
        assert_engine_gives_the_ids(encoder, "kernel", tokenizer, SAMPLE)
    assert encoder.encode(SAMPLE).to_pylist() == tokenizer(SAMPLE, return_length=True)["input_ids"]


@pytest.mark.usefixtures("breaks_an_engine")
def test_an_engine_that_differs_is_dropped(monkeypatch, caplog):
    tokenizer = mana()
    encoder = hd.TextEncoder(tokenizer)
    expected = tokenizer(SAMPLE)["input_ids"]
    encoder._bulk._build()
    assert encoder.engine == "kernel"
    monkeypatch.setattr(fast_encoder, "merge_chunks", return_garbage)
    for one in (encoder, hd.TextEncoder(tokenizer)):
        assert one.encode(SAMPLE).to_pylist() == expected
        assert one.engine == "tokenizers"
    assert "differs" in caplog.text


@pytest.mark.parametrize("name", ["mana", "custom pattern"])
def test_in_map_with_processes_after_use_in_the_parent(name):
    tokenizer, dataset = TOKENIZERS[name][0](), Dataset.from_list(ROWS)
    encoder = hd.TextEncoder(tokenizer, append_eos=True)
    fingerprint, expected = (
        Hasher.hash(encoder),
        [[*ids, tokenizer.eos_token_id] for ids in tokenizer(SAMPLE)["input_ids"]],
    )
    for mapped in (
        dataset.map(encoder, batched=True),
        dataset.map(encoder, batched=True, num_proc=2),
        dataset.map(
            lambda batch: {"input_ids": [ids[:1] + ids[1:] for ids in encoder(batch)["input_ids"]]}, batched=True
        ),
        dataset.to_iterable_dataset().map(encoder, batched=True),
    ):
        assert [row["input_ids"] for row in mapped] == expected
    assert Hasher.hash(encoder) == fingerprint


def test_the_command_keeps_columns_and_accounts_for_rows(tmp_path):
    trained = hd.train_tokenizer(ROWS, 400)
    trained.save(tmp_path / "mana")
    rows = [{"id": f"{i:03}", "text": text} for i, text in enumerate(SAMPLE)]
    write_rows(tmp_path / "a.jsonl", [*rows[:5], "bad", *rows[5:]])
    words = ["tokenize", "a.jsonl", "--tokenizer", "mana", "--out", "out"]
    assert_clean_error(cli(*words, cwd=tmp_path), "a.jsonl, line 6")
    assert "1 left out: not a JSON object" in cli(*words, "--on-error", "skip", cwd=tmp_path).stdout
    expected = [row | {"input_ids": trained.tokenizer.encode(row["text"])} for row in rows]
    assert load_dataset(str(tmp_path / "out"), split="train").to_list() == expected
    for kept, names in [([], ["input_ids"]), (["id"], ["id", "input_ids"])]:
        assert hd.tokenize(rows, tmp_path / "mana" / "tokenizer.json", keep_columns=kept).dataset.column_names == names
    for tokenizer, message in [(tmp_path / "a.jsonl", "did not open"), (tmp_path / "absent", "not the folder")]:
        with pytest.raises(hd.DataprepError, match=message):
            hd.tokenize(rows, tokenizer)


@pytest.mark.parametrize("name", ["mana", "no backend"])
def test_kept_columns_of_small_files_through_checkpoints(tmp_path, name):
    tokenizer = TOKENIZERS[name][0]()
    write_rows(tmp_path / "a.jsonl", [{"id": "1", "text": "the court", "other": 1}])
    write_rows(tmp_path / "b.jsonl", [{"ID": "2", "text": "shall"}, {"ID": "3", "text": ""}])
    files = [tmp_path / "a.jsonl", tmp_path / "b.jsonl"]
    engine = hd.Engine(work_dir=tmp_path / "work")
    ids = tokenizer(["the court", "shall", ""])["input_ids"]
    rows = hd.tokenize(files, tokenizer, keep_columns=["id"], engine=engine).dataset
    assert rows.to_dict() == {"id": ["1", "2", "3"], "input_ids": ids}

    # Other options must not meet those checkpoints.
    rows = hd.tokenize(files, tokenizer, keep_columns=["id"], append_eos=True, add_special_tokens=False, engine=engine)
    bare = tokenizer(["the court", "shall", ""], add_special_tokens=False)["input_ids"]
    assert list(rows.dataset["input_ids"]) == [[*row, tokenizer.eos_token_id] for row in bare]
    with pytest.raises(hd.DataprepError, match="absent"):
        hd.tokenize(files, tokenizer, keep_columns=["absent"])
