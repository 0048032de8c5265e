"""Open what `write.py` saved, as someone without our package would, and compare the values.

Usage: python visit.py FOLDER [WORD...]

With words, only the checks whose names hold one are run. Under `host.py`, some artifacts are also loaded from its Hub.
"""

import importlib.util
import json
import os
import re
import sys
import tempfile
from functools import partial
from pathlib import Path

import datasets
import numpy as np
import readings
import transformers
from packaging.version import Version
from readings import compare

_LOGIT_TOLERANCE = 1e-4
_NEED_NEWER_DATASETS = {"json-column", "view-column"}
# What a release of transformers gets wrong in any folder, whoever saved it.
_FAULTS_OF_A_RELEASE = {("5.0", "models/extended-olmo3"): "it scales the RoPE of Olmo 3's sliding layers too"}


def check_tokenizer(location, expected, remote_code):
    tokenizer = transformers.AutoTokenizer.from_pretrained(location, trust_remote_code=remote_code)
    compare(type(tokenizer).__name__ == "ManaTokenizer", remote_code, "whether it is a ManaTokenizer")
    with tempfile.TemporaryDirectory() as copy:
        tokenizer.save_pretrained(copy)
        saved_again = transformers.AutoTokenizer.from_pretrained(copy, trust_remote_code=remote_code)
    compare(dict(saved_again(readings.TEXTS)), expected["batch"], "a copy that the visitor saved")

    questions = readings.tokenizer_readings(tokenizer)
    compare(list(questions), list(expected), "what can be asked")
    for name, ask in questions.items():
        compare(ask(tokenizer), expected[name], name)


def check_model(location, expected):
    tokenizer = transformers.AutoTokenizer.from_pretrained(location, trust_remote_code=False)
    compare(tokenizer(readings.TEXTS)["input_ids"], expected["ids"], "its tokenizer")
    [class_name] = transformers.AutoConfig.from_pretrained(location).architectures
    model = getattr(transformers, class_name).from_pretrained(location)
    error = np.abs(np.subtract(readings.logits(model, len(tokenizer)), expected["logits"])).max()
    if not error <= _LOGIT_TOLERANCE:
        raise AssertionError(f"the logits differ by {error:.2g}")


def check_dsir(location, expected):
    model = transformers.AutoModel.from_pretrained(location, trust_remote_code=True)
    with tempfile.TemporaryDirectory() as copy:
        model.save_pretrained(copy)
        saved_again = transformers.AutoModel.from_pretrained(copy, trust_remote_code=True)
        for name, loaded in (("scores", model), ("scores of a copy that the visitor saved", saved_again)):
            # Another NumPy may round a logarithm the other way.
            np.testing.assert_allclose(readings.dsir_scores(loaded), expected, rtol=1e-12, err_msg=name)


def check_dataset(location, expected, folder):
    stated = re.search(r"needs `datasets` ([\d.]+) or newer", (folder / "README.md").read_text(encoding="utf-8"))
    compare(bool(stated), folder.name in _NEED_NEWER_DATASETS, "whether the card asks for a newer datasets")
    if stated and Version(datasets.__version__) < Version(stated[1]):
        return
    loaded = datasets.load_dataset(location)
    compare({split: readings.dataset_content(rows) for split, rows in loaded.items()}, expected, "its content")
    streamed = datasets.load_dataset(location, split="train", streaming=True)
    compare(list(streamed), expected["train"]["rows"], "its stream")


def checks_of(folder, location):
    """Pairs of what to add to the artifact's name, and a check."""
    expected = json.loads(folder.with_suffix(".json").read_bytes())
    match folder.parent.name:
        case "tokenizers":
            yield "", partial(check_tokenizer, location, expected, False)
            if (folder / "tokenization_mana.py").exists():
                yield " with remote code", partial(check_tokenizer, location, expected, True)
        case "models":
            yield "", partial(check_model, location, expected)
        case "dsir":
            yield "", partial(check_dsir, location, expected)
        case "datasets":
            yield "", partial(check_dataset, location, expected, folder)


def all_checks(root):
    on_hub = json.loads(os.environ.get("VISITORS_REPOSITORIES", "{}"))
    for folder in sorted(file.with_suffix("") for file in root.glob("*/*.json")):
        name = folder.relative_to(root).as_posix()
        if fault := _FAULTS_OF_A_RELEASE.get((transformers.__version__.rpartition(".")[0], name)):
            print(f"Not checked under transformers {transformers.__version__}, since {fault}: {name}")
            continue
        for detail, check in checks_of(folder, str(folder)):
            yield f"{name}{detail}", check
        if name in on_hub:
            for detail, check in checks_of(folder, on_hub[name]):
                yield f"{name} from the Hub{detail}", check


def main(root, words):
    if importlib.util.find_spec("hf_dataprep"):
        sys.exit("hf_dataprep can be imported here, so this is no visitor's environment.")
    datasets.config.USE_PARQUET_EXPORT = False  # which is on another host than the Hub
    datasets.disable_progress_bars()
    transformers.logging.disable_progress_bar()

    checks = {name: check for name, check in all_checks(root) if not words or any(word in name for word in words)}
    failures = 0
    for name, check in checks.items():
        try:
            check()
        except Exception as error:
            failures += 1
            print(f"FAILED {name}: {type(error).__name__}: {error!s:.600}", flush=True)
    releases = f"transformers {transformers.__version__}, datasets {datasets.__version__}"
    print(f"{releases}: {len(checks) - failures} of {len(checks)} checks passed")
    sys.exit(1 if failures or not checks else 0)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
