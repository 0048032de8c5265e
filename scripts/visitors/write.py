"""Save one of each kind of artifact, and beside each the values that it must give to a visitor.

Usage: python -m scripts.visitors.write FOLDER [tokenizers] [models] [dsir] [datasets]

It needs the development install, and downloads the tokenizers of GPT-2 and SmolLM2.
"""

import copy
import io
import json
import sys
import tempfile
from pathlib import Path

import datasets
import mistral_common
import pyarrow as pa
from PIL import Image

import hf_dataprep as hd
from hf_dataprep.tokenizer.loading import load_tokenizer
from scripts import sample
from scripts.visitors import readings, tiny_models
from tests.support.tekken import cut_down_file

_MISTRAL_FILES = Path(mistral_common.__file__).parent / "data"
_DOCSTRINGS = list(sample.docstrings())[::8]
_ROWS = [{"text": text} for text in [*(row["text"] for row in _DOCSTRINGS), *readings.TEXTS[:-1] * 20]]
_TARGET = [row for row in _DOCSTRINGS if row["module"] in sample.TARGET_MODULES]


def expect(folder, values):
    folder.with_suffix(".json").write_text(json.dumps(readings.as_json(values)), encoding="utf-8")


def tokenizer_values(tokenizer):
    tokenizer = copy.deepcopy(tokenizer)
    return {name: ask(tokenizer) for name, ask in readings.tokenizer_readings(tokenizer).items()}


def save_tokenizer(result, folder):
    result.save(folder, overwrite=True)
    expect(folder, tokenizer_values(result.tokenizer))


def write_tokenizers(folder, scratch):
    mana = hd.train_tokenizer(_ROWS, 600)
    save_tokenizer(mana, folder / "mana")

    changed = copy.deepcopy(mana.tokenizer)
    changed.add_tokens(["<tool>"])
    changed.add_special_tokens({"pad_token": "<|pad|>"})
    changed.padding_side = "left"
    changed.save_pretrained(folder / "mana-changed")
    expect(folder / "mana-changed", tokenizer_values(changed))

    ranks = mana.tokenizer.export(scratch / "base.tiktoken")
    bases = {
        "mana": (mana, {}),
        "gpt2": ("openai-community/gpt2", {}),
        "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", {}),
        "sentencepiece": (_MISTRAL_FILES / "mistral_instruct_tokenizer_240323.model.v3", {}),
        "tekken": (cut_down_file("v7-tekken"), {}),
        "ranks": (ranks, {"pattern": mana.tokenizer.pattern, "special_tokens": {"<|endoftext|>": 596}}),
    }
    for name, (base, options) in bases.items():
        options = options | {"control": _TARGET}
        save_tokenizer(hd.extend_vocab(base, corpus=_ROWS, new_tokens=60, **options), folder / f"extended-{name}")
        size = 500 if name in ("mana", "ranks") else 2000
        save_tokenizer(hd.prune_vocab(base, _ROWS, size, **options), folder / f"pruned-{name}")


def save_model(result, folder):
    result.save(folder, overwrite=True)
    logits = readings.logits(result.model, len(result.tokenizer))
    expect(folder, {"logits": logits, "ids": result.tokenizer(readings.TEXTS)["input_ids"]})


def write_models(folder, scratch):
    base = hd.train_tokenizer(_ROWS, 300).tokenizer
    for name in [*tiny_models.FLAT, *tiny_models.NESTED]:
        model = tiny_models.tiny_model(name, len(base))
        result = hd.extend_vocab(base, words=[" socket", " court"], control=_TARGET, resize_model=model)
        save_model(result, folder / f"extended-{name}")

    model = tiny_models.tiny_model("smollm2", len(base))
    save_model(hd.prune_vocab(base, _ROWS, 280, control=_TARGET, resize_model=model), folder / "pruned-smollm2")

    start = folder / "extended-llama3"
    save_model(hd.train_model(hd.pack(_ROWS, start, 64), start, steps=2, device="cpu"), folder / "trained-from-folder")
    tekken = load_tokenizer(cut_down_file("v7-tekken"))
    start = (tiny_models.tiny_model("mistral", len(tekken)), tekken)
    save_model(
        hd.train_model(hd.pack(_ROWS, tekken, 64), start, steps=2, device="cpu"), folder / "trained-from-objects"
    )


def write_dsir(folder, scratch):
    fitted = hd.fit_dsir(_TARGET, _ROWS)
    fitted.save(folder / "fitted", overwrite=True)
    expect(folder / "fitted", readings.dsir_scores(copy.deepcopy(fitted.model)))

    reference = hd.DSIRModel(hd.DSIRConfig.reference()).fit(_TARGET, _ROWS)
    reference.save_pretrained(folder / "reference")
    expect(folder / "reference", readings.dsir_scores(reference))


def _typed_dataset():
    text, number = datasets.Value("string"), datasets.Value("int32")
    features = {
        "text": text,
        "label": datasets.ClassLabel(names=["no", "yes"]),
        "tags": datasets.List(datasets.ClassLabel(names=["a", "b"])),
        "point": datasets.List(number, length=2),
        "grid": datasets.List(datasets.List(number)),
        "turns": datasets.List({"role": text, "spans": datasets.List(number)}),
        "large": datasets.LargeList({"role": text}),
        "about": {"words": datasets.List(text)},
    }
    values = {"label": 1, "tags": [0, 1], "point": [3, 4], "grid": [[1], []], "about": {"words": ["w"]}}
    values |= {"turns": [{"role": "user", "spans": [1, 2]}], "large": [{"role": "user"}]}
    return datasets.Dataset.from_list([row | values for row in _ROWS[:20]], features=datasets.Features(features))


def _picture_chats():
    Image.new("RGB", (40, 30), "teal").save(file := io.BytesIO(), "PNG")
    question = [{"type": "image", "image": file.getvalue()}, {"type": "text", "text": "Which colour?"}]
    return [{"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": "Teal."}]}] * 3


def _with_column(kind, value):
    return pa.table({"text": [row["text"] for row in _ROWS[:5]], "extra": pa.array([value] * 5, kind)})


def write_datasets(folder, scratch):
    mana = hd.train_tokenizer(_ROWS, 600)
    results = {
        "selected": hd.select(_DOCSTRINGS, _TARGET, 20),
        "deduplicated": hd.dedup(_ROWS),
        "cleaned": hd.clean(_ROWS),
        "tokenized": hd.tokenize(_ROWS[:20], mana),
        "documents": hd.pack(_ROWS, mana, 256, validation_share=0.1),
        "chats": hd.pack(sample.chats(_DOCSTRINGS[:20]), mana, 1024),
        "pictures": hd.pack(_picture_chats(), cut_down_file("v7-tekken"), 256),
        "meaning": hd.generate_meaning(2000, 5000, 30, vocab_size=64, ground_truth=True, validation_share=0.2),
        "typed": hd.dedup(_typed_dataset()),
        "json-column": hd.dedup(_with_column(pa.json_(), '{"a": [1]}')),
        "view-column": hd.dedup(_with_column(pa.string_view(), "a")),
    }
    for name, result in results.items():
        result.save(folder / name, overwrite=True)
        splits = {"train": result.dataset, "validation": getattr(result, "validation", None)}
        expect(folder / name, {split: readings.dataset_content(rows) for split, rows in splits.items() if rows})


WRITERS = {"tokenizers": write_tokenizers, "models": write_models, "dsir": write_dsir, "datasets": write_datasets}

if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(WRITERS):
        sys.exit(__doc__)
    for kind in sys.argv[2:] or WRITERS:
        with tempfile.TemporaryDirectory() as scratch:
            WRITERS[kind](Path(sys.argv[1], kind), Path(scratch))
