"""Which chat format a tokenizer is for, and the template that encodes it."""

from typing import TYPE_CHECKING, Any

from hf_dataprep.bpe.loading import load_tokenizer
from hf_dataprep.bpe.tokenizer_like import TokenizerLike
from hf_dataprep.chat.options import TemplateName
from hf_dataprep.chat.templates.interface import Template
from hf_dataprep.chat.templates.jinja.template import JinjaTemplate
from hf_dataprep.chat.templates.mistral.detection import detect_format
from hf_dataprep.chat.templates.mistral.detection import tekken_header as tekken_header
from hf_dataprep.chat.templates.mistral.template import MistralTemplate
from hf_dataprep.chat.templates.tokenizing import added_ids as added_ids
from hf_dataprep.errors import DataprepError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

OWN_TEMPLATE: TemplateName = "chat_template"  # stands for the tokenizer's Jinja template


def load_chat_tokenizer(tokenizer: TokenizerLike) -> "PreTrainedTokenizerBase":
    """Load any tokenizer argument. transformers' wrapper of `mistral-common` hides its vocabulary, so use its file."""
    return load_tokenizer(getattr(tokenizer, "_tokenizer_path", tokenizer))


def detect_template(tokenizer: "PreTrainedTokenizerBase") -> TemplateName:
    """The value of the option `template` that suits a tokenizer."""
    mistral_format = detect_format(tokenizer)
    if mistral_format is not None:
        return mistral_format
    if tokenizer.chat_template:
        return OWN_TEMPLATE
    raise DataprepError(
        "The tokenizer is not Mistral's, and has no chat template. Set its chat_template, or `template`."
    )


def build_template(
    tokenizer: "PreTrainedTokenizerBase", name: TemplateName, puts_images_first: bool
) -> tuple[Template[Any], str | None]:
    """The template of that name, and the `tokenizer.json` that it encodes with, if there is one."""
    template: JinjaTemplate | MistralTemplate
    if name == OWN_TEMPLATE:
        template = JinjaTemplate(tokenizer)
    else:
        template = MistralTemplate(tokenizer, name, puts_images_first, arguments={}, allowed_special=())
    return template, template.serialized
