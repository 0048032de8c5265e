"""Open the saved tokenizers under tokenizers 1.0, which no release of transformers accepts yet.

Usage: python visit_with_tokenizers_1.py FOLDER

Every `tokenizer.json` is read by the library alone. The saved Mana code runs on a transformers that was installed
beside it regardless, with its check of versions turned off. transformers' own fast tokenizer and `AutoTokenizer` do not
import there, so the class is imported from its folder, and what it leaves to a fast tokenizer is not asked.
"""

import importlib.util
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import readings
import tokenizers

_LEFT_TO_A_FAST_TOKENIZER = {"pair", "pairs", "words", "assistant mask"}


def turn_off_version_check():
    sys.modules["transformers.dependency_versions_check"] = SimpleNamespace(dep_version_check=lambda *_: None)


def file_readings(folder):
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    encodings = tokenizer.encode_batch(readings.TEXTS * 20, add_special_tokens=False)
    yield "long batch", [encoding.ids for encoding in encodings]


def mana_readings(folder):
    module = importlib.import_module(f"{folder.name}.tokenization_mana")
    tokenizer = module.ManaTokenizer.from_pretrained(folder)
    for name, ask in readings.tokenizer_readings(tokenizer).items():
        if name not in _LEFT_TO_A_FAST_TOKENIZER:
            yield name, ask(tokenizer)


def main(root):
    if not tokenizers.__version__.startswith("1.") or importlib.util.find_spec("hf_dataprep"):
        sys.exit("This needs tokenizers 1, and no hf_dataprep.")
    turn_off_version_check()
    sys.path.append(str(root))
    sys.dont_write_bytecode = True

    checks = {}
    for file in sorted(root.glob("*.json")):
        folder = file.with_suffix("")
        checks[f"{folder.name}/tokenizer.json"] = (file, file_readings(folder))
        if (folder / "tokenization_mana.py").exists():
            checks[f"{folder.name} with its saved code"] = (file, mana_readings(folder))

    failures = 0
    for name, (file, found) in checks.items():
        expected = json.loads(file.read_bytes())
        try:
            for question, answer in found:
                readings.compare(answer, expected[question], question)
        except Exception as error:
            failures += 1
            print(f"FAILED {name}: {type(error).__name__}: {error!s:.600}", flush=True)
    print(f"tokenizers {tokenizers.__version__}: {len(checks) - failures} of {len(checks)} checks passed")
    sys.exit(1 if failures or not checks else 0)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1], "tokenizers").resolve())
