"""Which chat format a tokenizer is for, and the template that encodes it."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from hf_dataprep.chat.jinja.template import JinjaTemplate
from hf_dataprep.chat.media_layouts import MARKERS, PIXTRAL_TOKENS
from hf_dataprep.chat.messages import Fields
from hf_dataprep.chat.mistral.template import MistralTemplate
from hf_dataprep.chat.mistral.versions import detect_format
from hf_dataprep.chat.mistral.versions import tekken_header as tekken_header
from hf_dataprep.chat.options import ChatOptions, TemplateName
from hf_dataprep.chat.template import Template, special_ids
from hf_dataprep.chat.template import added_ids as added_ids
from hf_dataprep.errors import DataprepError, suggest
from hf_dataprep.io.location import PathOrUrl
from hf_dataprep.io.small_files import label_of, read_text
from hf_dataprep.tokenizer.loading import TokenizerLike, load_tokenizer
from hf_dataprep.tokenizer.snapshots import load_quickly

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

OWN_TEMPLATE: TemplateName = "chat_template"  # stands for the tokenizer's Jinja template
NO_TEMPLATE = "The tokenizer is not Mistral's, and has no chat template. Give `chat_template`, or `template`."
_JINJA = re.compile(r"\{[{%]")


def load_chat_tokenizer(tokenizer: TokenizerLike) -> "PreTrainedTokenizerBase":
    """Load any tokenizer argument. transformers' wrapper of `mistral-common` hides its vocabulary, so use its file."""
    return load_tokenizer(getattr(tokenizer, "_tokenizer_path", tokenizer))


def load_for_encoding(tokenizer: TokenizerLike) -> "PreTrainedTokenizerBase":
    """The same, or a snapshot of it where that spares importing transformers."""
    return load_quickly(getattr(tokenizer, "_tokenizer_path", tokenizer))


def detect_template(tokenizer: "PreTrainedTokenizerBase") -> TemplateName | None:
    """The value of the option `template` that suits a tokenizer, or None for a base model's."""
    mistral_format = detect_format(tokenizer)
    if mistral_format is not None:
        return mistral_format
    return OWN_TEMPLATE if tokenizer.chat_template else None


def template_source(tokenizer: "PreTrainedTokenizerBase", given: PathOrUrl | None) -> str | Mapping[str, str] | None:
    """The Jinja template to use: the text or the file that was given, or else the tokenizer's."""
    if given is None:
        own: str | Mapping[str, str] | None = tokenizer.chat_template
        return own
    text = given if isinstance(given, str) and _JINJA.search(given) else read_text(given)
    if not _JINJA.search(text) or text.lstrip().startswith(('{"', "{\n")):
        raise DataprepError(f"{label_of(given)} is not a Jinja template. Give a file that holds only the template.")
    return text


def allowed_tokens(tokenizer: "PreTrainedTokenizerBase", given: str | Sequence[str]) -> list[str]:
    """The special tokens that `allowed_special` names. Those of a media layout can never come from text."""
    names = [given] if isinstance(given, str) else list(given)
    known = special_ids(tokenizer).keys() - {*MARKERS, *PIXTRAL_TOKENS}
    if names == ["all"]:
        return sorted(known)
    for name in names:
        if name not in known and name not in added_ids(tokenizer).keys() - {*MARKERS, *PIXTRAL_TOKENS}:
            raise DataprepError(
                f"`allowed_special`: {name!r} is not a special token that text may give.{suggest(name, known)}"
            )
    return names


def build_template(
    tokenizer: "PreTrainedTokenizerBase",
    options: ChatOptions,
    source: str | Mapping[str, str] | None,
    puts_images_first: bool,
) -> tuple[Template[Any], str | None]:
    """The template that `options.template` names, and the `tokenizer.json` that it encodes with, if there is one."""
    arguments = cast(Fields, options.chat_template_kwargs or {})
    allowed = allowed_tokens(tokenizer, options.allowed_special)
    template: JinjaTemplate | MistralTemplate
    if options.template is None or options.template == OWN_TEMPLATE:
        template = JinjaTemplate(tokenizer, source, arguments, allowed)
    else:
        template = MistralTemplate(tokenizer, options.template, puts_images_first, arguments, allowed)
    return template, template.serialized
