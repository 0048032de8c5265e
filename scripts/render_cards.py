"""Renew the example cards in model_cards/, from the demo and a few more commands. Usage: make cards"""

import shlex
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import demo
from sample import write_sample

from hf_dataprep.cli import app

CARDS = Path(__file__).resolve().parents[1] / "model_cards"

# By the card's name: the demo's folder that has it, or the command that makes it from those and the sample data.
OF_THE_DEMO = {
    "cleaned": "cleaned",
    "selection": "picked",
    "extended-tokenizer": "extended",
    "document-packs": "packs",
    "trained-model": "trained",
    "evaluation": "measured",
    "split": "parts",
}
COMMANDS = {
    "deduplicated": "dedup corpus.jsonl",
    "converted": "convert chats.jsonl",
    "dsir-model": "fit-dsir --target parts:train --raw cleaned",
    "tokenizer": "train-tokenizer picked --vocab-size 2048 --held-out parts:test",
    "tokenized": "tokenize picked --tokenizer extended",
    "pruned-tokenizer": "prune-vocab base --corpus picked --vocab-size 768 --resize-model",
    "chat-packs": "pack chats.jsonl --tokenizer base --max-length 2048",
    "meaning": "meaning --start 64 --end 2000 --size 500 --vocab-size 64 --ground-truth",
}


def make_folders(scratch):
    """Each card's name, with the folder that holds it."""
    demo.main(scratch)
    write_sample(scratch)
    with chdir(scratch):
        for name, line in COMMANDS.items():
            app([*shlex.split(line), "--out", name], standalone_mode=False)
    return {name: scratch / OF_THE_DEMO.get(name, name) for name in [*OF_THE_DEMO, *COMMANDS]}


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folders = make_folders(Path(scratch))
        shutil.rmtree(CARDS, ignore_errors=True)
        for name, folder in folders.items():
            (CARDS / name).mkdir(parents=True)
            for file in [folder / "README.md", *folder.glob("*.png")]:
                shutil.copyfile(file, CARDS / name / file.name)
    print(f"Wrote {len(folders)} cards in {CARDS}")


if __name__ == "__main__":
    main()
