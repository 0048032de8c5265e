"""The code in a saved folder stands by itself."""

import re
import shutil

import pytest

import hf_dataprep as hd
from tests.selection.test_checksums import damage
from tests.support.files import ROOT, corpus_rows, target_rows
from tests.support.processes import python

TEXTS = [*(row["text"] for row in corpus_rows(40)), "İstanbul ΟΔΟΣ 机器"]


def code_in(folder):
    return {file.stem: file.read_text(encoding="utf-8") for file in folder.glob("*.py")}


@pytest.mark.parametrize("main_file", ["modeling_dsir", "tokenization_mana"])
def test_both_writers_copy_the_plain_files_that_old_transformers_can_follow(tmp_path, main_file):
    is_model = main_file == "modeling_dsir"
    result = hd.fit_dsir(target_rows()) if is_model else hd.train_tokenizer(target_rows(), 270)
    result.save(tmp_path / "job")
    (result.model if is_model else result.tokenizer).save_pretrained(tmp_path / "object")

    saved = code_in(tmp_path / "job")
    assert saved == code_in(tmp_path / "object")
    assert saved.items() <= code_in(ROOT / "hf_dataprep" / "remote").items()
    assert not re.search(r"(from|import|import_module\(.) ?(hf_dataprep|numba)", "".join(saved.values()))
    # Releases 4.57 and 5.0 copy only what this file itself imports.
    assert set(re.findall(r"^from \.(\w+) import", saved[main_file], re.MULTILINE)) == saved.keys() - {main_file}


def test_a_saved_model_works_without_the_package_and_saves_one_that_does(tmp_path):
    result = hd.fit_dsir(target_rows())
    result.model.save_pretrained(tmp_path / "object")
    damage(shutil.copytree(result.save(tmp_path / "job"), tmp_path / "damaged"))
    code = f"""
from datasets import Dataset
from transformers import AutoModel
scores = []
for folder in ("job", "object"):
    model = AutoModel.from_pretrained(folder, trust_remote_code=True)
    scores.append(model.fit_raw_dataset(Dataset.from_dict(dict(text={TEXTS!r})), num_proc=2).score({TEXTS!r}).tolist())
model.save_pretrained("again")
scores.append(AutoModel.from_pretrained("again", trust_remote_code=True).score({TEXTS!r}).tolist())
try:
    refusal = AutoModel.from_pretrained("damaged", trust_remote_code=True) and "none"
except ValueError as error:
    refusal = str(error)
print(json.dumps([scores, refusal]))
"""
    scores, refusal = python(code, tmp_path, without=["hf_dataprep", "numba", "llvmlite"])
    expected = result.model.fit_raw_dataset(TEXTS).score(TEXTS).tolist()
    assert scores == [expected] * 3
    assert "do not match their checksum" in refusal
    assert hd.DSIRModel.from_pretrained(tmp_path / "again").score(TEXTS).tolist() == expected
    assert code_in(tmp_path / "again") == code_in(tmp_path / "job")
