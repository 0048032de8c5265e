"""Renew the example cards in model_cards/, from the docstrings of Python's library. Usage: make cards"""

import shutil
import tempfile
from pathlib import Path

from sample import TARGET_MODULES, chats, docstrings

import hf_dataprep as hd

CARDS = Path(__file__).resolve().parents[1] / "model_cards"


def examples():
    rows = list(docstrings())
    raw = [row for row in rows if row["module"] not in TARGET_MODULES]
    target = [row for row in rows if row["module"] in TARGET_MODULES]
    yield "selection", hd.select(raw, target, 200)
    yield "dsir-model", hd.fit_dsir(target, raw)
    trained = hd.train_tokenizer(raw, 4096, held_out=target)
    yield "tokenizer", trained
    yield "tokenized", hd.tokenize(target, trained.tokenizer)
    yield "extended-tokenizer", hd.extend_vocab(trained.tokenizer, corpus=target, new_tokens=200, control=raw[:200])
    yield "packs", hd.pack(chats(raw), trained.tokenizer, 512)
    yield "meaning", hd.generate_meaning(64, 2000, 500, vocab_size=64, ground_truth=True)


def main():
    for name, result in examples():
        with tempfile.TemporaryDirectory() as scratch:
            folder = result.save(Path(scratch) / name)
            shutil.rmtree(CARDS / name, ignore_errors=True)
            (CARDS / name).mkdir(parents=True)
            for file in [folder / "README.md", *folder.glob("*.png")]:
                shutil.copyfile(file, CARDS / name / file.name)
        print(f"Wrote model_cards/{name}")


if __name__ == "__main__":
    main()
