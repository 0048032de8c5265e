"""The Jinja environment for chat templates: transformers' sandbox, with shortcuts for the commonest steps.

Rendering is most of the time that packing with a template takes, and the sandbox's checks are most of rendering.
"""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from types import BuiltinMethodType
from typing import Any, NamedTuple

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from hf_dataprep.chat.templates.jinja.helpers import FILTERS, GLOBALS
from hf_dataprep.chat.templates.jinja.special_tokens import ANSWER_END, ANSWER_START
from hf_dataprep.errors import DataprepError

GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")

_DICT_ATTRIBUTES = frozenset(dir(dict))


class _Sandbox(ImmutableSandboxedEnvironment):
    """Each shortcut gives what the sandbox itself would."""

    def getattr(self, obj: Any, attribute: str) -> Any:
        kind = type(obj)
        if kind is dict and attribute not in _DICT_ATTRIBUTES:  # as in `message.role`
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if (kind is LoopContext or isinstance(obj, Namespace)) and attribute[0] != "_":
            value = getattr(obj, attribute, self)
            if type(value) in (bool, int, str):
                return value
        return super().getattr(obj, attribute)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        if type(obj) is str:  # no public method changes one, and `format` has a guard of its own
            return attr[0] != "_"
        return super().is_safe_attribute(obj, attr, value)

    def call(self, context: Context, obj: Any, /, *args: Any, **kwargs: Any) -> Any:
        if type(obj) is BuiltinMethodType and type(obj.__self__) is str:
            kwargs.pop("_loop_vars", None)
            kwargs.pop("_block_vars", None)
            return obj(*args, **kwargs)
        return super().call(context, obj, *args, **kwargs)


class _GenerationTags(Extension):
    """A `{% generation %}` block shows its content. A `{% marked %}` one also puts a mark on each side."""

    tags = {"generation", "marked"}  # noqa: RUF012 (Jinja declares it so)

    def parse(self, parser: Parser) -> nodes.Node:
        tag = next(parser.stream)
        body = parser.parse_statements((f"name:end{tag.value}",), drop_needle=True)
        method = self.call_method("_marked" if tag.value == "marked" else "_plain")
        return nodes.CallBlock(method, [], [], body).set_lineno(tag.lineno)

    def _plain(self, caller: Callable[[], str]) -> str:
        return caller()

    def _marked(self, caller: Callable[[], str]) -> str:
        return f"{ANSWER_START}{caller()}{ANSWER_END}"


class Compiled(NamedTuple):
    plain: jinja2.Template
    marked: jinja2.Template | None  # with marks where its generation tags are, if it has any
    may_alter_marked_text: bool  # a tag is in a macro, say, whose output the template may go on to trim


@cache
def environment() -> _Sandbox:
    ours = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTags, loopcontrols])
    ours.filters.update(FILTERS)
    ours.globals.update(GLOBALS)
    return ours


@lru_cache(maxsize=8)
def compile_template(source: str) -> Compiled:
    try:
        plain = environment().from_string(source)
    except jinja2.TemplateSyntaxError as error:
        raise DataprepError(f"The chat template, line {error.lineno}: {error.message} Correct it.") from None
    if not GENERATION_TAG.search(source):
        return Compiled(plain, None, may_alter_marked_text=False)

    marked_source = GENERATION_TAG.sub(r"\1\2marked\3", source)
    captures = environment().parse(source).find_all((nodes.Macro, nodes.AssignBlock, nodes.FilterBlock))
    is_captured = any(capture.find(nodes.CallBlock) for capture in captures)
    return Compiled(plain, environment().from_string(marked_source), is_captured)
