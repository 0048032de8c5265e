"""Putting a model, an adapter or a tokenizer into a repository, so that no weights are lost or left stale."""

import re
from collections.abc import Callable, Collection
from fnmatch import fnmatchcase

from hf_dataprep.errors import DataprepError

_TOKENIZER_FILES = (
    "added_tokens.json",
    "special_tokens_map.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
    "tekken.json",
    "chat_template.jinja",
    "additional_chat_templates/*.jinja",
)
# What `save_pretrained` writes or has written, with its shards, variants and index.
_MODEL_WEIGHTS = re.compile(
    r"(model|pytorch_model|tf_model|flax_model)([.-][^/]+)?\.(safetensors|bin|h5|msgpack)(\.index(\.\w+)?\.json)?"
)
_ADAPTER = re.compile(r"adapter_config\.json|adapter_model\.(safetensors|bin)")
# Weights in any form and folder, such as an export for another runtime.
_ANY_WEIGHTS = re.compile(
    r".*\.(safetensors|bin|pt|pth|pte|ckpt|gguf|ggml|onnx|onnx_data|h5|keras|msgpack|ot|tflite|mlmodel|npz|nemo)"
)
_OF_A_TRAINER = re.compile(
    r"(last-checkpoint|checkpoint-\d+)/.*|(training_args|optimizer|scheduler|scaler|rng_state).*"
)


def stale_model_files(
    repo_id: str,
    ours: Collection[str],
    theirs: Collection[str],
    pushed_before: Collection[str],
    holds: Callable[[list[str]], bool],
) -> list[str]:
    """What our last push listed, and the files of an older tokenizer or model, which would mix with ours.

    `holds` tells whether the repository has those of our files already. Exports of the same weights are not stale.
    """
    has_model = any(map(_MODEL_WEIGHTS.fullmatch, ours))
    has_adapter = any(map(_ADAPTER.fullmatch, ours))

    def is_replaced(name: str) -> bool:
        if "tokenizer.json" in ours and any(fnmatchcase(name, pattern) for pattern in _TOKENIZER_FILES):
            return True
        if has_model and (_MODEL_WEIGHTS.fullmatch(name) or name == "generation_config.json"):
            return True
        return name in pushed_before or ((has_model or has_adapter) and bool(_ADAPTER.fullmatch(name)))

    others = sorted(name for name in theirs if name not in ours)
    weights = [name for name in others if _ANY_WEIGHTS.fullmatch(name) and not _OF_A_TRAINER.fullmatch(name)]
    if has_model:
        in_the_way = [name for name in weights if not is_replaced(name)]
        trouble = "which would still hold the old weights"
    elif has_adapter:
        in_the_way = [name for name in weights if not _ADAPTER.fullmatch(name)]
        trouble = "whose place an adapter cannot take"
    else:
        in_the_way = [name for name in weights if name in pushed_before]
        trouble = "which a folder without weights would remove"
    our_weights = list(filter(_ANY_WEIGHTS.fullmatch, ours))
    if in_the_way and not (our_weights and holds(our_weights)):
        raise DataprepError(
            f"{repo_id} has {in_the_way[0]}, {trouble}. Nothing was changed. Delete it there, or push to another "
            "repository."
        )
    return list(filter(is_replaced, others))
