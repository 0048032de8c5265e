"""Run the tutorial's recipes on crawls made from the shared corpora, and push to a loopback Hub.

Usage: python scripts/run_tutorial.py [persian] [law] [--keep FOLDER]
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from experiment.tasks import ROOT, TASKS, only_text, read
from huggingface_hub import snapshot_download

from tests.support.files import write_rows
from tests.support.hub import running_hub

MODEL = "HuggingFaceTB/SmolLM2-135M"
TASK_OF_RECIPE = {"persian": "persian", "law": "legal"}
# The Persian recipe's length was chosen after a look at fold 0 of the held-out text.
FOLD_OF_RECIPE = {"persian": 1, "law": 0}

# The control text is news, so replaying news would flatter the trained model.
_REPLAY_DOMAINS = ("fiction", "wikipedia", "speeches")
_REPLAY_ROWS = 1000


def write_inputs(recipe, folder):
    task = TASKS[TASK_OF_RECIPE[recipe]](FOLD_OF_RECIPE[recipe])
    crawled = {row["text"] for row in task.crawl}
    english = [row for row in read("mixed/corpus") if row["domain"] in _REPLAY_DOMAINS and row["text"] not in crawled]
    write_rows(folder / "crawl.jsonl", [{"text": row["text"], "kind": row["kind"]} for row in task.crawl])
    write_rows(folder / "target.jsonl", task.target)
    write_rows(folder / "english.jsonl", only_text(english[:_REPLAY_ROWS]))
    write_rows(folder / "held-out.jsonl", task.held_out)
    write_rows(folder / "control.jsonl", task.control)


def run(recipe, model_folder, folder):
    """The loopback Hub also serves the model, so that the recipe runs just as it is written."""
    folder.mkdir(parents=True, exist_ok=True)
    write_inputs(recipe, folder)
    file = shutil.copyfile(ROOT / "recipes" / f"{recipe}.yaml", folder / f"{recipe}.yaml")
    with running_hub() as hub, tempfile.TemporaryDirectory() as home:
        hub.add("model", MODEL, {path.name: path.read_bytes() for path in model_folder.iterdir()})
        environment = os.environ | hub.environment(home) | {"HF_HUB_CACHE": str(Path(home, "hub"))}
        print(f"$ hf-dataprep run {file.name}", flush=True)
        subprocess.run([sys.executable, "-m", "hf_dataprep", "run", file.name], cwd=folder, env=environment, check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=list(TASK_OF_RECIPE))
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="Work here, and keep what is made.")
    arguments = parser.parse_args()
    model_folder = Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"]))
    with tempfile.TemporaryDirectory() as scratch:
        for recipe in arguments.recipes:
            run(recipe, model_folder, (arguments.keep or Path(scratch)) / recipe)


if __name__ == "__main__":
    main()
