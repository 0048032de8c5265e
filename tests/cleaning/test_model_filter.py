"""The judge of the scores is transformers' own pipeline."""

import json
import shutil

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import (
    AutoModel,
    AutoModelForSequenceClassification,
    BertConfig,
    GPT2Config,
    TokenizersBackend,
    pipeline,
)

import hf_dataprep as hd
from hf_dataprep.cleaning.model_filter import _Classifier
from tests.support.files import folder_bytes, write_rows
from tests.support.processes import command

WORDS = "[PAD] [UNK] [CLS] [SEP] good bad film day very a the not".split()
TEXTS = ["a good film", "the day", "not a very bad film not a good day", "bad", "very very good day"]
WINDOW = 12


def save_classifier(folder, labels=("no", "yes"), seed=0, kind=AutoModelForSequenceClassification, **settings):
    backend = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    backend.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    TokenizersBackend(tokenizer_object=backend, pad_token="[PAD]", model_max_length=WINDOW).save_pretrained(folder)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "max_position_embeddings": WINDOW}
    config = settings.pop("config", BertConfig)(
        vocab_size=len(WORDS), id2label=dict(enumerate(labels)), initializer_range=0.7, **sizes, **settings
    )
    torch.manual_seed(seed)
    kind.from_config(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_classifier(tmp_path_factory.mktemp("models") / "private-name")


def scores_of(folder, texts, label=None, **options):
    one = hd.ModelFilter(folder, label, most=1 if label else 1e9, column="score", **options)
    return hd.clean([{"text": text} for text in texts], filters=[one], threshold=1).dataset["score"][:]


def reference(folder, texts, label, **options):
    answers = pipeline("text-classification", str(folder), top_k=None, device="cpu")(texts, **options)
    return [next(one["score"] for one in answer if one["label"] == label) for answer in answers]


@pytest.mark.parametrize(
    "settings", [{}, {"problem_type": "multi_label_classification"}, {"config": GPT2Config}], ids=["one", "many", "gpt"]
)
def test_probabilities_are_the_pipelines(tmp_path, settings):
    save_classifier(tmp_path, **settings)
    expected = reference(tmp_path, TEXTS, "yes")
    assert max(expected) - min(expected) > 0.01
    assert scores_of(tmp_path, TEXTS, "yes") == pytest.approx(expected, abs=1e-5)


def test_a_model_with_one_output_needs_no_label(tmp_path):
    save_classifier(tmp_path, ["quality"])
    expected = reference(tmp_path, TEXTS, "quality", function_to_apply="none")
    assert scores_of(tmp_path, TEXTS) == pytest.approx(expected, abs=1e-5)


def test_a_long_text_gets_the_mean_of_its_windows(folder):
    halves = ["a good film a very good day the good film", "not a film the bad day very bad not bad"]
    first, second = reference(folder, halves, "yes")
    assert scores_of(folder, [" ".join(halves)], "yes") == pytest.approx([(first + second) / 2], abs=1e-5)
    assert scores_of(folder, [" ".join(halves)], "yes", windows=1) == pytest.approx([first], abs=1e-5)
    book = "good " * 5000 + "bad " * 5000
    ends = reference(folder, ["good " * 10, "bad " * 10], "yes")
    assert hd.ModelFilter(folder, "yes", least=0, windows=2).score([book]) == pytest.approx([sum(ends) / 2], abs=0.02)


def test_commands_and_recipes_take_it_as_text_and_save_no_path(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "a.jsonl", [{"text": text} for text in TEXTS])
    limit = sum(sorted(reference(folder, TEXTS, "yes"))[1:3]) / 2
    setting = f"model={folder},label=yes,least={limit}"
    command(["clean", "a.jsonl", "--filter", setting, "--out", "a"])
    step = {"command": "clean", "data": "a.jsonl", "filter": setting.replace("least", "most"), "out": "b"}
    (tmp_path / "recipe.yaml").write_text(json.dumps({"steps": {"b": step}}))
    command("run recipe.yaml")
    for name, left_out in {"a": {"low yes score": 2}, "b": {"high yes score": 3}}.items():
        files = folder_bytes(tmp_path / name)
        assert json.loads(files["report.json"])["rows_left_out"] == left_out
        assert b"probability of yes by a local model" in files["README.md"]
        assert not any(b"private-name" in content for content in files.values())


def test_work_is_reused_until_the_models_content_changes(folder, tmp_path, monkeypatch):
    runs = []
    score = _Classifier.score
    monkeypatch.setattr(_Classifier, "score", lambda *arguments: runs.append(1) or score(*arguments))
    data = write_rows(tmp_path / "a.jsonl", [{"text": text} for text in TEXTS])

    def scores(one):
        return hd.clean(data, filters=[one], engine=hd.Engine(work_dir=tmp_path / "work")).dataset["score"][:]

    first = scores(hd.ModelFilter(folder, "yes", least=0, column="score"))
    moved = hd.ModelFilter(shutil.copytree(folder, tmp_path / "moved"), "yes", least=0, column="score")
    assert scores(moved) == first and len(runs) == 1
    save_classifier(tmp_path / "moved", seed=1)
    assert scores(moved) != first and len(runs) == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("label=maybe,least=0.5", "has no label 'maybe'. Its labels are: no, yes"),
        ("least=0.5", "needs a label"),
        ("label=yes", "needs one limit"),
        ("label=yes,least=50", "from 0 to 1"),
        ("label=yes,least=half", "is a number"),
        ("label=yes,lest=0.5", "the setting 'lest'"),
    ],
)
def test_bad_settings_are_refused(folder, settings, message):
    with pytest.raises(hd.DataprepError, match=message):
        hd.clean([{"text": "a day"}], filters=[f"model={folder},{settings}"])


def test_a_model_that_is_no_classifier_is_refused(tmp_path):
    for place, message in [(tmp_path, "does not open"), (save_classifier(tmp_path / "base", kind=AutoModel), "random")]:
        with pytest.raises(hd.DataprepError, match=message):
            scores_of(place, TEXTS, "yes")
