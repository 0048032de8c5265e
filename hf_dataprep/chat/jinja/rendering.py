"""Runs a Jinja chat template as `apply_chat_template` does, in transformers' sandbox.

What transformers gives a template beyond Jinja's own is written here again, since importing it would take seconds.
"""

import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, lru_cache
from types import BuiltinMethodType
from typing import Any, NamedTuple, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.exceptions import SecurityError, TemplateError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from hf_dataprep.chat.messages import Fields, Unusable
from hf_dataprep.errors import DataprepError

# The private characters that this package uses. `MEDIA_MARK`, U+10FDFF, lies between them.
_ANSWER_START = "\U0010fdfd"
_ANSWER_END = "\U0010fdfe"
_FIRST_FOR_TEMPLATES = 0x10FE00
_FIRST_FOR_USERS = 0x10FF00
_RESERVED = re.compile(f"[{_ANSWER_START}{_ANSWER_END}\U0010fe00-\U0010fffd]")
_RESERVED_FIRST_BYTE = 0xF4  # in UTF-8. It is far quicker to look for

_NEVER_MATCHES = "(?!)"
_USUAL_WORDS = ("role", "content", "system", "user", "assistant")  # most of the strings in messages

_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")

_DICT_ATTRIBUTES = frozenset(dir(dict))

Message = dict[str, object]

_TAG_MARK = re.compile(f"[{_ANSWER_START}{_ANSWER_END}]")


class Span(NamedTuple):
    """A range of characters in a rendered chat."""

    start: int
    end: int


class Rendered(NamedTuple):
    text: str
    spans: list[Span]


class Compiled(NamedTuple):
    plain: jinja2.Template
    marked: jinja2.Template | None  # with marks where its generation tags are, if it has any
    may_alter_marked_text: bool  # a tag is in a macro, say, whose output the template may go on to trim


@dataclass(frozen=True, slots=True)
class Renderer:
    """A template with everything but the messages, as finding a chat's answers renders it several times."""

    template: Compiled
    variables: Mapping[str, object]  # Jinja's own globals, the special tokens, and the user's arguments
    tools: Sequence[Fields] | None = None

    def text(self, messages: Sequence[Message]) -> str:
        return self._render(self.template.plain, messages, add_generation_prompt=False)

    def prompt(self, messages: Sequence[Message]) -> str:
        """What a model is given when it is to answer these messages."""
        return self._render(self.template.plain, messages, add_generation_prompt=True)

    def attempt(self, messages: Sequence[Message]) -> str | None:
        """The text, or None if the template refuses."""
        try:
            return self.text(messages)
        except Unusable:
            return None

    def text_and_tagged_spans(self, messages: Sequence[Message]) -> Rendered:
        """The text, with a span for each `{% generation %}` block."""
        if self.template.marked is None:
            return Rendered(self.text(messages), [])
        marked = self._render(self.template.marked, messages, add_generation_prompt=False)
        rendered = _without_marks(marked)
        if self.template.may_alter_marked_text and (text := self.text(messages)) != rendered.text:
            return Rendered(text, [])
        return rendered

    def _render(self, template: jinja2.Template, messages: Sequence[Message], add_generation_prompt: bool) -> str:
        variables = {
            "documents": None,
            **self.variables,
            "messages": messages,
            "tools": self.tools,
            "add_generation_prompt": add_generation_prompt,
        }
        try:
            # `render` would copy the globals in again, which takes as long as a short template does.
            context = Context(template.environment, variables, template.name, template.blocks)
            return "".join(template.root_render_func(context))
        except Exception as error:  # a template can raise anything
            raise Unusable("refused by the chat template", f"It says: {str(error)[:200].rstrip('.')}.") from None


def _without_marks(marked: str) -> Rendered:
    """Blocks that follow one another directly give one span."""
    spans: list[Span] = []
    depth = 0  # blocks may nest
    start = 0
    for marks_before, mark in enumerate(_TAG_MARK.finditer(marked)):
        position = mark.start() - marks_before
        if mark[0] == _ANSWER_START:
            if depth == 0:
                start = spans.pop().start if spans and spans[-1].end == position else position
            depth += 1
        else:
            depth -= 1
            if depth == 0 and start < position:
                spans.append(Span(start, position))
    return Rendered(marked.replace(_ANSWER_START, "").replace(_ANSWER_END, ""), spans)


@lru_cache(maxsize=8)
def compile_template(source: str) -> Compiled:
    try:
        plain = environment().from_string(source)
    except jinja2.TemplateSyntaxError as error:
        raise DataprepError(f"The chat template, line {error.lineno}: {error.message} Correct it.") from None
    if not _GENERATION_TAG.search(source):
        return Compiled(plain, None, may_alter_marked_text=False)

    marked_source = _GENERATION_TAG.sub(r"\1\2marked\3", source)
    captures = environment().parse(source).find_all((nodes.Macro, nodes.AssignBlock, nodes.FilterBlock))
    is_captured = any(capture.find(nodes.CallBlock) for capture in captures)
    return Compiled(plain, environment().from_string(marked_source), is_captured)


def _to_json(
    x: object,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own would escape HTML, and sort the keys. Templates pass these arguments by name."""
    return json.dumps(x, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _now(format: str) -> str:
    return datetime.now().strftime(format)


class _DictMaker:
    """With the class itself, `dict.update(message, ...)` would change a message from inside the sandbox."""

    fromkeys = staticmethod(dict.fromkeys)

    def __call__(self, /, *items: Any, **named: Any) -> dict[Any, Any]:
        return dict(*items, **named)


class _PublicNamespace(Namespace):
    """Python looks some private names up on any object, so a template may not set them."""

    def __init__(self, /, *items: Any, **named: Any) -> None:
        Namespace.__init__(self)
        for name, value in dict(*items, **named).items():
            self[name] = value

    def __setitem__(self, name: str, value: object) -> None:
        if str(name).startswith("_"):
            raise SecurityError(f"A namespace cannot hold the private name {name!r}")
        Namespace.__setitem__(self, name, value)


class _Sandbox(ImmutableSandboxedEnvironment):
    """With shortcuts for the commonest steps, each of which gives what the sandbox itself would.

    Rendering is most of the time that packing with a template takes, and the sandbox's checks are most of rendering.
    """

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
        return f"{_ANSWER_START}{caller()}{_ANSWER_END}"


@cache
def environment() -> _Sandbox:
    ours = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTags, loopcontrols])
    ours.filters["tojson"] = _to_json
    ours.globals.update(raise_exception=_refuse, strftime_now=_now, dict=_DictMaker(), namespace=_PublicNamespace)
    return ours


def any_token_pattern(tokens: Collection[str]) -> re.Pattern[str]:
    """Finds these tokens, and the longest where several start at one character."""
    longest_first = sorted(tokens, key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first)) or _NEVER_MATCHES)


class SpecialTokens:
    """Keeps a template's special tokens apart from the same strings in users' text.

    It works by swapping a token's first character for a private one: ① in users' text, and ② in the template's own.

        a user's text     a</s>b
        hidden            a①/s>b          The template is given this.
        rendered          a①/s>b</s>      Every special token that is left is the template's.
        for tokenizing    a</s>b②/s>      The tokenizer is taught the spelling with ② alone.

    No length changes, so a span in one form is the same span in the next.
    Those that are `allowed` are not hidden, so in users' text too they become tokens.
    """

    def __init__(self, tokens: Collection[str], allowed: Collection[str] = ()) -> None:
        self._splitter = re.compile(f"({any_token_pattern(tokens).pattern})")
        self._hidden_pattern = any_token_pattern([token for token in tokens if token not in allowed])

        initials = sorted({token[0] for token in tokens})
        for_templates = {initial: chr(_FIRST_FOR_TEMPLATES + n) for n, initial in enumerate(initials)}
        self._private_spellings = {token: for_templates[token[0]] + token[1:] for token in tokens}
        self._for_users = {initial: chr(_FIRST_FOR_USERS + n) for n, initial in enumerate(initials)}
        self._plain_words = [word for word in _USUAL_WORDS if not self._hidden_pattern.search(word)]

    def private_spelling(self, token: str) -> str:
        """How a template's own token is spelled for tokenizing."""
        return self._private_spellings[token]

    def hide(self, value: Any) -> Any:
        """A copy of users' data in which no text, at any depth, holds a special token."""
        if isinstance(value, str):
            return value if value in self._plain_words else self.hide_in_text(value)
        if isinstance(value, (list, tuple)):
            return list(map(self.hide, value))
        if isinstance(value, (dict, Mapping)):  # `dict` comes first as its check is much the faster
            return {self.hide(key): self.hide(item) for key, item in value.items()}
        return value

    def hide_in_text(self, text: str) -> str:
        if not text.isascii() and _RESERVED_FIRST_BYTE in text.encode(errors="ignore") and _RESERVED.search(text):
            raise Unusable("reserved character", "It holds a private character from U+10FDFD up. Remove it.")
        while self._hidden_pattern.search(text):  # hiding one token can uncover another that overlaps it
            text = self._hidden_pattern.sub(self._hidden_spelling, text)
        return text

    def _hidden_spelling(self, match: re.Match[str]) -> str:
        token = match[0]
        return self._for_users[token[0]] + token[1:]

    def for_tokenizing(self, rendered: str) -> str:
        """Give the template's tokens their private spellings, and users' text its own back."""
        pieces = self._splitter.split(rendered)
        pieces[1::2] = map(self._private_spellings.__getitem__, pieces[1::2])
        text = "".join(pieces)
        for initial, stand_in in self._for_users.items():
            text = text.replace(stand_in, initial)
        return text
