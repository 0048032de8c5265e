"""A base with only some of its tokens, numbered from 0 in their old order."""

import copy
import json
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeVar, cast

from hf_dataprep.bpe.editing.bases import Base, MergeBase, RankBase
from hf_dataprep.bpe.editing.llama_cpp import converter_settings
from hf_dataprep.bpe.editing.opening import open_base, open_ranks
from hf_dataprep.bpe.mana.spec import Spec, merges_of
from hf_dataprep.bpe.prune.named_ids import IdMap, renumbered_settings
from hf_dataprep.io.storage.json_files import read_json, write_json

Token = TypeVar("Token", str, bytes)

_CONFIG_FILE = "tokenizer_config.json"


def pruned_base(base: Base, id_map: IdMap) -> Base:
    added = _renumbered(base.added, id_map)
    if isinstance(base, RankBase):
        return open_ranks(base.name, _renumbered(base.segmenter.ids, id_map), base.pattern, added)
    if not isinstance(base, MergeBase):
        raise TypeError(f"No way to prune a {type(base).__name__}.")
    spec = _pruned_spec(base, id_map)
    with tempfile.TemporaryDirectory() as folder:
        _write_with_old_settings(Path(folder), base, spec, id_map)
        pruned = cast(MergeBase, open_base(folder))
    return replace(pruned, name=base.name, file_rules=base.file_rules)


def post_processor_ids(base: Base) -> set[int]:
    """The ids that the tokenizer puts around a text."""
    if not isinstance(base, MergeBase):
        return set()
    steps = _post_processor_steps(base.spec["post_processor"])
    in_templates = {i for step in steps for token in step.get("special_tokens", {}).values() for i in token["ids"]}
    return in_templates | {step[name][1] for step in steps for name in ("cls", "sep") if name in step}


def _renumbered(ids: Mapping[Token, int], id_map: IdMap) -> dict[Token, int]:
    return {token: id_map[old_id] for token, old_id in ids.items() if old_id in id_map}


def _pruned_spec(base: MergeBase, id_map: IdMap) -> Spec:
    model = base.spec["model"]
    # Added tokens go into the vocabulary, which fixes their ids.
    vocabulary = _renumbered(model["vocab"] | base.added, id_map)
    merges = [
        [left, right]
        for left, right in merges_of(base.spec)
        if left in vocabulary and right in vocabulary and left + right in vocabulary
    ]
    return base.spec | {
        "model": model | {"vocab": vocabulary, "merges": merges},
        "added_tokens": [token | {"id": id_map[token["id"]]} for token in base.spec["added_tokens"]],
        "post_processor": _renumbered_post_processor(base.spec["post_processor"], id_map),
        "padding": None,
    }


def _post_processor_steps(processor: Spec | None) -> list[Spec]:
    if processor is None:
        return []
    if processor["type"] != "Sequence":
        return [processor]
    return [step for inner in processor["processors"] for step in _post_processor_steps(inner)]


def _renumbered_post_processor(processor: Spec | None, id_map: IdMap) -> Spec | None:
    renumbered = copy.deepcopy(processor)
    for step in _post_processor_steps(renumbered):
        for token in step.get("special_tokens", {}).values():
            token["ids"] = [id_map[old_id] for old_id in token["ids"]]
        for name in ("cls", "sep"):  # of RoBERTa's and BERT's, each a token and its id
            if name in step:
                step[name][1] = id_map[step[name][1]]
    return renumbered


def _write_with_old_settings(folder: Path, base: MergeBase, spec: Spec, id_map: IdMap) -> None:
    """The base's config and chat templates, around the new `tokenizer.json`."""
    base.tokenizer.save_pretrained(folder)
    for file in folder.iterdir():
        if file.is_file() and file.suffix != ".jinja" and file.name != _CONFIG_FILE:
            file.unlink()  # it holds the old vocabulary
    (folder / "tokenizer.json").write_text(json.dumps(spec, ensure_ascii=False), encoding="utf-8")

    config = {name: value for name, value in read_json(folder / _CONFIG_FILE).items() if not name.endswith("_file")}
    if "added_tokens_decoder" in config:
        by_old_id = config["added_tokens_decoder"]
        config["added_tokens_decoder"] = {str(id_map[int(old_id)]): token for old_id, token in by_old_id.items()}
    config |= renumbered_settings(config, id_map, base.first_free_id) | converter_settings(base)
    config |= {name: getattr(base.tokenizer, name) for name in ("padding_side", "truncation_side", "model_input_names")}
    write_json(folder / _CONFIG_FILE, config)
