"""The Mana tokenizer: a `PreTrainedTokenizer` over a byte-level `tokenizer.json`.

That file defines the ids, so they are the same with `hf_dataprep`, without it, and as a standard fast tokenizer.
"""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import transformers
from transformers import AddedToken, BatchEncoding, PreTrainedTokenizer

from .errors import DataprepError
from .mana_backend import Backend, Keywords, TextInput
from .spec import (
    FORMAT_VERSION,
    LOADING_CONFIG,
    Spec,
    added_token,
    copy_tokenizer_code,
    is_byte_level,
    pattern_of,
    portable_config,
    unspell,
    usual_settings,
    with_added_tokens,
)

AllowedTokens = frozenset[str] | None  # the special tokens to read in text, or None for all

_IS_TRANSFORMERS_4 = transformers.__version__.startswith("4.")
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
# Kept outside the tokenizers, so that using one changes neither its pickle nor its `.map` fingerprint.
_BACKENDS: WeakKeyDictionary["ManaTokenizer", dict[AllowedTokens, Backend]] = WeakKeyDictionary()


class ManaTokenizer(PreTrainedTokenizer):
    """`hf_dataprep.ManaTokenizer` gives the same ids faster, and can also import, export and train.

    Every encoding method takes `allowed_special`: "all" (the default) reads special tokens in the text, "none" reads
    them as plain text, "none_raise" refuses them, and a set reads just those.
    """

    vocab_files_names: ClassVar = {"tokenizer_file": "tokenizer.json"}
    model_input_names: ClassVar = ["input_ids", "attention_mask"]
    _backend_class = Backend

    def __init__(self, tokenizer_file: str | None = None, *, spec: Spec | None = None, **kwargs: object) -> None:
        version = kwargs.get("mana_format_version", FORMAT_VERSION)
        if version != FORMAT_VERSION:
            raise DataprepError(f"This tokenizer has format {version}; we read {FORMAT_VERSION}. Upgrade hf_dataprep.")
        if spec is None:
            if tokenizer_file is None:
                raise DataprepError(
                    "There is no tokenizer.json. Use from_pretrained, from_file or hf_dataprep.train_tokenizer."
                )
            spec = json.loads(Path(tokenizer_file).read_text(encoding="utf-8-sig"))
        if not is_byte_level(spec):
            raise DataprepError(f"{tokenizer_file} is not a byte-level BPE tokenizer.")

        # The base class reads the vocabulary while it sets itself up.
        self._spec = spec
        self._vocabulary: dict[str, int] = spec["model"]["vocab"]
        self._tokens = {token_id: token for token, token_id in self._vocabulary.items()}
        self._added_tokens_decoder = {
            token["id"]: AddedToken(token["content"], **{flag: token[flag] for flag in _FLAGS})
            for token in spec["added_tokens"]
        }

        settings: dict[str, object] = {"padding_side": "right", "truncation_side": "right"}
        is_from_folder = "name_or_path" in kwargs  # whose config has the settings
        if not is_from_folder:
            settings.update(usual_settings(spec))
        settings.update(kwargs)
        if _IS_TRANSFORMERS_4:
            settings = portable_config(settings)
        for name in ("vocab_file", "backend"):  # in the config of a fast tokenizer
            settings.pop(name, None)
        super().__init__(**settings)

    # The vocabulary

    @property
    def spec(self) -> Spec:
        """The content of `tokenizer.json`, with the tokens added since."""
        tokens = [
            added_token(token_id, token.content, **_flags_of(token))
            for token_id, token in self._added_tokens_decoder.items()
        ]
        return with_added_tokens(self._spec | {"truncation": None, "padding": None}, tokens)

    @property
    def pattern(self) -> str | None:
        return pattern_of(self._spec)

    @property
    def vocab_size(self) -> int:
        """Everything that it was trained or saved with, special tokens included."""
        added_ids = [token["id"] for token in self._spec["added_tokens"]]
        return 1 + max([max(self._tokens), *added_ids])

    def get_vocab(self) -> dict[str, int]:
        return self._vocabulary | self._added_tokens_encoder

    def _special_token_texts(self) -> list[str]:
        return [token.content for token in self.added_tokens_decoder.values() if token.special]

    def _update_total_vocab_size(self) -> None:
        """One more than the highest id. The base class counts the tokens, which is too few where the ids have gaps."""
        self.total_vocab_size = 1 + max([self.vocab_size - 1, *self._added_tokens_decoder])

    def _add_tokens(self, new_tokens: Sequence[str | AddedToken] | None, special_tokens: bool = False) -> int:
        """Returns how many tokens got a new id."""
        self._update_total_vocab_size()  # transformers 4 and 5.0 add tokens before they have set the length
        first_new_id = next_id = len(self)
        for token in new_tokens or ():
            text = str(token)
            if not text:
                continue
            if text in self._added_tokens_encoder:
                token_id = self._added_tokens_encoder[text]
            elif text not in self._vocabulary:
                token_id = next_id
                next_id += 1
            elif unspell(text) == text.encode():
                token_id = self._vocabulary[text]
            else:
                raise DataprepError(
                    f"{text!r} cannot be added: tokenizer.json already uses that spelling for other bytes."
                )
            self._register(token, token_id, special_tokens)
        _BACKENDS.pop(self, None)
        self._update_trie()
        self._update_total_vocab_size()
        return next_id - first_new_id

    def _register(self, token: str | AddedToken, token_id: int, as_special: bool) -> None:
        """Make it an added token, or update the one that it is. A special token stays special."""
        text = str(token)
        known = self._added_tokens_decoder.get(token_id)
        is_listed = text in self.all_special_tokens
        is_special = bool(
            as_special or is_listed or getattr(token, "special", False) or getattr(known, "special", False)
        )
        if isinstance(token, AddedToken):
            flags = _flags_of(token)
        else:
            flags = _flags_of(known or AddedToken(text, normalized=not is_special))
        flags["special"] = is_special

        self._added_tokens_encoder[text] = token_id
        self._added_tokens_decoder[token_id] = AddedToken(text, **flags)
        if is_special and not is_listed:
            self._listed_special_tokens().append(text)

    def _listed_special_tokens(self) -> list[str | AddedToken]:
        if hasattr(self, "_extra_special_tokens"):
            return self._extra_special_tokens
        return self._special_tokens_map["additional_special_tokens"]  # transformers 4

    # Encoding

    def apply_chat_template(self, conversation: object, *args: object, **options: Any) -> Any:
        # The base class hands only `tokenizer_kwargs` on to the encoding. It finds the answers' mask from offsets.
        for_encoding = {"keep_encodings": options.get("return_assistant_tokens_mask")}
        if "allowed_special" in options:
            for_encoding["allowed_special"] = options.pop("allowed_special")
        options["tokenizer_kwargs"] = for_encoding | (options.get("tokenizer_kwargs") or {})
        return super().apply_chat_template(conversation, *args, **options)

    def batch_encode(self, texts: Sequence[str], padding: bool | str = True, **options: object) -> BatchEncoding:
        """int64 tensors `input_ids` and `attention_mask`, padded on `padding_side`; lists without padding."""
        if isinstance(texts, str):
            raise DataprepError("batch_encode takes a list of texts, not one string.")
        options.setdefault("return_tensors", "pt" if padding else None)
        batch = self(list(texts), padding=padding, **options)
        if options["return_tensors"] == "pt":  # torch makes floats of empty lists
            batch.data = {name: values.long() for name, values in batch.items()}
        return batch

    def tokenize(self, text: str, **options: object) -> list[str]:
        options.setdefault("add_special_tokens", False)
        return self.convert_ids_to_tokens(self.encode(text, **options))

    def num_special_tokens_to_add(self, pair: bool = False) -> int:
        return self._backend(allowed=None).library.tokens_added(pair)

    def _encode_plus(self, text: TextInput, text_pair: TextInput | None = None, **options: object) -> BatchEncoding:
        choice = self._pop_special_token_choice(options)
        if choice == "none_raise":
            _refuse_special([text, text_pair], self._special_token_texts())
        return self._backend(self._allowed_tokens(choice)).encode(self, text, text_pair, options)

    def _batch_encode_plus(self, batch_text_or_text_pairs: Sequence[TextInput], **options: object) -> BatchEncoding:
        """Only transformers 4 calls this."""
        return self._encode_plus(list(batch_text_or_text_pairs), None, **options)

    def _pop_special_token_choice(self, options: Keywords) -> str | Iterable[str]:
        """`allowed_special`, or else what transformers' own `split_special_tokens` comes to."""
        allowed_special = options.pop("allowed_special", None)
        as_text = options.pop("split_special_tokens", None)
        if allowed_special is not None:
            return allowed_special
        if as_text is None:
            as_text = self.split_special_tokens
        return "none" if as_text else "all"

    def _allowed_tokens(self, choice: str | Iterable[str]) -> AllowedTokens:
        if choice == "all":
            return None
        if choice in ("none", "none_raise"):
            return frozenset()
        allowed = frozenset(choice)
        if not allowed.issubset(self._special_token_texts()):
            raise DataprepError(f'allowed_special is "all", "none", "none_raise" or special tokens; got {choice!r}.')
        return allowed

    def _backend(self, allowed: AllowedTokens) -> Backend:
        backends = _BACKENDS.setdefault(self, {})
        if allowed not in backends:
            backends[allowed] = self._backend_class(self.spec, allowed)
        return backends[allowed]

    # Tokens, ids and text

    def _convert_token_to_id(self, token: str) -> int | None:
        unknown_id = self._added_tokens_encoder.get(str(self.unk_token))
        return self._vocabulary.get(token, unknown_id)

    def _convert_id_to_token(self, index: int) -> str | None:
        return self._tokens.get(index)

    def _decode(self, *arguments: object, **options: object) -> str:
        if _IS_TRANSFORMERS_4:  # which would put spaces around added tokens
            options.setdefault("spaces_between_special_tokens", False)
        return super()._decode(*arguments, **options)

    def convert_tokens_to_string(self, tokens: Sequence[str | None]) -> str:
        """Invalid UTF-8 is replaced. An id that has no token, such as a padded embedding's, gives nothing."""
        added = self._added_tokens_encoder
        token_bytes = (token.encode() if token in added else unspell(token) for token in tokens if token)
        return b"".join(token_bytes).decode(errors="replace")

    # Saving

    def push_to_hub(self, repo_id: str, *, private: bool | None = None, **options: Any) -> str | None:
        """A new repository is private unless `private=False`."""
        return super().push_to_hub(repo_id, private=private is not False, **options)

    def save_vocabulary(self, save_directory: str, filename_prefix: str | None = None) -> tuple[str]:
        name = f"{filename_prefix}-tokenizer.json" if filename_prefix else "tokenizer.json"
        path = Path(save_directory, name)
        path.write_text(json.dumps(self.spec, ensure_ascii=False), encoding="utf-8")
        return (str(path),)

    def _save_pretrained(
        self, save_directory: str, file_names: tuple[str, ...], filename_prefix: str | None = None, **_: object
    ) -> tuple[str, ...]:
        """Add this code, and amend the config that the base class has just written, so that it opens without too."""
        config_file = Path(file_names[0])
        config = portable_config(json.loads(config_file.read_text(encoding="utf-8")) | LOADING_CONFIG)
        for name in ("backend", "is_local", "local_files_only"):  # these tell only how this object was loaded
            config.pop(name, None)
        content = json.dumps(config, indent=2, sort_keys=True, ensure_ascii=False)
        config_file.write_text(content + "\n", encoding="utf-8", newline="\n")
        copy_tokenizer_code(save_directory)
        return file_names + self.save_vocabulary(save_directory, filename_prefix)


def _flags_of(token: AddedToken) -> dict[str, bool]:
    return {flag: getattr(token, flag) for flag in _FLAGS}


def _refuse_special(texts: object, special_tokens: Sequence[str]) -> None:
    """`texts` is a text, or lists of them to any depth."""
    if isinstance(texts, list | tuple):
        for text in texts:
            _refuse_special(text, special_tokens)
    elif isinstance(texts, str):
        found = [token for token in special_tokens if token in texts]
        if found:
            raise DataprepError(f'The text holds the special token {min(found)}. Pass allowed_special="all" or "none".')
