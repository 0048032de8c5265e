"""The spellings that older libraries need. `make check-install` opens the same folders with those libraries."""

import json

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hf_dataprep as hd
from hf_dataprep.io.schemas import newer_datasets
from scripts.visitors.tiny_models import tiny_model
from tests.support import bases
from tests.support.files import corpus_rows

LONG_ROPE = {"type": "longrope", "short_factor": [1.0, 1.5, 2.0, 2.5], "long_factor": [2.0, 3.0, 4.0, 5.0]}


@pytest.mark.parametrize(
    ("name", "older_keys"),
    [
        ("smollm2", {"rope_theta": 100_000}),
        ("neox", {"rotary_emb_base": 100_000, "rotary_pct": 0.5}),
        ("phi3", {"rope_theta": 100_000, "partial_rotary_factor": 0.5, "rope_scaling": LONG_ROPE}),
        ("gemma3-vision", {"rope_theta": 200_000, "rope_local_base_freq": 300}),
    ],
)
def test_a_model_states_its_rope_as_transformers_4_reads_it(name, older_keys, tmp_path):
    folder = hd.extend_vocab(bases.plain(), words=["zq"], resize_model=tiny_model(name, 300)).save(tmp_path / "out")
    config = json.loads((folder / "config.json").read_text())
    assert older_keys.items() <= config.get("text_config", config).items()


def test_lists_are_stored_in_the_older_spelling_and_read_back_the_same(tmp_path):
    text = datasets.Value("string")
    features = datasets.Features(
        text=text, tags=datasets.List(datasets.ClassLabel(names=["a", "b"])), turns=datasets.List({"role": text})
    )
    rows = [{"text": row["text"], "tags": [1], "turns": [{"role": "user"}]} for row in corpus_rows(3)]
    folder = hd.dedup(datasets.Dataset.from_list(rows, features=features)).save(tmp_path / "out")
    [file] = folder.glob("data/*.parquet")
    assert b'"List"' not in pq.read_schema(file).metadata[b"huggingface"]
    assert datasets.load_dataset(str(folder), split="train").features == features
    assert "or newer" not in (folder / "README.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(("feature", "release"), [("Json", "4.7"), ("Mesh", "5.2")])
def test_the_release_that_a_feature_needs(feature, release):
    described = {"info": {"features": {"extra": [{"_type": feature}]}}}
    assert newer_datasets(pa.schema([], metadata={"huggingface": json.dumps(described)})) == release
