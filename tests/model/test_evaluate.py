import copy
import json
import math
import random

import numpy as np
import pytest
import sentencepiece
import torch
import transformers

import hf_dataprep as hd
from hf_dataprep.model.windows import Window, cut, difference
from hf_dataprep.publish.reports import read_report
from tests.support import bases
from tests.support.files import FIXTURES, write_rows
from tests.support.processes import command
from tests.support.tokenizers import MISTRAL, tiny_mistral

ROWS = bases.rows(14, seed=3)


@pytest.fixture(scope="module")
def pair():
    torch.manual_seed(0)
    return tiny_mistral(301), bases.gpt2()


@pytest.fixture(scope="module")
def extended(pair):
    return hd.extend_vocab(pair[1], corpus=bases.rows(), new_tokens=60, resize_model=copy.deepcopy(pair[0]))


@torch.no_grad()
def plain_loop(model, tokenizer, texts):
    """Bits and tokens, one text at a time, by transformers' own loss."""
    bits = tokens = 0
    for text in texts:
        ids = tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
        batch = torch.tensor([[tokenizer.bos_token_id, *ids]])
        bits += model.eval()(batch, labels=batch).loss.item() * len(ids) / math.log(2)
        tokens += len(ids)
    return bits, tokens


def test_it_equals_a_plain_loop_for_two_tokenizers(pair, extended):
    rows = [*ROWS, {"text": "a <|endoftext|> b"}, {"text": "a"}]
    windows = [window.decode() for row in rows for window in cut(row["text"].encode(), 90)]
    report = hd.evaluate({"old": pair, "new": extended}, {"mixed": rows}, window_bytes=90).report
    size = sum(len(row["text"].encode()) for row in rows)
    for name, (model, tokenizer) in {"old": pair, "new": (extended.model, extended.tokenizer)}.items():
        bits, tokens = plain_loop(model, tokenizer, windows)
        assert report["bits_per_byte"][name]["mixed"] == pytest.approx(bits / size, rel=1e-5)
        assert report["tokens_per_word"][name]["mixed"] == tokens / len(" ".join(windows).split())
        assert report["altered_windows"][name]["mixed"] == 0
    gap = report["bits_per_byte"]["new"]["mixed"] - report["bits_per_byte"]["old"]["mixed"]
    assert report["differences"]["new"]["old"]["mixed"]["bits_per_byte"] == pytest.approx(gap)


def test_windows_lose_nothing_and_split_no_character():
    generator = random.Random(0)
    for _ in range(200):
        text = "".join(generator.choices("aش机😀 \n", [9, 9, 9, 9, 1, 1], k=generator.randrange(80)))
        windows = list(cut(text.encode(), 16))
        assert "".join(window.decode() for window in windows) == text
        assert all(0 < len(window) <= 16 for window in windows)


def test_the_budget_is_a_sample_that_ignores_the_order_of_rows(pair):
    def run(rows, seed):
        return hd.evaluate(pair, rows, max_bytes=600, window_bytes=60, seed=seed).report

    first = run(ROWS, 0)
    assert 540 < first["texts"]["text"]["bytes"] <= 600 < first["texts"]["text"]["of_bytes"]
    assert first["bits_per_byte"] == run(ROWS[::-1], 0)["bits_per_byte"] != run(ROWS, 1)["bits_per_byte"]


def test_the_interval_holds_the_truth_95_times_in_100_though_documents_differ():
    generator = np.random.default_rng(0)
    windows = [Window(number, number // 5, b"x" * 100) for number in range(75)]
    hits = 0
    for _ in range(1000):
        other = generator.uniform(100, 300, 75)
        gaps = 10 + np.repeat(generator.normal(0, 5, 15), 5) + generator.normal(0, 2, 75)
        found = difference(other + gaps, other, windows)
        hits += abs(found["bits_per_byte"] - 0.1) <= found["margin"]
    assert 930 <= hits <= 970
    assert difference(other[:5] + 1, other[:5], windows[:5])["margin"] is None


@pytest.mark.parametrize(("dtype", "precision"), [(torch.float16, "float32"), (torch.float32, "bfloat16")])
def test_a_model_is_left_as_it_was(pair, dtype, precision):
    model = copy.deepcopy(pair[0]).to(dtype).train()
    before = copy.deepcopy(model.state_dict())
    hd.evaluate((model, pair[1]), ROWS[:2], window_bytes=60, precision=precision)
    assert model.training
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_text_that_a_tokenizer_drops_is_measured_for_no_model(pair):
    models = {"whole": pair, "smol": (pair[0], bases.smol())}
    clean = [{"text": "ab"}, {"text": "cd"}]
    damaged = [{"text": "a\4b"}]
    result = hd.evaluate(models, clean + damaged)
    assert result.report["bits_per_byte"] == hd.evaluate(models, clean).report["bits_per_byte"]
    assert result.report["altered_windows"] == {"whole": {"text": 0}, "smol": {"text": 1}}
    assert "smol cannot spell them: 1" in str(result)
    with pytest.raises(hd.DataprepError, match="smol drops or alters text in 1 of the 1 window of"):
        hd.evaluate(models, damaged)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_dtype_that_weights_are_stored_in_makes_no_difference(pair, tmp_path, monkeypatch, precision):
    monkeypatch.setattr("hf_dataprep.model.running.cpu_has_bfloat16", lambda: True)
    model = copy.deepcopy(pair[0]).bfloat16()
    model.save_pretrained(tmp_path / "narrow")
    model.float().save_pretrained(tmp_path / "wide")
    models = {name: (tmp_path / name, pair[1]) for name in ("narrow", "wide")}
    bits = hd.evaluate(models, ROWS[:2], precision=precision).report["bits_per_byte"]
    assert bits["narrow"] == bits["wide"]


def test_a_window_follows_the_end_of_a_text_and_not_the_start_of_a_turn(pair):
    chat = copy.deepcopy(pair[1])
    chat.add_special_tokens({"bos_token": "<|im_start|>", "eos_token": "<|im_end|>"})
    model = tiny_mistral(len(chat))
    bits = hd.evaluate({"base": (model, pair[1]), "chat": (model, chat)}, ROWS[:2]).report["bits_per_byte"]
    assert bits["chat"] == bits["base"]


def test_a_bare_sentencepiece_file_adds_no_space_to_a_window():
    text = "The lantern stood on the table and the cat slept beside it. " * 3 + "Then\nit\nwoke\n" * 4
    oracle = sentencepiece.SentencePieceProcessor(model_file=str(MISTRAL["v1"]))
    model = tiny_mistral(oracle.vocab_size())
    read = []
    model.register_forward_pre_hook(lambda _, __, given: read.extend(given["input_ids"].tolist()), with_kwargs=True)
    report = hd.evaluate({"bare": (model, MISTRAL["v1"])}, [{"text": text}], window_bytes=40).report
    assert {window[:1] for window in cut(text.encode(), 40)} == {b"T", b" ", b"\n"}
    assert report["tokens"]["bare"]["text"] == len(oracle.encode(text))
    assert {ids[0] for ids in read[2:]} == {oracle.bos_id()}  # the first two show that the model is causal
    assert oracle.piece_to_id("▁") not in {ids[1] for ids in read}


def test_refusals(pair, extended):
    model, tokenizer = pair
    sizes = {"vocab_size": 301, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    masked = transformers.BertForMaskedLM(transformers.BertConfig(intermediate_size=16, **sizes))
    short = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_positions=8, **sizes))
    for models, texts, options, message in [
        (model, ROWS, {}, "a pair"),
        ([], ROWS, {}, "`models` is empty"),
        (hd.extend_vocab(tokenizer, words=["zq"]), ROWS, {}, "holds no model"),
        ((model, extended), ROWS, {}, "301 embedding rows"),
        ((masked, tokenizer), ROWS, {}, "sees later tokens"),
        ((model.model, tokenizer), ROWS, {}, "with its head"),
        ((short, tokenizer), ROWS, {}, "Lower `window_bytes`"),
        (pair, [{"text": " "}], {}, "holds no text"),
        (pair, ROWS, {"device": "abacus"}, "cannot use the device"),
        (pair, ROWS, {"max_bytes": 100}, "at least `window_bytes`"),
    ]:
        with pytest.raises(hd.DataprepError, match=message):
            hd.evaluate(models, texts, **options)


def test_the_command_with_and_without_a_folder_and_in_a_recipe(pair, extended, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for part in pair:
        part.save_pretrained("old")
    extended.save("new")
    write_rows(tmp_path / "a.jsonl", ROWS)
    write_rows(tmp_path / "b.jsonl", ROWS[:2])
    command("evaluate old new --text a.jsonl --text b.jsonl")
    printed = capsys.readouterr().out
    assert "% better" in printed and "too little text to tell" in printed

    step = {"command": "evaluate", "models": ["old", "new"], "text": ["a.jsonl", "b.jsonl"], "out": "scores"}
    (tmp_path / "recipe.yaml").write_text(json.dumps({"version": 1, "steps": {"measure": step}}))
    command("run recipe.yaml")
    figure = read_report(tmp_path / "scores")["bits_per_byte"]["model 2"]["text 1"]
    assert f"{figure:.4f}" in printed
    assert f"{figure:.4f}" in (tmp_path / "scores" / "README.md").read_text()
    with pytest.raises(hd.DataprepError, match="input"):
        hd.evaluate({"named": "new"}, "b.jsonl").save("new", overwrite=True)


def test_a_text_can_be_a_result(pair):
    report = hd.evaluate(pair, [hd.dedup([*ROWS, *ROWS]), ROWS]).report
    [figures] = report["bits_per_byte"].values()
    assert figures["result of dedup"] == figures["text"]


def test_a_stored_evaluation_opens():
    report = read_report(FIXTURES / "evaluation-v1")
    assert report["differences"]["new"]["old"]["mixed"]["margin"] > 0
