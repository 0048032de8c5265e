"""Convert the model in this folder for llama.cpp.

    python convert_to_gguf.py path/to/llama.cpp --outfile model.gguf

Any further arguments go to llama.cpp's own `convert_hf_to_gguf.py`. That knows a tokenizer's rules for cutting text
by the ids of one text, which change with the vocabulary. The rules are still the base's, so it gets the base's ids.
"""

import importlib
import json
import sys
from pathlib import Path
from types import SimpleNamespace


def main() -> None:
    converter = Path(*sys.argv[1:2], "convert_hf_to_gguf.py").resolve()
    if len(sys.argv) < 2 or not converter.is_file():
        sys.exit(f"Give the folder of llama.cpp's source, which holds {converter.name}, as the first argument.")
    folder = Path(__file__).absolute().parent  # not resolved, since the Hub's cache holds links
    config = json.loads((folder / "tokenizer_config.json").read_bytes())
    base_ids = json.loads(config["llama_cpp_base_ids"])
    base = SimpleNamespace(encode=lambda text: base_ids)

    sys.path[:1] = [str(converter.parent), str(converter.parent / "gguf-py")]
    script = importlib.import_module(converter.stem)
    text_model = sys.modules[script.ModelBase.__module__].TextModel
    recognise = text_model.get_vocab_base_pre
    text_model.get_vocab_base_pre = lambda model, _: recognise(model, base)

    sys.argv = [str(converter), str(folder), *sys.argv[2:]]
    script.main()


if __name__ == "__main__":
    main()
