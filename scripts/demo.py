"""Run demo.yaml on the sample, then train a tiny Mistral on its packs. Usage: python scripts/demo.py [FOLDER]"""

import shutil
import sys
from pathlib import Path

from sample import write_sample
from train_packs import train

from hf_dataprep.cli import app

MADE = {
    "picked": "the docstrings most like those of the networking modules",
    "dsir": "the model that picked them",
    "mana": "a tokenizer trained on all docstrings",
    "extended": "that tokenizer with tokens learned from the picks",
    "packs": "questions and answers, packed",
    "meaning": "the synthetic meaning language",
    "tiny-mistral": "a tiny model after a few steps on the packs",
}


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    write_sample(folder)
    recipe = shutil.copyfile(Path(__file__).with_name("demo.yaml"), folder / "recipe.yaml")
    print(f"$ hf-dataprep run {recipe}", flush=True)
    app(["run", str(recipe)], standalone_mode=False)
    print("\nTraining a tiny Mistral on the packs", flush=True)
    train(folder / "packs", folder / "extended", folder / "tiny-mistral", steps=20, learning_rate=3e-3)
    print("\nMade:", *(f"\n  {folder / name}: {about}" for name, about in MADE.items()))


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "demo-output"))
