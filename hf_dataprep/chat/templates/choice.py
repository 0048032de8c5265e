"""Which chat format a tokenizer is for."""

import logging
import re
from pathlib import Path
from typing import Any

from hf_dataprep.bpe.loading import is_location, load_tokenizer, locate, serialize
from hf_dataprep.chat.media.layouts import MARKERS, PIXTRAL_TOKENS
from hf_dataprep.chat.templates.mistral import CONTROL_TOKENS, MistralFormat
from hf_dataprep.chat.templates.rendering import Renderer
from hf_dataprep.chat.templates.tokenizing import OwnTemplate, PieceTemplate, Template
from hf_dataprep.errors import DataprepError

logger = logging.getLogger(__name__)
_VERSIONS = {"v1": 1, "v2": 2, "v3": 3, "tekken": 3, "v7": 7}
_V1_FINGERPRINT = {733: "▁[", 16289: "INST", 28705: "▁"}


def load_chat_tokenizer(tokenizer: Any) -> Any:
    """transformers' wrapper of `mistral-common` hides its vocabulary, so that one is loaded from its file."""
    return load_tokenizer(getattr(tokenizer, "_tokenizer_path", tokenizer))


def tekken_file(tokenizer: Any) -> Path | None:
    location = tokenizer if is_location(tokenizer) else getattr(tokenizer, "_tokenizer_path", None)
    path = locate(location) if location else Path(getattr(tokenizer, "name_or_path", None) or "absent")
    path = path / "tekken.json" if path.is_dir() else path
    return path if path.is_file() and "tekken" in path.name else None


def added_ids(tokenizer: Any) -> dict[str, int]:
    return {token.content: token_id for token_id, token in tokenizer.added_tokens_decoder.items()}


def detect_template(tokenizer: Any) -> str:
    added, own = added_ids(tokenizer), str(tokenizer.chat_template or "")
    if own and ("[INST]" not in own or "<<SYS>>" in own or re.search(r"\[(ARGS|CALL_ID)\]", own)):
        return "chat_template"  # another family, a fine-tune with its own format, or a Mistral newer than v7
    if "[INST]" in added:
        is_tekken = added.get("[TOOL_CALLS]") == 9
        if "[SYSTEM_PROMPT]" in own or ("[SYSTEM_PROMPT]" in added and not is_tekken):
            return "v7"
        # v2 and some conversions of v3 have the same vocabulary, but only v3 numbers its tool calls.
        is_v2 = "[control_8]" in added and "call_id" not in own and _token_at(tokenizer, 770) == "[control_768]"
        return "tekken" if is_tekken else "v2" if is_v2 else "v3"
    if all(_token_at(tokenizer, token_id) == token for token_id, token in _V1_FINGERPRINT.items()):
        return "v1"
    if own:
        return "chat_template"
    raise DataprepError(
        "The tokenizer is not Mistral's, and has no chat template. Set its chat_template, or --template."
    )


def _token_at(tokenizer: Any, token_id: int) -> str | None:
    return tokenizer.convert_ids_to_tokens(token_id) if token_id < len(tokenizer) else None


def _faithful(tokenizer: Any) -> Any:
    """`LlamaTokenizer` treats leading white space differently from Mistral's own encoder."""
    if not type(tokenizer).__name__.startswith("LlamaTokenizer"):
        return tokenizer
    folder = Path(tokenizer.name_or_path or "absent")
    for file in [
        getattr(tokenizer, "vocab_file", None),
        folder / "tokenizer.model",
        *folder.glob("tokenizer.model.v*"),
    ]:
        if file and Path(file).is_file():
            rebuilt = load_tokenizer(Path(file))
            rebuilt.add_tokens(
                [token for number, token in tokenizer.added_tokens_decoder.items() if number >= len(rebuilt)]
            )
            if len(rebuilt) == len(tokenizer):
                return rebuilt
    logger.warning(
        "LlamaTokenizer encodes some white space differently from Mistral, and its tokenizer.model was not found. "
        "Pass that file as the tokenizer for exact ids."
    )
    return tokenizer


def build_template(tokenizer: Any, name: str, puts_images_first: bool) -> tuple[Template, str | None]:
    """The template, and the `tokenizer.json` that it encodes with, if there is one."""
    ids = added_ids(tokenizer)
    special = {token.content for token in tokenizer.added_tokens_decoder.values() if token.special}
    special |= ids.keys() & {*tokenizer.all_special_tokens, *MARKERS, *PIXTRAL_TOKENS}
    if name == "chat_template":
        if not tokenizer.chat_template:
            raise DataprepError("The tokenizer has no chat template. Set its chat_template, or choose a --template.")
        variables = {key: str(value) for key, value in tokenizer.special_tokens_map.items()}
        renderer, serialized = Renderer(tokenizer.chat_template, variables, sorted(special)), serialize(tokenizer)
        special_ids = {token: ids[token] for token in sorted(special)}
        return OwnTemplate(renderer, serialized, None if serialized else tokenizer, special_ids), serialized
    controls = {token: ids[token] for token in CONTROL_TOKENS if token in ids}
    ends = {"<s>": tokenizer.bos_token_id, "</s>": tokenizer.eos_token_id}
    controls = {token: token_id for token, token_id in ends.items() if token_id is not None} | controls
    if missing := [token for token in CONTROL_TOKENS[: {"v1": 2, "v7": 6}.get(name, 4)] if token not in controls]:
        raise DataprepError(
            f"Template {name} needs the token {missing[0]}, which the tokenizer lacks. Check --template."
        )
    serialized = serialize(_faithful(tokenizer))
    mistral = MistralFormat(_VERSIONS[name], controls, puts_images_first)
    hidden = frozenset(special | (controls.keys() & ids.keys()))
    return PieceTemplate(mistral, serialized, None if serialized else tokenizer, hidden), serialized
