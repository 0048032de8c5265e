"""The patterns that cut text into chunks: the named ones, checks of a user's own, and those our kernels know."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import zip_longest
from typing import Literal, NamedTuple

import regex
from tokenizers import Regex, pre_tokenizers

from hf_dataprep.errors import DataprepError
from hf_dataprep.remote.spec import GPT2_PATTERN, Spec, is_byte_level, pattern_of

_GPT4 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"  # a contraction
    r"|[^\r\n\p{L}\p{N}]?\p{L}+"  # a word, perhaps after one space or sign
    r"|\p{N}{1,3}"  # up to three digits
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*"  # signs, perhaps after a space, and the newlines that follow them
    r"|\s*[\r\n]"  # white space up to its last newline
    r"|\s+(?!\S)"  # or up to its last character, which goes with what follows
    r"|\s+"
)
PATTERNS = {
    "persian": _GPT4.replace(r"\p{L}+", "[\\p{L}\\p{M}\u200c\u200d]+"),
    "gpt4": _GPT4,
    "qwen": _GPT4.replace(r"\p{N}{1,3}", r"\p{N}").replace(r"\s*[\r\n]", r"\s*[\r\n]+"),
    "gpt2": GPT2_PATTERN,
}
NAMES = {pattern: name for name, pattern in PATTERNS.items()}
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
O200K = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+{_CONTRACTION}"  # a word ends where lower case turns to upper
    rf"|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*{_CONTRACTION}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


class Rules(NamedTuple):
    """How a pattern that needs no regex engine differs from `gpt4`."""

    is_gpt2: bool = False
    max_digits: int = 3
    words: Literal["letters", "with marks", "with joiners", "cased"] = "letters"
    has_contractions: bool = True


_LLAMA3 = _GPT4.replace(r"\s*[\r\n]", r"\s*[\r\n]+")  # another spelling of the same
_QWEN35 = PATTERNS["qwen"].replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
_TEKKEN = O200K.replace(_CONTRACTION, "").replace(r"\p{N}{1,3}", r"\p{N}")
KERNEL_RULES = {
    PATTERNS["persian"]: Rules(words="with joiners"),
    PATTERNS["gpt4"]: Rules(),
    PATTERNS["qwen"]: Rules(max_digits=1),
    PATTERNS["gpt2"]: Rules(is_gpt2=True),
    _LLAMA3: Rules(),
    _QWEN35: Rules(max_digits=1, words="with marks"),
    O200K: Rules(words="cased"),
    _TEKKEN: Rules(max_digits=1, words="cased", has_contractions=False),
}

MAX_PATTERN_SIZE = 50_000
SECONDS_PER_MEGABYTE = 10  # what a custom pattern may take; ordinary ones need about 0.1
_ASCII_SIGN = re.compile(r"[!-/:-@\[-^`{-~]")  # all but the underscore

# Text on which engines, and so formats, tend to disagree.
PROBES = [
    "Hello, world! It's 12345.678 o'CLOCK; we'LL see_it  \t twice.\n\n  Next\r\nline \n",
    " می‌خواهم کِتاب‌ها ۱۲۳۴ را، ΟΔΟΣ İstanbul naïve e\u0301 ½ Ⅳ ſ 'ſ",
    "机器学习很有趣。ひらがな カタカナー 한국어 ไทยภาษา हिन्दी 👩‍👩‍👧 \xa0\u2003x\x0b\x0c\x1c\x85y",
    "def f(x):\n    return {'a': [x**2, -1e-9]}  # CamelCaseHTTP a/b\\c\n\n\n",
    "   ",
    "a",
    "",
]

# The parts of a user's regex.
_ELEMENT = re.compile(
    r"""
      \\[pPxN]\{[^}]*\} | \\u[0-9a-fA-F]{4} | \\x[0-9a-fA-F]{2} | \\.   # an escape
    | \[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*\]                              # a set
    | \(\?                                                              # the start of a special group
    | (?P<repeat>(?:[*+?]|\{\d*,?\d*\})[+?]?)                           # a repeat, perhaps possessive or lazy
    | .
    """,
    re.DOTALL | re.VERBOSE,
)
_LEAST_REPEATS = re.compile(r"\{0*(\d{1,9})\d*,?\d*\}")
_ANCHORS = {"^": r"\A", "$": r"(?=\n?\z)", r"\Z": r"\z"}


def resolve(pattern: str) -> str:
    """The regex for a name, or the user's regex in a spelling that `regex` and `tokenizers` read alike."""
    if pattern in PATTERNS:
        return PATTERNS[pattern]
    if pattern in NAMES:
        return pattern
    if re.fullmatch(r"[\w-]*", pattern):  # surely a mistyped name
        raise DataprepError(f"`pattern` must be {', '.join(PATTERNS)} or a regex; got {pattern!r:.200}.")
    _compile(pattern)  # which refuses what is too large, or no regex
    respelled = _portable(pattern)
    _check_engines_agree(pattern, respelled)
    return respelled


def split(text: str, pattern: str) -> list[str]:
    """The chunks of `text`, by `regex`. Text that the pattern does not match is a chunk too."""
    compiled = _compile(pattern)
    seconds = SECONDS_PER_MEGABYTE * (0.2 + len(text) / 1e6)
    try:
        # `findall` is quicker, but it returns groups in place of matches, and hides what lies between them.
        chunks = [] if compiled.groups else compiled.findall(text, timeout=seconds)
        if sum(map(len, chunks)) != len(text):
            chunks = list(_with_gaps(text, compiled.finditer(text, timeout=seconds)))
    except TimeoutError:
        raise DataprepError(
            f"The pattern took over {seconds:.0f} s on a text that starts {text[:40]!r}. Remove its nested repeats."
        ) from None
    return [chunk for chunk in chunks if chunk]


def matches_everything(pattern: str) -> bool:
    """Whether it leaves nothing unmatched, as far as the probes show."""
    for text in PROBES:
        matches = (match[0] for match in _compile(pattern).finditer(text))
        if "".join(matches) != text:
            return False
    return True


def any_of(tokens: Iterable[str]) -> str:
    """A pattern for Arrow's regex engine, which refuses some of the escapes that `re.escape` writes."""
    longest_first = sorted((token for token in tokens if token), key=len, reverse=True)
    return "|".join(_ASCII_SIGN.sub(r"\\\g<0>", token) for token in longest_first)


def is_nfc(spec: Spec) -> bool:
    return _normalizer_steps(spec) == ["NFC"]


def suits_kernel(spec: Spec) -> bool:
    """Whether our kernel can stand in for this tokenizer."""
    if not is_byte_level(spec) or spec["model"].get("dropout"):
        return False
    return pattern_of(spec) in KERNEL_RULES and (is_nfc(spec) or not _normalizer_steps(spec))


@cache
def _compile(pattern: str) -> regex.Pattern[str]:
    if len(pattern) > MAX_PATTERN_SIZE or _unrolled_size(pattern) > MAX_PATTERN_SIZE:
        raise DataprepError(
            f"A pattern may have {MAX_PATTERN_SIZE:,} parts with its repeats written out; got {pattern!r:.200}."
        )
    try:
        return regex.compile(pattern)
    except (regex.error, ValueError, OverflowError, RecursionError) as error:
        raise DataprepError(
            f"The pattern {pattern!r:.200} is not one of {', '.join(PATTERNS)}, nor a regex: {error}."
        ) from None


def _with_gaps(text: str, matches: Iterator[regex.Match[str]]) -> Iterator[str]:
    """Each match, and the text before it, which may be empty."""
    end = 0
    for match in matches:
        yield text[end : match.start()]
        yield match[0]
        end = match.end()
    yield text[end:]


def _check_engines_agree(pattern: str, respelled: str) -> None:
    """Training cuts with `regex`, and the saved tokenizer with `tokenizers`."""
    by_regex = [split(text, pattern) for text in PROBES]
    try:
        splitter = pre_tokenizers.Split(Regex(respelled), "isolated")
    except Exception as error:  # `tokenizers` raises nothing narrower
        raise DataprepError(f"tokenizer.json cannot hold the pattern {pattern!r:.200}: {error}. Respell it.") from None
    for text, expected in zip(PROBES, by_regex, strict=True):
        found = [chunk for chunk, _ in splitter.pre_tokenize_str(text)]
        for ours, theirs in zip_longest(expected, found):
            if ours != theirs:
                raise DataprepError(
                    f"regex and tokenizers read the pattern {pattern!r:.200} differently, near {ours!r}, so the saved "
                    r"tokenizer would not match its training. Spell out classes such as \w with \p{L}, \p{M} and \p{N}."
                )


def _normalizer_steps(spec: Spec) -> list[str | None]:
    """None for a step that does not name its type, which `tokenizers` may still accept."""
    normalizer = spec.get("normalizer")
    if normalizer is None:
        return []
    steps = normalizer.get("normalizers", [normalizer]) if isinstance(normalizer, dict) else [normalizer]
    return [step.get("type") if isinstance(step, dict) else None for step in steps]


def _portable(pattern: str) -> str:
    """Respell what `tokenizers` reads differently.

    It takes `x{1,3}+` for a repeat of a repeat, so that becomes `(?>x{1,3})`. And it takes `^` and `$` for the ends
    of a line, where `regex` means those of the text.
    """
    written = ""
    atom_start = 0  # in `written`, of the character or group that a repeat would apply to
    group_starts: list[int] = []
    for match in _ELEMENT.finditer(pattern):
        element = match[0]
        if match["repeat"]:
            is_possessive = len(element) > 1 and element.endswith("+")
            if is_possessive:
                written = f"{written[:atom_start]}(?>{written[atom_start:]}{element[:-1]})"
            else:
                written += element
            continue

        closes_group = element == ")" and group_starts
        atom_start = group_starts.pop() if closes_group else len(written)
        if element.startswith("("):
            group_starts.append(atom_start)
        written += _ANCHORS.get(element, element)
    return written


def _unrolled_size(pattern: str) -> int:
    """The number of elements, with the repeats that must match written out: `a{1000}` has 1,000.

    `regex` makes those copies when it compiles, so a short pattern can fill memory.
    """
    group_sizes = [0]  # of the whole pattern, and then of each group that is open
    atom_size = 0  # of the character or group that a repeat would apply to
    for match in _ELEMENT.finditer(pattern):
        element = match[0]
        repeat = _LEAST_REPEATS.match(element)
        if element.startswith("("):
            group_sizes.append(0)
        elif repeat:
            copies = max(int(repeat[1]), 1)
            group_sizes[-1] += atom_size * (copies - 1)
            atom_size *= copies
        else:
            closes_group = element == ")" and len(group_sizes) > 1
            atom_size = group_sizes.pop() + 1 if closes_group else 1
            group_sizes[-1] += atom_size
    return sum(group_sizes)
