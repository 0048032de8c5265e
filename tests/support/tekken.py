"""Tekken files of every version, cut down from the one that `mistral-common` ships, and a way to block that library."""

import json
import sys
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import mistral_common
import pytest
from mistral_common.tokens.tokenizers.tekken import Tekkenizer

_SHIPPED = Path(mistral_common.__file__).parent / "data" / "tekken_240718.json"
_SCRATCH = tempfile.TemporaryDirectory()
_RANKS = 3000
_SPECIAL_IDS = 100
_LATER_TOKENS = {
    11: ["[ARGS]", "[CALL_ID]"],
    13: ["[THINK]", "[/THINK]"],
    15: ["[MODEL_SETTINGS]", "[/MODEL_SETTINGS]"],
}

CUT_DOWN = {f"v{number}-tekken": number for number in (3, 7, 11, 13, 15)}
EFFORT = {"type": "enum", "accepts_none": True, "default": "none", "values": ["none", "high"]}
SCHEMA = {"type": "json_schema", "accepts_none": False, "default": None}


@cache
def _shipped():
    content = json.loads(_SHIPPED.read_bytes())
    return content["config"], content["vocab"][: _RANKS + 10]  # a real file lists more than it uses, too


def cut_down(number):
    """The content of a small tekken file of that version."""
    config, vocab = _shipped()
    sizes = {"default_vocab_size": _RANKS + _SPECIAL_IDS, "default_num_special_tokens": _SPECIAL_IDS}
    content = {"config": config | sizes | {"version": f"v{number}"}, "vocab": list(vocab)}
    content["image"] = {"image_patch_size": 14, "max_image_size": 280, "spatial_merge_size": 2}
    if number >= 7:
        names = [entry["token_str"].value for entry in Tekkenizer.DEPRECATED_SPECIAL_TOKENS]
        names += [f"<SPECIAL_{rank}>" for rank in range(len(names), 32)]
        names += [name for since, later in _LATER_TOKENS.items() if since <= number for name in later]
        content["special_tokens"] = [
            {"rank": rank, "token_str": name, "is_control": True} for rank, name in enumerate(names)
        ]
    if number >= 15:
        content["model_settings_builder"] = {"reasoning_effort": EFFORT, "json_schema": SCHEMA}
    return content


def write_tekken(folder, content):
    folder.mkdir(exist_ok=True)
    (folder / "tekken.json").write_text(json.dumps(content))
    return folder / "tekken.json"


@cache
def cut_down_file(name):
    """`name` is a key of `CUT_DOWN`. The file is shared between tests: do not change it."""
    return write_tekken(Path(_SCRATCH.name, name), cut_down(CUT_DOWN[name]))


@contextmanager
def without_mistral_common():
    """Neither it nor the parts of transformers that hold on to it can be imported."""
    wrappers = ["transformers.integrations.mistral.tokenizer", "transformers.tokenization_mistral_common"]
    with pytest.MonkeyPatch.context() as patch:
        for name in [*(name for name in sys.modules if name.startswith("mistral_common")), *wrappers]:
            patch.setitem(sys.modules, name, None)
        yield
