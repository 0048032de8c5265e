import copy
import json
from collections import Counter

import pytest
import torch
import transformers

import hf_dataprep as hd
from hf_dataprep.core.workers import NoProgress
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.vocab import calibration as rounds
from hf_dataprep.vocab.calibration import prepare_texts
from hf_dataprep.vocab.row_fitting import Followers, collect_states, logit_cap
from tests.support import bases
from tests.support.files import write_rows
from tests.support.processes import command
from tests.support.tokenizers import tiny_mistral

ROWS = bases.rows(220)
SEEN, UNSEEN = ROWS[:200], ROWS[200:]
QUICK = {"init": "calibrated", "calibration_tokens": 2000}
SIZES = {"vocab_size": 301, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.5}


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    for name in ("_FIRST_STEPS", "_STEPS", "_LAST_STEPS"):
        monkeypatch.setattr(rounds, name, 10)


@pytest.fixture(scope="module")
def extended():
    return hd.extend_vocab(bases.gpt2(), corpus=SEEN, new_tokens=60, start_id=304)


@pytest.mark.parametrize(("tied", "dtype"), [(True, torch.float32), (False, torch.float32), (True, torch.bfloat16)])
def test_it_beats_the_mean_on_unseen_text_and_writes_only_new_rows(extended, tied, dtype):
    old = tiny_mistral(301, tie_word_embeddings=tied).to(dtype)
    mean = extended.resize(copy.deepcopy(old), pad_to_multiple_of=64, init="mean")
    model = extended.resize(copy.deepcopy(old), pad_to_multiple_of=64, **QUICK)

    report = hd.evaluate({"mean": (mean, extended), "calibrated": (model, extended)}, UNSEEN).report
    difference = report["differences"]["calibrated"]["mean"]["text"]
    assert difference["bits_per_byte"] < -difference["margin"]
    assert extended.calibration["held_out"]["calibrated"] < extended.calibration["held_out"]["mean"]

    assert (model.lm_head.weight is model.get_input_embeddings().weight) == tied
    assert model.training and all(weight.grad is None for weight in model.parameters())
    weights, mean_weights = model.state_dict(), mean.state_dict()
    for name in ("model.embed_tokens.weight", "lm_head.weight"):
        weights[name][304:364] = mean_weights[name][304:364]
    torch.testing.assert_close(weights, mean_weights, rtol=0, atol=0)


@pytest.mark.parametrize("damage", [1000.0, float("nan")])
def test_a_fit_that_is_worse_leaves_the_means(extended, monkeypatch, caplog, damage):
    def bad_fit(model, sub_token_ids, new_ids, texts, margin, bar):
        rows = rounds._read_rows(model, new_ids)
        return rounds._Rows(rows.inputs, rows.outputs * damage)

    monkeypatch.setattr(rounds, "_fit", bad_fit)
    model = extended.resize(tiny_mistral(301), **QUICK)
    assert extended.calibration["strength"] == 0 and "the means stay" in caplog.text
    torch.testing.assert_close(
        model.state_dict(), extended.resize(tiny_mistral(301), init="mean").state_dict(), rtol=0, atol=0
    )


@pytest.mark.parametrize(
    ("family", "settings"),
    [("Granite", {"logits_scaling": 4.0}), ("Gemma2", {"final_logit_softcapping": 2.0, "head_dim": 8}), ("Llama", {})],
)
@torch.no_grad()
def test_held_states_give_the_models_own_probabilities(family, settings):
    config = getattr(transformers, f"{family}Config")(**SIZES, **HEADS, **settings)
    model = getattr(transformers, f"{family}ForCausalLM")(config).eval()
    states = collect_states(model, [[5, 295, 7, 299, 3]], range(290, 301), NoProgress())
    logits = states.hidden @ model.lm_head.weight[290:].T
    if cap := logit_cap(model):
        logits = cap * torch.tanh(logits / cap)
    found = torch.cat([logits, states.old_mass[:, None]], 1).softmax(1)[:, :-1]
    torch.testing.assert_close(found, model(torch.tensor([[5, 295, 7, 299]])).logits[0].softmax(1)[:, 290:])


def test_followers_equal_plain_counting():
    ids = torch.randint(9, (300,), generator=torch.Generator().manual_seed(0)).tolist()
    outcomes = [token - 5 if token >= 5 else 5 for token in ids[1:]]
    frequencies = [(outcomes.count(outcome) + 0.1) / (299 + 0.6) for outcome in range(6)]
    table = Followers([ids], range(5, 10), 10).after(torch.tensor([7, 2, 9, 7]))
    for row, token in zip(table.tolist(), [7, 2, 9, 7], strict=True):
        seen = Counter(outcome for before, outcome in zip(ids, outcomes, strict=False) if before == token)
        expected = frequencies
        if seen:
            counts = [max(seen[one] - 0.75, 0) + 0.75 * len(seen) * frequencies[one] for one in range(6)]
            expected = [count / seen.total() for count in counts]
        assert row == pytest.approx(expected, rel=1e-5)


def test_held_out_text_is_not_fitted_on_even_if_rows_repeat(extended):
    texts = prepare_texts(tiny_mistral(301), extended.tokenizer, Corpus(SEEN * 3), Corpus(UNSEEN), 2000)
    assert texts.held_out.windows and texts.counted
    assert not [ids for ids in texts.held_out.windows if ids in texts.read + texts.counted]
    assert not [ids for ids in texts.held_out_control.windows if ids in texts.control]


def test_refusals_leave_the_model_alone(extended):
    model = tiny_mistral(301)
    masked = transformers.BertForMaskedLM(transformers.BertConfig(**SIZES, **HEADS))
    from_words = hd.extend_vocab(bases.gpt2(), words=["zq"])
    from_stream = hd.extend_vocab(bases.gpt2(), corpus=iter(SEEN), new_tokens=5)
    for result, given, options, message in [
        (extended, model, {"init": "calibrate"}, "calibrated"),
        (extended, model, {"init": "mean", "calibration_text": SEEN}, "does not go with"),
        (extended, model, {"calibration_text": SEEN[:3]}, "at least 20"),
        (extended, masked, QUICK, "causal model"),
        (from_words, model, QUICK, "Give `calibration_text`"),
        (from_stream, model, {}, "used up"),
    ]:
        with pytest.raises(hd.DataprepError, match=message):
            result.resize(given, **options)
        assert len(given.get_input_embeddings().weight) == 301
    with pytest.raises(hd.DataprepError, match="needs `resize_model`"):
        hd.extend_vocab(bases.gpt2(), corpus=SEEN, new_tokens=5, init="calibrated")


def test_a_corpus_is_calibrated_on_by_default_even_from_a_stream():
    result = hd.extend_vocab(bases.gpt2(), corpus=iter(SEEN), new_tokens=30, resize_model=tiny_mistral(301))
    assert result.report["model"]["calibration"]["strength"] > 0


def test_the_means_stay_where_nothing_can_be_fitted_and_the_summary_says_why():
    masked = transformers.BertForMaskedLM(transformers.BertConfig(**SIZES, **HEADS))
    for rows, model, reason in [(SEEN, masked, "needs a causal model"), (SEEN[:3], tiny_mistral(301), "at least 20")]:
        result = hd.extend_vocab(bases.gpt2(), corpus=rows, new_tokens=5, resize_model=model)
        assert result.calibration is None and reason in str(result) and result.report["model"]["rows"] == 306


def test_the_command_calibrates_or_recommends_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    bases.gpt2().save_pretrained("base")
    tiny_mistral(301).save_pretrained("base")
    write_rows(tmp_path / "a.jsonl", SEEN)
    (tmp_path / "words.txt").write_text(" شیراز\n دانشگاه\n", encoding="utf-8")
    start = "extend-vocab base --words words.txt --resize-model"
    command(f"{start} --out mean")
    assert "Give --calibration-text" in capsys.readouterr().out
    command(f"{start} --calibration-text a.jsonl --calibration-tokens 6000 --out fitted")
    assert "Calibration took held-out text from" in capsys.readouterr().out
    assert "rows are calibrated" in (tmp_path / "fitted" / "README.md").read_text(encoding="utf-8")
    report = json.loads((tmp_path / "fitted" / "report.json").read_bytes())
    assert [entry["rows"] for entry in report["inputs"] if entry.get("role") == "calibration text"] == [200]
    assert report["control"]["tokens_before"] > 100_000
