"""Opening a tokenizer argument: an object, a job's result, a folder, a Hub id or a file."""

import copy
import json
import re
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import xxhash

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.downloads import local_folder
from hf_dataprep.io.guard import read_json
from hf_dataprep.io.location import public_name
from hf_dataprep.remote.spec import FORMAT_VERSION, Spec, added_token, usual_settings
from hf_dataprep.tokenizer import tekken
from hf_dataprep.tokenizer.formats import read_spec, sniff, spec_from_ranks
from hf_dataprep.tokenizer.options import TokenizerLike, TokenizerResult, is_location, is_result  # noqa: F401

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


# ---
# What may be given wherever a tokenizer is wanted. This module imports nothing slow: `loading.py` opens them.


# ---
# A SentencePiece BPE model as a spec, for releases of transformers that convert it wrongly.
#
# 5.0 takes a BPE model for a Unigram one, and silently gives other ids. The spec here is the one that 5.27 makes.


Proto = Any  # sentencepiece's `ModelProto`

_SOUND_RELEASE = (5, 27)  # the oldest whose conversion we have checked
_SPACE = "▁"


def transformers_converts_rightly() -> bool:
    import transformers

    return tuple(map(int, transformers.__version__.split(".")[:2])) >= _SOUND_RELEASE


def convert(file: Path) -> "PreTrainedTokenizerBase":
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


# ---
# Opening a tokenizer argument: an object, a job's result, a folder, a Hub id or a tokenizer file.


# What is downloaded of a Hub repository, which may hold a large model as well.
FILE_PATTERNS = [
    "config.json",
    "*token*.json",
    "tekken.json",
    "chat_template.json",
    "vocab.*",
    "merges.txt",
    "*.model",
    "*.model.v*",
    "*.jinja",
    "*.tiktoken",
    "tokenization_*.py",  # to be copied beside a trained model, and never run
]
_GENERIC_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend")


def tokenizer_name(tokenizer: TokenizerLike) -> str:
    """What reports and messages call it."""
    if is_result(tokenizer):
        return tokenizer_name(tokenizer.tokenizer)
    location = tokenizer if is_location(tokenizer) else getattr(tokenizer, "name_or_path", None)
    if location:
        return public_name(location)
    return f"<{type(tokenizer).__name__}>"


def locate(tokenizer: TokenizerLike) -> Path:
    """The file or folder that a location names. A Hub id is downloaded."""
    if is_location(tokenizer):
        path = Path(tokenizer).expanduser()
        if path.is_file():
            return path
    return local_folder(tokenizer, "tokenizer", FILE_PATTERNS)


def load_tokenizer(tokenizer: TokenizerLike) -> "PreTrainedTokenizerBase":
    """Open it as a transformers tokenizer. None of a folder's own code is run."""
    if is_result(tokenizer):
        return tokenizer.tokenizer
    if hasattr(tokenizer, "apply_chat_template") and not hasattr(tokenizer, "get_vocab"):
        return _from_processor(tokenizer)
    if hasattr(tokenizer, "get_added_vocab") or hasattr(tokenizer, "apply_chat_template"):
        return tokenizer
    if hasattr(tokenizer, "_mergeable_ranks"):
        return _from_tiktoken(tokenizer)
    if hasattr(tokenizer, "to_str"):  # a `tokenizers.Tokenizer`
        return _from_json(tokenizer.to_str())

    path = locate(tokenizer)
    try:
        return _from_file(path) if path.is_file() else _from_folder(path)
    except DataprepError as error:
        if str(path) in str(error):
            raise
        raise DataprepError(f"{tokenizer}: {error}") from None
    except Exception as error:  # the libraries raise anything for a damaged file, plain Exception included
        cause = str(error).strip().partition("\n")[0][:300].rstrip(".")
        raise DataprepError(f"{tokenizer} did not open as a tokenizer: {cause}. Check that it is whole.") from None


def load_rank_file(tokenizer: TokenizerLike, pattern: str) -> "PreTrainedTokenizerBase":
    """Open a tokenizer for which the user named a pattern. Only a rank file lacks its own."""
    path = locate(tokenizer) if is_location(tokenizer) else None
    if path is None or not path.is_file() or sniff(path) != "tiktoken":
        raise DataprepError(f"{tokenizer_name(tokenizer)} has its own pattern. `pattern` is for rank files: drop it.")

    from hf_dataprep.tokenizer.mana import ManaTokenizer

    return ManaTokenizer(spec=read_spec(path, pattern))


def _from_processor(processor: object) -> "PreTrainedTokenizerBase":
    """Its tokenizer, with the processor's chat template, which is the one that the model was trained with."""
    tokenizer: PreTrainedTokenizerBase | None = getattr(processor, "tokenizer", None)
    if tokenizer is None:
        raise DataprepError(f"The {type(processor).__name__} has no tokenizer. Pass the model's tokenizer.")
    template = getattr(processor, "chat_template", None)
    if template and template != tokenizer.chat_template:
        tokenizer = copy.copy(tokenizer)
        tokenizer.chat_template = template
    return tokenizer


def _from_tiktoken(encoding: object) -> "PreTrainedTokenizerBase":
    from hf_dataprep.tokenizer.mana import ManaTokenizer

    fields = vars(encoding)  # tiktoken has no public way to these
    spec = spec_from_ranks(fields["_mergeable_ranks"], fields["_pat_str"], fields["_special_tokens"])
    return ManaTokenizer(spec=spec)


def _from_json(serialized: str) -> "PreTrainedTokenizerBase":
    from tokenizers import Tokenizer
    from transformers import PreTrainedTokenizerFast

    settings = usual_settings(json.loads(serialized))
    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(serialized), **settings)


def _from_folder(folder: Path) -> "PreTrainedTokenizerBase":
    config_file = folder / "tokenizer_config.json"
    if config_file.is_file() and "mana_format_version" in read_json(config_file):
        from hf_dataprep.tokenizer.mana import ManaTokenizer

        tokenizer = ManaTokenizer.from_pretrained(folder)
        tokenizer.encode("a")  # its engine is built on first use, which is when damage shows
        return tokenizer

    if (folder / tekken.FILE_NAME).is_file():
        return _from_tekken_folder(folder)

    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder, trust_remote_code=False, mistral_format=False)


def _from_tekken_folder(folder: Path) -> "PreTrainedTokenizerBase":
    """A `tokenizer.json` beside the tekken file may have a fine-tune's added tokens, so it gives the vocabulary."""
    file = folder / tekken.FILE_NAME
    content = tekken.read_content(file)
    if not (folder / "tokenizer.json").is_file():
        return _from_tekken(content, file)

    from transformers import TokenizersBackend  # `AutoTokenizer` would import mistral-common

    tokenizer = TokenizersBackend.from_pretrained(folder)
    tokenizer.init_kwargs[tekken.HEADER_KEY] = tekken.header_of(content, file)
    return tokenizer


def _from_tekken(content: tekken.Content, file: Path) -> "PreTrainedTokenizerBase":
    from transformers import TokenizersBackend

    spec = tekken.spec_of(content, file)
    special_tokens = tekken.special_tokens_of(content)
    settings: dict[str, object] = {key: token for key, token in tekken.NAMED_TOKENS.items() if token in special_tokens}
    settings[tekken.HEADER_KEY] = tekken.header_of(content, file)
    with tempfile.TemporaryDirectory() as folder:  # transformers would copy an object, which takes twice as long
        converted = Path(folder, "tokenizer.json")
        converted.write_text(json.dumps(spec), encoding="utf-8")
        return TokenizersBackend(
            tokenizer_file=str(converted), vocab_file=str(file), chat_template=tekken.template_beside(file), **settings
        )


def _from_file(file: Path) -> "PreTrainedTokenizerBase":
    kind = sniff(file)
    if kind in ("json", "tekken"):
        content = json.loads(file.read_bytes())  # whatever its encoding
        return _from_tekken(content, file) if tekken.is_tekken(content) else _from_json(json.dumps(content))
    if kind == "sentencepiece":
        if not transformers_converts_rightly():
            return convert(file)

        from transformers import TokenizersBackend

        with tempfile.TemporaryDirectory() as folder:  # `LlamaTokenizer` gets white space wrong; this route does not
            shutil.copyfile(file, Path(folder, "tokenizer.model"))
            return TokenizersBackend.from_pretrained(folder)

    from hf_dataprep.tokenizer.mana import ManaTokenizer

    return ManaTokenizer(spec=read_spec(file))


def serialize(tokenizer: "PreTrainedTokenizerBase") -> str | None:
    """The `tokenizer.json` that alone decides a loaded tokenizer's ids, if there is one."""
    if isinstance(kept := getattr(tokenizer, "serialized", None), str):  # by a snapshot
        return kept
    spec = getattr(tokenizer, "spec", None)
    if isinstance(spec, dict):
        return json.dumps(spec)
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is None:
        return None
    # Truncation and padding are left over from the last call. They come first, so the rest need not be parsed.
    _, key, rest = backend.to_str().partition('"added_tokens":')
    return '{"version":"1.0","truncation":null,"padding":null,' + key + rest


class PlainFolder(NamedTuple):
    """What encoding needs of a saved Mana tokenizer."""

    serialized: str
    eos_token: str | None
    split_special_tokens: bool


def read_plain_folder(tokenizer: TokenizerLike) -> PlainFolder | None:
    """Read a folder directly, if transformers would use its files as they are. That spares the slow import."""
    if not is_location(tokenizer):
        return None
    folder = locate(tokenizer)
    if not (folder / "tokenizer_config.json").is_file():
        return None
    config = read_json(folder / "tokenizer_config.json")
    is_plain = (
        config.get("mana_format_version") == FORMAT_VERSION
        and config.get("tokenizer_class") in _GENERIC_CLASSES
        and isinstance(config.get("eos_token", ""), str)
        and (folder / "tokenizer.json").is_file()
    )
    if not is_plain:
        return None
    serialized = json.dumps(read_json(folder / "tokenizer.json"))
    return PlainFolder(serialized, config.get("eos_token"), bool(config.get("split_special_tokens")))


def digest(serialized: str) -> str:
    return f"xxh3-128:{xxhash.xxh3_128_hexdigest(serialized.encode())}"
