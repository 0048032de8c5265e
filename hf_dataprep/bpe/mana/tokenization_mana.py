"""The Mana tokenizer: a `PreTrainedTokenizer` over a byte-level `tokenizer.json`.

That file defines the ids, so they are the same with `hf_dataprep`, without it, and as a standard fast tokenizer.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

from transformers import AddedToken, BatchEncoding, PreTrainedTokenizer

from .mana_backend import Backend
from .spec import (
    FORMAT_VERSION,
    LOADING_CONFIG,
    DataprepError,
    Spec,
    added_token,
    is_byte_level,
    pattern_of,
    unspell,
    usual_settings,
    with_added_tokens,
)

_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
# Kept outside the tokenizers, so that using one changes neither its pickle nor its `.map` fingerprint.
_BACKENDS: WeakKeyDictionary[Any, dict[frozenset[str] | None, Backend]] = WeakKeyDictionary()


def _package(module: str) -> Any:
    try:
        return import_module(f"hf_dataprep.bpe.{module}")
    except ImportError:
        raise ImportError("Training, importing and exporting need the hf_dataprep package. Install it.") from None


class ManaTokenizer(PreTrainedTokenizer):
    """Get one from `hd.train_tokenizer`, `from_pretrained` or `from_file`.

    Every encoding method takes `allowed_special`: "all" (the default) reads special tokens in the text, "none" reads
    them as plain text, "none_raise" refuses them, and a set reads just those.

    Example:
        tokenizer = hd.ManaTokenizer.from_pretrained("my-tokenizer")
        tokenizer.batch_encode(["سلام دنیا", "<|end|> is text here"], allowed_special="none")
    """

    vocab_files_names: ClassVar = {"tokenizer_file": "tokenizer.json"}
    model_input_names: ClassVar = ["input_ids", "attention_mask"]

    def __init__(self, tokenizer_file: str | None = None, *, spec: Spec | None = None, **kwargs: Any) -> None:
        if (version := kwargs.get("mana_format_version", FORMAT_VERSION)) != FORMAT_VERSION:
            raise DataprepError(f"This tokenizer has format {version}; we read {FORMAT_VERSION}. Upgrade hf_dataprep.")
        if spec is None and tokenizer_file is None:
            raise DataprepError(
                "There is no tokenizer.json. Use from_pretrained, from_file or hf_dataprep.train_tokenizer."
            )
        self._spec = spec or json.loads(Path(str(tokenizer_file)).read_text(encoding="utf-8-sig"))
        if not is_byte_level(self._spec):
            raise DataprepError(f"{tokenizer_file} is not a byte-level BPE tokenizer.")
        self._vocabulary: dict[str, int] = self._spec["model"]["vocab"]
        self._tokens = {token_id: token for token, token_id in self._vocabulary.items()}
        self._added_tokens_decoder = {
            token["id"]: AddedToken(token["content"], **{flag: token[flag] for flag in _FLAGS})
            for token in self._spec["added_tokens"]
        }
        defaults = {} if "name_or_path" in kwargs else usual_settings(self._spec)
        kwargs = {name: value for name, value in kwargs.items() if name not in ("vocab_file", "backend")}
        super().__init__(**{"padding_side": "right", "truncation_side": "right"} | defaults | kwargs)

    @classmethod
    def from_file(
        cls, file: Any, *, pattern: str | None = None, special_tokens: Mapping[str, int] | None = None
    ) -> Any:
        """Import a `tokenizer.json`, a `.model` file, or a rank file with its pattern ("qwen") and special ids."""
        return cls(spec=_package("formats").read_spec(file, pattern, special_tokens))

    def export(self, file: Any, *, overwrite: bool = False) -> Path:
        """Write a `.json`, `.tiktoken` or `.model` file, or say why that format cannot give the same ids."""
        return Path(_package("formats").write_spec(self.spec, file, overwrite))

    def train_new_from_iterator(
        self,
        text_iterator: Iterable[str | Iterable[str]],
        vocab_size: int,
        length: int | None = None,
        new_special_tokens: Sequence[str] | None = None,
        special_tokens_map: Mapping[str, str] | None = None,
        **options: Any,
    ) -> Any:
        """Train on texts, or batches of them, with this one's pattern and special tokens. See `hd.train_tokenizer`."""

        def renamed(token: str) -> str:
            return (special_tokens_map or {}).get(token, token)

        rows = ({"text": text} for item in text_iterator for text in ([item] if isinstance(item, str) else item))
        special = [renamed(token.content) for token in self.added_tokens_decoder.values() if token.special]
        options = {"pattern": self.pattern, "special_tokens": [*special, *(new_special_tokens or ())]} | options
        spec = _package("training").train_tokenizer(rows, vocab_size, **options).spec
        settings = {name: renamed(token) for name, token in self.special_tokens_map.items()}
        settings |= {name: getattr(self, name) for name in ("padding_side", "truncation_side", "model_max_length")}
        template = self.chat_template
        for old, new in (special_tokens_map or {}).items():
            template = template.replace(old, new) if isinstance(template, str) else template
        return type(self)(spec=spec, chat_template=template, **settings)

    @property
    def spec(self) -> Spec:
        """The content of `tokenizer.json`, with the tokens added since."""
        tokens = [
            added_token(token_id, token.content, **{flag: getattr(token, flag) for flag in _FLAGS})
            for token_id, token in self._added_tokens_decoder.items()
        ]
        return with_added_tokens(self._spec | {"truncation": None, "padding": None}, tokens)

    @property
    def pattern(self) -> str | None:
        return pattern_of(self._spec)

    @property
    def vocab_size(self) -> int:
        """Everything that it was trained or saved with, special tokens included."""
        return 1 + max([max(self._tokens), *(token["id"] for token in self._spec["added_tokens"])])

    def get_vocab(self) -> dict[str, int]:
        return self._vocabulary | self._added_tokens_encoder

    def _update_total_vocab_size(self) -> None:
        self.total_vocab_size = 1 + max([self.vocab_size - 1, *self._added_tokens_decoder])

    def _add_tokens(self, new_tokens: Sequence[Any] | None, special_tokens: bool = False) -> int:
        before = next_id = len(self)
        for token in new_tokens or ():
            text = str(token)
            if text in self._vocabulary and text not in self._added_tokens_encoder and unspell(text) != text.encode():
                raise DataprepError(
                    f"{text!r} cannot be added: tokenizer.json already uses that spelling for other bytes."
                )
            if text and text not in self._added_tokens_encoder and text not in self._vocabulary:
                self._added_tokens_encoder[text], next_id = next_id, next_id + 1  # above any gap in the ids
            if text:
                self._register(token, special_tokens)
        _BACKENDS.pop(self, None)
        self._update_trie()
        self._update_total_vocab_size()
        return next_id - before

    def _register(self, token: Any, as_special: bool) -> None:
        text = str(token)
        token_id = self._added_tokens_encoder.setdefault(text, self._vocabulary.get(text))
        known = self._added_tokens_decoder.get(token_id)
        special = (
            as_special or text in self.all_special_tokens or any(getattr(one, "special", 0) for one in (token, known))
        )
        source = token if isinstance(token, AddedToken) else known or AddedToken(text, normalized=not special)
        flags = {flag: getattr(source, flag) for flag in _FLAGS} | {"special": bool(special)}
        self._added_tokens_decoder[token_id] = AddedToken(text, **flags)
        if special and text not in self.all_special_tokens:
            self._extra_special_tokens.append(text)

    def _backend(self, texts: Any, options: dict[str, Any]) -> Backend:
        """Takes the options about special tokens out of `options`."""
        allowed, as_text = options.pop("allowed_special", None), options.pop("split_special_tokens", None)
        if allowed is None:
            allowed = "none" if (self.split_special_tokens if as_text is None else as_text) else "all"
        key = None
        if allowed != "all":
            special = {token.content for token in self._added_tokens_decoder.values() if token.special}
            key = frozenset() if allowed in ("none", "none_raise") else frozenset(allowed)
            if not key <= special:
                raise DataprepError(
                    f'allowed_special is "all", "none", "none_raise" or special tokens; got {allowed!r}.'
                )
            if allowed == "none_raise":
                _refuse_special(texts, special)
        if key not in (backends := _BACKENDS.setdefault(self, {})):
            backends[key] = Backend(self.spec, key)
        return backends[key]

    def _encode_plus(self, text: Any, text_pair: Any = None, **options: Any) -> BatchEncoding:
        return self._backend([text, text_pair], options).encode(self, text, text_pair, options)

    def apply_chat_template(self, conversation: Any, *args: Any, **options: Any) -> Any:
        passed_on = {"allowed_special": options.pop("allowed_special")} if "allowed_special" in options else {}
        passed_on["keep_encodings"] = options.get("return_assistant_tokens_mask")  # the mask is found from offsets
        options["tokenizer_kwargs"] = passed_on | (options.get("tokenizer_kwargs") or {})
        return super().apply_chat_template(conversation, *args, **options)

    def batch_encode(self, texts: Sequence[str], padding: Any = True, **options: Any) -> BatchEncoding:
        """int64 tensors `input_ids` and `attention_mask`, padded on `padding_side`; lists without padding."""
        if isinstance(texts, str):
            raise DataprepError("batch_encode takes a list of texts, not one string.")
        options.setdefault("return_tensors", "pt" if padding else None)
        batch = self(list(texts), padding=padding, **options)
        if options["return_tensors"] == "pt":  # torch makes floats of empty lists
            batch.data = {name: values.long() for name, values in batch.items()}
        return batch

    def tokenize(self, text: str, **options: Any) -> list[str]:
        return list(self.convert_ids_to_tokens(self.encode(text, **{"add_special_tokens": False} | options)))

    def num_special_tokens_to_add(self, pair: bool = False) -> int:
        return int(self._backend(None, {}).tokenizer.num_special_tokens_to_add(pair))

    def _convert_token_to_id(self, token: str) -> int | None:
        return self._vocabulary.get(token, self._added_tokens_encoder.get(str(self.unk_token)))

    def _convert_id_to_token(self, index: int) -> str | None:
        return self._tokens.get(index)

    def convert_tokens_to_string(self, tokens: Sequence[str | None]) -> str:
        """Invalid UTF-8 is replaced. An id that has no token, such as a padded embedding's, gives nothing."""
        added = self._added_tokens_encoder
        pieces = (token.encode() if token in added else unspell(token) for token in tokens if token)
        return b"".join(pieces).decode(errors="replace")

    def push_to_hub(self, repo_id: str, *, private: bool | None = None, **options: Any) -> Any:
        """As `hf_dataprep.push`, where the package is installed. A new repository is private unless `private=False`."""
        try:
            from hf_dataprep import push
        except ImportError:
            return super().push_to_hub(repo_id, private=private is not False, **options)
        options.pop("max_shard_size", None)
        return push(self, repo_id, public=private is False, **options).commit

    def save_vocabulary(self, save_directory: str, filename_prefix: str | None = None) -> tuple[str]:
        path = Path(save_directory, "-".join(filter(None, [filename_prefix, "tokenizer.json"])))
        path.write_text(json.dumps(self.spec, ensure_ascii=False), encoding="utf-8")
        return (str(path),)

    def _save_pretrained(
        self, save_directory: str, file_names: tuple[str, ...], filename_prefix: Any = None, **_: Any
    ) -> Any:
        config_file = Path(file_names[0])
        config = json.loads(config_file.read_text(encoding="utf-8")) | LOADING_CONFIG
        config = {
            name: value for name, value in config.items() if name not in ("backend", "is_local", "local_files_only")
        }
        config_file.write_text(
            json.dumps(config, indent=2, sort_keys=True, ensure_ascii=False) + "\n", encoding="utf-8"
        )
        return file_names + self.save_vocabulary(save_directory, filename_prefix)


def _refuse_special(texts: Any, special: set[str]) -> None:
    if isinstance(texts, list | tuple):
        for text in texts:
            _refuse_special(text, special)
    elif isinstance(texts, str) and (found := sorted(token for token in special if token in texts)):
        raise DataprepError(f'The text holds the special token {found[0]}. Pass allowed_special="all" or "none".')


ManaTokenizer.register_for_auto_class()
