import shutil

import pytest
import safetensors.numpy
import torch
from transformers import AutoModel

import hf_dataprep as hd
from tests.support.files import FIXTURES, corpus_rows, target_rows
from tests.support.processes import python

TEXTS = ["the court shall", "whisk the sauce"]
WEIGHTS = [-71.038998, -111.760009]


def damage(folder, name="model.safetensors"):
    """Change one count by one, which leaves a file that looks right."""
    content = bytearray((folder / name).read_bytes())
    content[8 + int.from_bytes(content[:8], "little")] ^= 1
    (folder / name).write_bytes(content)


def by_transformers(source, **options):
    hd.register()
    return AutoModel.from_pretrained(source, **options).score(TEXTS).tolist()


def by_our_jobs(source):
    return hd.DSIRScorer(source)({"text": TEXTS})["dsir_weight"]


def assert_checked(folder, weights):
    assert by_transformers(folder) == by_our_jobs(folder) == pytest.approx(weights)
    damage(folder)
    for load in (by_transformers, by_our_jobs):
        with pytest.raises(hd.DataprepError, match=r"model\.safetensors is damaged.*checksum"):
            load(folder)


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(FIXTURES / "dsir-checksum-v1", tmp_path / "stored")


def test_the_stored_form(stored):
    assert_checked(stored, WEIGHTS)


def test_a_job_writes_the_checksum(tmp_path):
    result = hd.fit_dsir(target_rows(), corpus_rows())
    assert_checked(result.save(tmp_path / "model"), by_our_jobs(result))


@pytest.mark.parametrize("fixture", ["dsir-model-v1", "dsir-checksum-v1"])
def test_an_edited_model_is_saved_with_a_new_checksum(tmp_path, fixture):
    folder = shutil.copytree(FIXTURES / fixture, tmp_path / "model")
    model = hd.DSIRModel.from_pretrained(folder, dtype=torch.bfloat16)
    model.raw_counts[:32] += 500
    weights = model.score(TEXTS).tolist()
    assert weights != pytest.approx(WEIGHTS)
    model.save_pretrained(folder, max_shard_size=600)
    assert_checked(folder, weights)


def test_counts_may_be_rewritten_by_other_programs_and_the_config_changed(stored):
    assert by_transformers(stored, scale_ngrams=128.0) == pytest.approx([weight / 2 for weight in WEIGHTS])
    tensors = safetensors.numpy.load((stored / "model.safetensors").read_bytes())
    tensors["raw_counts"] = tensors["raw_counts"] + 500
    safetensors.numpy.save_file(tensors, stored / "model.safetensors", {"format": "pt"})
    assert by_transformers(stored) == by_our_jobs(stored) != pytest.approx(WEIGHTS)


def test_a_variant_in_a_subfolder_is_checked(stored, tmp_path):
    hd.DSIRModel.from_pretrained(stored).save_pretrained(tmp_path / "inner", variant="b")
    assert by_transformers(tmp_path, subfolder="inner", variant="b") == pytest.approx(WEIGHTS)
    damage(tmp_path / "inner", "model.b.safetensors")
    with pytest.raises(hd.DataprepError, match="checksum"):
        by_transformers(tmp_path, subfolder="inner", variant="b")


def test_a_lost_tensor_is_not_taken_for_zeros(stored):
    file = stored / "model.safetensors"
    file.write_bytes(file.read_bytes().replace(b"raw_counts", b"raw_countz"))
    with pytest.raises(hd.DataprepError, match="checksum"):
        by_transformers(stored)


def test_a_model_from_the_hub_is_checked(stored, tmp_path, hub):
    content = {file.name: file.read_bytes() for file in stored.iterdir()}
    damaged = shutil.copytree(stored, tmp_path / "damaged")
    damage(damaged)
    hub.add("model", "me/damaged", content | {"model.safetensors": (damaged / "model.safetensors").read_bytes()})
    code = """
import hf_dataprep as hd
from huggingface_hub import hf_hub_download
from transformers import AutoModel
hd.DSIRModel.from_pretrained("stored").save_pretrained("sent", push_to_hub=True, repo_id="me/model")
AutoModel.from_pretrained("me/model")
outcomes = [b"dsir_sha256_v1" in open(hf_hub_download("me/model", "model.safetensors"), "rb").read()]
for loader in (AutoModel, hd.DSIRModel):
    try:
        loader.from_pretrained("me/damaged", cache_dir=loader.__name__)
    except hd.DataprepError as error:
        outcomes.append("checksum" in str(error))
print(json.dumps(outcomes))
"""
    assert python(code, tmp_path, environment=hub.environment(tmp_path / "home")) == [True, True, True]
