"""Which chat format a tokenizer is for, and the template that encodes it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hf_dataprep.chat.choices import TOOLS, Learn, TemplateName
from hf_dataprep.chat.jinja.template import JinjaTemplate
from hf_dataprep.chat.media_layouts import MARKERS, PIXTRAL_TOKENS
from hf_dataprep.chat.messages import Fields
from hf_dataprep.chat.mistral.template import MistralTemplate
from hf_dataprep.chat.mistral.versions import detect_format
from hf_dataprep.chat.reading import ChatReader
from hf_dataprep.chat.template import Template, added_ids, special_ids
from hf_dataprep.errors import DataprepError, suggest
from hf_dataprep.io.location import PathOrUrl
from hf_dataprep.io.small_files import label_of, read_text
from hf_dataprep.tokenizer.loading import TokenizerLike, load_tokenizer
from hf_dataprep.tokenizer.snapshots import load_quickly

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


_OWN_TEMPLATE: TemplateName = "chat_template"  # stands for the tokenizer's Jinja template
NO_TEMPLATE = "The tokenizer is not Mistral's, and has no chat template. Give `chat_template`, or `template`."
_JINJA = re.compile(r"\{[{%]")


@dataclass(frozen=True, kw_only=True)
class TemplateChoice:
    """How a row becomes ids and labels, as the user chose it. Where that is None, the tokenizer tells."""

    reader: ChatReader
    name: TemplateName | None
    jinja: str | None  # `TOOLS`, or its text, so that caches follow that and not a file's name
    arguments: Fields
    allowed_special: Sequence[str]
    learn: Learn

    def name_for(self, tokenizer: "PreTrainedTokenizerBase") -> TemplateName | None:
        if self.name is None and self.jinja == TOOLS:  # Mistral's formats have tools of their own, but for the first
            detected = detect_template(tokenizer)
            return detected if detected and detected != "v1" else _OWN_TEMPLATE
        return self.name or (_OWN_TEMPLATE if self.jinja else detect_template(tokenizer))

    def sources_for(self, tokenizer: "PreTrainedTokenizerBase") -> dict[str, str]:
        """The Jinja templates that chats are rendered with, by transformers' names. Mistral's formats have none."""
        if self.name_for(tokenizer) != _OWN_TEMPLATE:
            return {}
        if self.jinja == TOOLS:
            return tools_template(tokenizer)
        sources = self.jinja or tokenizer.chat_template or {}
        return dict(sources) if isinstance(sources, Mapping) else {"default": sources}

    def build(self, tokenizer: "PreTrainedTokenizerBase", name: TemplateName, puts_images_first: bool) -> Template[Any]:
        allowed = self.allowed_tokens(tokenizer)
        if name == _OWN_TEMPLATE:
            return JinjaTemplate(tokenizer, self.sources_for(tokenizer), self.arguments, allowed)
        return MistralTemplate(tokenizer, name, puts_images_first, self.arguments, allowed)

    def allowed_tokens(self, tokenizer: "PreTrainedTokenizerBase") -> list[str]:
        """The special tokens that text may give. Those of a media layout it never may."""
        names = list(self.allowed_special)
        known = special_ids(tokenizer).keys() - {*MARKERS, *PIXTRAL_TOKENS}
        if names == ["all"]:
            return sorted(known)
        for name in names:
            if name not in known and name not in added_ids(tokenizer).keys() - {*MARKERS, *PIXTRAL_TOKENS}:
                raise DataprepError(
                    f"`allowed_special`: {name!r} is not a special token that text may give.{suggest(name, known)}"
                )
        return names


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
    return _OWN_TEMPLATE if tokenizer.chat_template else None


def tools_template(tokenizer: "PreTrainedTokenizerBase") -> dict[str, str]:
    """The tokenizer's templates by name, with tool use added if they have none."""
    if not tokenizer.chat_template:
        raise DataprepError("The tokenizer has no chat template to add tools to. Give `chat_template` a file.")
    return JinjaTemplate(tokenizer, tokenizer.chat_template, {}, ()).with_tool_use()


def read_jinja(given: PathOrUrl) -> str:
    """A template from its text or its file. `TOOLS` stays as it is, since it depends on the tokenizer."""
    if given == TOOLS:
        return TOOLS
    text = given if isinstance(given, str) and _JINJA.search(given) else read_text(given)
    if not _JINJA.search(text) or text.lstrip().startswith(('{"', "{\n")):
        raise DataprepError(f"{label_of(given)} is not a Jinja template. Give a file that holds only the template.")
    return text
