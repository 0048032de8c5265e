"""A Mana tokenizer's folder, written without importing transformers."""

import json
import shutil
from pathlib import Path

from hf_dataprep.bpe.mana.spec import LOADING_CONFIG, Spec, portable_config, usual_settings
from hf_dataprep.io.storage.json_files import write_json

REMOTE_CODE = ("mana_backend.py", "spec.py", "tokenization_mana.py")
_REMOTE_CODE_FOLDER = Path(__file__).with_name("mana")


def save_mana(spec: Spec, folder: Path) -> None:
    settings = usual_settings(spec)
    chat_template = settings.pop("chat_template", None)
    if chat_template:
        (folder / "chat_template.jinja").write_text(chat_template, encoding="utf-8", newline="\n")
    (folder / "tokenizer.json").write_text(json.dumps(spec, ensure_ascii=False), encoding="utf-8")
    write_json(folder / "tokenizer_config.json", portable_config({**LOADING_CONFIG, **settings}))
    for name in REMOTE_CODE:
        shutil.copyfile(_REMOTE_CODE_FOLDER / name, folder / name)
