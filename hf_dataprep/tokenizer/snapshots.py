"""A tokenizer as transformers opened it once, kept on disk so that later jobs need not import transformers and torch.

`AutoTokenizer` rebuilds some tokenizers from code, so their files alone do not give their ids. What it made of them is
kept under the content of those files and the versions of the libraries. A Mana folder needs no transformers at all.
"""

import json
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import msgspec
import xxhash
from tokenizers import AddedToken, Tokenizer

from hf_dataprep.core.cache import cached_bytes
from hf_dataprep.io.guard import read_json
from hf_dataprep.remote.spec import FORMAT_VERSION
from hf_dataprep.tokenizer import tekken
from hf_dataprep.tokenizer.loading import FILE_PATTERNS, load_tokenizer, locate, serialize
from hf_dataprep.tokenizer.options import TokenizerLike, is_location
from hf_dataprep.tokenizer.patterns import PROBES

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_LAYOUT_VERSION = 1
_BESIDE_A_FILE = ("chat_template.jinja", "chat_template.json", "tokenizer_config.json")
_GENERIC_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend")
_ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
_FILES_THAT_ADD = ("added_tokens.json", "special_tokens_map.json", "additional_chat_templates")


@dataclass
class TokenizerSnapshot:
    """It has those attributes of a transformers tokenizer that encoding and packing use."""

    serialized: str  # a `tokenizer.json` that alone gives the ids
    class_name: str
    chat_template: str | dict[str, str] | None
    special_tokens_map: dict[str, Any]
    all_special_tokens: list[str]
    added_tokens: list[tuple[int, str, bool]]  # the id, the text, and whether it is special
    bos_token_id: int | None
    eos_token_id: int | None
    split_special_tokens: bool
    vocab_size: int
    length: int
    init_kwargs: dict[str, Any]  # only the header of its tekken file
    name_or_path: str = ""
    vocab_file: str | None = None

    def __len__(self) -> int:
        return self.length

    @property
    def added_tokens_decoder(self) -> dict[int, AddedToken]:
        return {token_id: AddedToken(text, special=is_special) for token_id, text, is_special in self.added_tokens}

    def get_vocab(self) -> dict[str, int]:
        return self._vocabulary

    def convert_ids_to_tokens(self, token_id: int) -> str | None:
        return next((token for token, its_id in self._vocabulary.items() if its_id == token_id), None)

    @cached_property
    def _vocabulary(self) -> dict[str, int]:
        stored = msgspec.json.decode(self.serialized, type=_VocabularyFile).model.vocab
        own = stored if isinstance(stored, dict) else {token: token_id for token_id, (token, _) in enumerate(stored)}
        return own | {text: token_id for token_id, text, _ in self.added_tokens}


class _Model(msgspec.Struct):
    vocab: dict[str, int] | list[tuple[str, float]]


class _VocabularyFile(msgspec.Struct):
    """Reading only this much of a `tokenizer.json` skips its merges."""

    model: _Model


def load_quickly(given: TokenizerLike) -> "PreTrainedTokenizerBase":
    """`load_tokenizer`, for callers that need no more than a snapshot has. It gives one wherever that will do."""
    if isinstance(given, TokenizerSnapshot):
        return cast("PreTrainedTokenizerBase", given)
    if not is_location(given):
        return load_tokenizer(given)

    path = locate(given)
    loaded = None

    def make() -> bytes:
        nonlocal loaded
        snapshot = _snapshot_of_mana_folder(path)
        if snapshot is None:
            loaded = load_tokenizer(given)
            snapshot = _snapshot_of(loaded)
        return msgspec.msgpack.encode(snapshot)

    key = ("tokenizer", _LAYOUT_VERSION, version("transformers"), version("tokenizers"), content_of(path))
    snapshot = msgspec.msgpack.decode(cached_bytes(key, make), type=TokenizerSnapshot | None)
    if snapshot is None:
        return loaded or load_tokenizer(given)
    snapshot.name_or_path = str(path) if path.is_dir() else ""
    if snapshot.vocab_file is not None:
        snapshot.vocab_file = str(path / snapshot.vocab_file if path.is_dir() else path)
    return cast("PreTrainedTokenizerBase", snapshot)


def content_of(path: Path) -> list[tuple[str, str]]:
    """The name and the digest of each file that decides what the tokenizer at `path` does."""
    if path.is_file():
        files = [path, *(path.with_name(name) for name in _BESIDE_A_FILE)]
    else:
        files = sorted({file for pattern in [*FILE_PATTERNS, "*/*.jinja"] for file in path.glob(pattern)})
    return [(file.name, xxhash.xxh3_128_hexdigest(file.read_bytes())) for file in files if file.is_file()]


def _snapshot_of_mana_folder(folder: Path) -> TokenizerSnapshot | None:
    """Straight from its files. None unless transformers would use those as they are."""
    config_file = folder / "tokenizer_config.json"
    config = read_json(config_file) if config_file.is_file() else {}
    is_mana = config.get("mana_format_version") == FORMAT_VERSION and config.get("tokenizer_class") in _GENERIC_CLASSES
    if not is_mana or any((folder / name).exists() for name in _FILES_THAT_ADD):
        return None
    template_file = folder / "chat_template.jinja"
    try:
        template = template_file.read_text(encoding="utf-8") if template_file.is_file() else None
        serialized = json.dumps(read_json(folder / "tokenizer.json"))
        backend = Tokenizer.from_str(serialized)
    except Exception:  # `tokenizers` raises nothing narrower, and `load_tokenizer` will explain the damage
        return None

    added = [(at, token.content, token.special) for at, token in sorted(backend.get_added_tokens_decoder().items())]
    special_ids = {text: token_id for token_id, text, is_special in added if is_special}
    named = {role: config[role] for role in _ROLES if config.get(role)}
    others = config.get("extra_special_tokens") or config.get("additional_special_tokens") or []
    has_other_roles = any(key.endswith("_token") and key not in _ROLES for key in config)
    if has_other_roles or not isinstance(others, list) or "chat_template" in config:
        return None
    special_tokens = [*named.values(), *others]
    adds_tokens = not set(config.get("added_tokens_decoder") or ()) <= {str(token_id) for token_id, _, _ in added}
    if adds_tokens or not all(isinstance(token, str) and token in special_ids for token in special_tokens):
        return None

    ids = backend.get_vocab().values()
    return TokenizerSnapshot(
        serialized=serialized,
        class_name="ManaTokenizer",
        chat_template=template,
        special_tokens_map=named,
        all_special_tokens=list(dict.fromkeys(special_tokens)),
        added_tokens=added,
        bos_token_id=special_ids.get(named.get("bos_token")),
        eos_token_id=special_ids.get(named.get("eos_token")),
        split_special_tokens=bool(config.get("split_special_tokens")),
        vocab_size=1 + max(ids, default=-1),
        length=len(ids),
        init_kwargs={},
    )


def _snapshot_of(tokenizer: "PreTrainedTokenizerBase") -> TokenizerSnapshot | None:
    """None for a tokenizer whose class does more than its `tokenizer.json` says."""
    serialized = serialize(tokenizer)
    if serialized is None or not _file_gives_the_ids(tokenizer, serialized):
        return None
    header = tokenizer.init_kwargs.get(tekken.HEADER_KEY)
    vocabulary_file = getattr(tokenizer, "vocab_file", None)
    snapshot = TokenizerSnapshot(
        serialized=serialized,
        class_name=type(tokenizer).__name__,
        chat_template=tokenizer.chat_template,
        special_tokens_map=dict(tokenizer.special_tokens_map),
        all_special_tokens=list(tokenizer.all_special_tokens),
        added_tokens=[(at, token.content, token.special) for at, token in tokenizer.added_tokens_decoder.items()],
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        split_special_tokens=bool(tokenizer.split_special_tokens),
        vocab_size=tokenizer.vocab_size,
        length=len(tokenizer),
        init_kwargs={tekken.HEADER_KEY: header} if header else {},
        vocab_file=Path(vocabulary_file).name if vocabulary_file else None,
    )
    return snapshot if snapshot.get_vocab() == tokenizer.get_vocab() else None


def _file_gives_the_ids(tokenizer: "PreTrainedTokenizerBase", serialized: str) -> bool:
    backend = Tokenizer.from_str(serialized)
    texts = [*PROBES, " ".join(tokenizer.all_special_tokens[:3])]
    for adds, as_text in [(True, False), (True, True), (False, False), (False, True)]:
        backend.encode_special_tokens = as_text
        expected = tokenizer(texts, add_special_tokens=adds, split_special_tokens=as_text, verbose=False)["input_ids"]
        if [backend.encode(text, add_special_tokens=adds).ids for text in texts] != expected:
            return False
    return True
