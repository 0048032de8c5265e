"""Opening a SentencePiece model, which older releases of transformers convert wrongly.

They get white space wrong, and silently give other ids. For those, we make the spec that 5.27 makes.
"""

import json
import re
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hf_dataprep.errors import DataprepError
from hf_dataprep.remote.spec import Spec, added_token

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Proto = Any  # sentencepiece's `ModelProto`

_SOUND_RELEASE = (5, 27)  # the oldest whose conversion we have checked
_SPACE = "▁"


def load_sentencepiece(file: Path) -> "PreTrainedTokenizerBase":
    import transformers

    if tuple(map(int, transformers.__version__.split(".")[:2])) < _SOUND_RELEASE:
        return _convert(file)
    with tempfile.TemporaryDirectory() as folder:  # `LlamaTokenizer` gets white space wrong; this route does not
        shutil.copyfile(file, Path(folder, "tokenizer.model"))
        return transformers.TokenizersBackend.from_pretrained(folder)


def _convert(file: Path) -> "PreTrainedTokenizerBase":
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]
    from tokenizers import Tokenizer
    from transformers import TokenizersBackend

    proto = ModelProto.FromString(file.read_bytes())
    if not _is_like_mistrals(proto):
        release = ".".join(map(str, _SOUND_RELEASE))
        raise DataprepError(f"This kind of SentencePiece file needs transformers {release}. Upgrade that.")
    trainer = proto.trainer_spec
    named = {f"{role}_token": getattr(trainer, f"{role}_piece") for role in _roles_in_use(trainer)}
    controls = [entry.piece for entry in proto.pieces if entry.type == entry.CONTROL]
    backend = Tokenizer.from_str(json.dumps(_spec_of(proto)))
    return TokenizersBackend(tokenizer_object=backend, extra_special_tokens=controls, **named)


def _roles_in_use(trainer: Proto) -> list[str]:
    return [role for role in ("bos", "eos", "unk") if getattr(trainer, f"{role}_id") >= 0]


def _is_like_mistrals(proto: Proto) -> bool:
    """A BPE that falls back on bytes, and changes a text only by marking its spaces and putting one first."""
    trainer, rules = proto.trainer_spec, proto.normalizer_spec
    changes_text = rules.precompiled_charsmap or rules.remove_extra_whitespaces
    marks_spaces = rules.add_dummy_prefix and rules.escape_whitespaces
    return bool(trainer.model_type == trainer.BPE and trainer.byte_fallback and marks_spaces and not changes_text)


def _spec_of(proto: Proto) -> Spec:
    entries = list(proto.pieces)
    kept_whole = sorted((entry.piece for entry in entries if entry.type == entry.USER_DEFINED), key=len, reverse=True)
    steps: list[Spec] = [{"type": "Metaspace", "replacement": _SPACE, "prepend_scheme": "always", "split": False}]
    if kept_whole:
        pattern = {"Regex": "|".join(map(re.escape, kept_whole))}
        steps.append({"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False})
    normalizers = [
        {"type": "Replace", "pattern": {"String": " "}, "content": _SPACE},
        # Metaspace puts no mark before a text that starts with one, and SentencePiece does.
        {"type": "Replace", "pattern": {"Regex": rf"\A{_SPACE}"}, "content": _SPACE * 2},
    ]
    decoders = [
        {"type": "Replace", "pattern": {"String": _SPACE}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ]
    return {
        "added_tokens": [
            added_token(token_id, entry.piece)
            for token_id, entry in enumerate(entries)
            if entry.type in (entry.CONTROL, entry.UNKNOWN)
        ],
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": {
            "type": "BPE",
            "unk_token": proto.trainer_spec.unk_piece,
            "fuse_unk": True,
            "byte_fallback": True,
            "ignore_merges": bool(kept_whole),
            "vocab": {entry.piece: token_id for token_id, entry in enumerate(entries)},
            "merges": _merges_of(entries),
        },
    }


def _merges_of(entries: list[Proto]) -> list[tuple[str, str]]:
    """SentencePiece joins any two neighbours that spell a token, the token with the best score first."""
    ordinary = [entry for entry in entries if entry.type == entry.NORMAL]
    tokens = [entry.piece for entry in sorted(ordinary, key=lambda entry: -entry.score)]
    known = set(tokens)
    halves = ((token[:cut], token[cut:]) for token in tokens for cut in range(1, len(token)))
    return [(left, right) for left, right in halves if left in known and right in known]
