import pytest
import tiktoken
from hypothesis import given, settings
from hypothesis import strategies as st

import hf_dataprep as hd
from hf_dataprep.remote.spec import unspell
from hf_dataprep.tokenizer.loading import load_tokenizer
from hf_dataprep.tokenizer.patterns import PATTERNS, PROBES
from hf_dataprep.vocab import segmenting
from tests.reference import extend as reference
from tests.support import bases
from tests.support.bases import count_tokens, encode
from tests.support.files import corpus_rows, folder_bytes, read_rows, shared, write_rows
from tests.support.tokenizers import AWKWARD, EVERY_PATTERN, from_hub, mistral


@pytest.mark.parametrize("make", [bases.gpt2, bases.qwen2, bases.llama3, bases.smol])
@settings(max_examples=25)
@given(st.lists(AWKWARD.map(lambda text: text.replace("\U00011db0", "\4") + "."), min_size=1), st.integers(1, 30))
def test_continued_training_agrees_with_the_plain_twin(make, texts, new_tokens):
    base = make()
    backend, chunks = base.backend_tokenizer, []
    for text in texts:
        normal = backend.normalizer.normalize_str(text) if backend.normalizer else text
        for chunk, _ in backend.pre_tokenizer.pre_tokenize_str(normal):
            chunks.append(tuple(unspell(piece.value) for piece in backend.model.tokenize(chunk)))
    result = hd.extend_vocab(base, corpus=[{"text": text} for text in texts], new_tokens=new_tokens)
    assert list(result.new_tokens) == reference.from_corpus(chunks, new_tokens)
    assert result.report["savings"]["tokens_before"] == count_tokens(base, texts)


def test_ranks_and_merges_learn_the_same_by_either_route(monkeypatch):
    def learn(base):
        result = hd.extend_vocab(base, corpus=bases.rows(), new_tokens=80)
        return result.new_tokens, result.report["savings"]

    expected = learn(bases.plain())
    assert learn(bases.encoding()) == expected
    monkeypatch.setattr(segmenting, "_FEW_BYTES", 0)
    assert learn(bases.encoding()) == expected


@pytest.mark.parametrize("make", [bases.qwen2, lambda: mistral("v1")])
def test_each_point_of_the_curve_is_what_a_smaller_extension_gives(make):
    def savings(new_tokens):
        options = {"corpus": bases.rows(), "held_out": bases.rows(70)[60:], "new_tokens": new_tokens}
        return hd.extend_vocab(make(), **options).report["savings"]

    curve = savings(120)["curve"]
    for point in (curve[20], curve[35]):
        assert point["tokens"] == savings(point["new_tokens"])["tokens_after"]


@EVERY_PATTERN
def test_the_saving_is_what_the_tokenizers_give_under_every_known_pattern(pattern):
    base, texts = bases.plain(pattern=pattern), [*bases.texts(5), *PROBES]
    result = hd.extend_vocab(base, corpus=[{"text": text} for text in texts], new_tokens=80)
    savings = result.report["savings"]
    assert savings["tokens_before"] == count_tokens(base, texts)
    assert savings["tokens_after"] == count_tokens(result.tokenizer, texts) < savings["tokens_before"]


def test_unused_tokens_and_control_text():
    base, texts, control = bases.qwen2(), bases.texts(5, seed=1), ["the court", "the court شیراز<|im_end|>"]
    held_out, others = ([{"text": text} for text in some] for some in (texts, control))
    result = hd.extend_vocab(base, corpus=bases.rows(), new_tokens=250, held_out=held_out, control=others)
    used = {token_id for text in texts for token_id in encode(result.tokenizer, text)}
    unused = {row["id"] for row in result.report["savings"]["unused_tokens"]}
    assert unused == set(result.new_tokens.values()) - used != set()
    figures = result.report["control"]
    assert figures["examples"] == [" شیراز"]
    assert figures["share_changed"] == len(encode(base, " شیراز")) / count_tokens(base, control)
    assert figures["tokens_after"] == count_tokens(result.tokenizer, control)


def test_pairs_run_out_and_special_tokens_are_not_learned(caplog):
    result = hd.extend_vocab(bases.qwen2(), corpus=[{"text": "zq<|im_end|>zq<tool_call>"}], new_tokens=50)
    assert list(result.new_tokens) == [b"zq"] and "ran out after 1 of 50" in caplog.text
    assert "1 new token from id" in str(result)


def test_digits_stay_apart_where_the_base_keeps_them_so():
    def learn(base, **options):
        return hd.extend_vocab(base, corpus=[{"text": "in 2025 ۱۴۰۴ zqj"}], new_tokens=30, **options).new_tokens

    assert set(learn(bases.gpt2(), split_digits=True)) >= {"۱".encode(), b" zqj"}
    assert b" 2025" in learn(bases.gpt2()) and b" 2025" not in learn(bases.gpt2(), split_digits=True)
    assert not any(b"2" in token for token in learn(mistral("v1")))
    assert "▁2025".encode() in learn(mistral("v1"), split_digits=False)


def test_max_token_length():
    result = hd.extend_vocab(bases.gpt2(), corpus=bases.rows(), new_tokens=200, max_token_length=5)
    assert max(map(len, result.new_tokens)) == 5


def test_workers_change_nothing_and_bad_rows_are_counted(tmp_path, small_blocks):
    data = write_rows(tmp_path / "data.jsonl", bases.rows() + corpus_rows(10))
    data.write_bytes(data.read_bytes() + b"{broken\n")
    with pytest.raises(hd.DataprepError, match="line 71"):
        hd.extend_vocab(bases.smol(), corpus=data, new_tokens=50)
    for workers in (1, 3):
        result = hd.extend_vocab(bases.smol(), corpus=data, new_tokens=50, workers=workers, on_error="skip")
        result.save(tmp_path / str(workers))
    assert (result.report["rows_in"], result.report["rows_out"]) == (71, 70)
    assert folder_bytes(tmp_path / "1") == folder_bytes(tmp_path / "3")
    assert not any(str(tmp_path).encode() in content for content in folder_bytes(tmp_path / "1").values())


@pytest.mark.parametrize("make", [bases.qwen2, bases.smol])
def test_checkpoints_change_nothing(make, tmp_path):
    data = write_rows(tmp_path / "data.jsonl", bases.rows())
    expected = hd.extend_vocab(make(), corpus=data, new_tokens=30).report
    for _ in ("written", "read back"):
        engine = hd.Engine(work_dir=tmp_path / "work")
        assert hd.extend_vocab(make(), corpus=data, new_tokens=30, engine=engine).report == expected


def test_bases_that_differ_only_in_their_pattern_share_no_counts(tmp_path):
    data = write_rows(tmp_path / "data.jsonl", [{"text": "2025"}])
    engine = hd.Engine(work_dir=tmp_path / "work")

    def learn(pattern):
        base = tiktoken.Encoding("bytes", pat_str=PATTERNS[pattern], mergeable_ranks=bases.BYTES, special_tokens={})
        return list(hd.extend_vocab(base, corpus=data, new_tokens=5, engine=engine).new_tokens)

    assert learn("gpt2")[-1] == b"2025"
    assert learn("qwen") == []  # it cuts each digit off


def test_persian_on_gpt2():
    train, test, news = (
        shared(f"data/{name}.jsonl.zst") for name in ("persian/train", "persian/test", "mixed/targets/news")
    )
    base = load_tokenizer(from_hub("openai-community/gpt2"))
    result = hd.extend_vocab(base, corpus=train, new_tokens=4000, held_out=test, control=news)
    persian, english = ([row["text"] for row in read_rows(path)] for path in (test, news))
    assert result.report["savings"]["tokens_before"] == 942_283
    assert count_tokens(result.tokenizer, persian) == result.report["savings"]["tokens_after"] <= 289_500
    assert result.tokenizer(english, verbose=False)["input_ids"] == base(english, verbose=False)["input_ids"]
    assert result.report["control"]["tokens_changed"] == 0
