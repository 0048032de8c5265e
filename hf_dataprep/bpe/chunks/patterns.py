"""The patterns that cut text into chunks, and their spelling for the engine inside `tokenizers`."""

import re
from collections.abc import Iterable, Iterator
from functools import cache

import regex
from tokenizers import Regex, pre_tokenizers

from hf_dataprep.bpe.mana.spec import GPT2_PATTERN
from hf_dataprep.errors import DataprepError

_GPT4 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+"
)
PATTERNS = {
    "persian": _GPT4.replace(r"\p{L}+", "[\\p{L}\\p{M}\u200c\u200d]+"),
    "gpt4": _GPT4,
    "qwen": _GPT4.replace(r"\p{N}{1,3}", r"\p{N}").replace(r"\s*[\r\n]", r"\s*[\r\n]+"),
    "gpt2": GPT2_PATTERN,
}
NAMES = {pattern: name for name, pattern in PATTERNS.items()}
MAX_PATTERN_SIZE = 50_000
SECONDS_PER_MEGABYTE = 10  # what a custom pattern may take; ordinary ones need about 0.1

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

_PIECE = re.compile(
    r"\\[pPxN]\{[^}]*\}|\\u[0-9a-fA-F]{4}|\\x[0-9a-fA-F]{2}|\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*\]"
    r"|\(\?|(?P<repeat>(?:[*+?]|\{\d*,?\d*\})[+?]?)|.",
    re.DOTALL,
)
_ANCHORS = {"^": r"\A", "$": r"(?=\n?\z)", r"\Z": r"\z"}


def portable(pattern: str) -> str:
    """Respell what `tokenizers` reads differently: `x{1,3}+` as a repeat, and `^` and `$` as the ends of a line."""
    written, atom = "", 0
    groups: list[int] = []
    for match in _PIECE.finditer(pattern):
        piece = match[0]
        if match["repeat"]:
            is_possessive = len(piece) > 1 and piece.endswith("+")
            written = f"{written[:atom]}(?>{written[atom:]}{piece[:-1]})" if is_possessive else written + piece
            continue
        atom = groups.pop() if piece == ")" and groups else len(written)
        if piece.startswith("("):
            groups.append(atom)
        written += _ANCHORS.get(piece, piece)
    return written


def _unrolled_size(pattern: str) -> int:
    """`regex` copies what is repeated once for each repeat that it must match, so a short pattern can fill memory."""
    sizes, last = [0], 0
    for piece in (match[0] for match in _PIECE.finditer(pattern)):
        if piece.startswith("("):
            sizes.append(0)
        elif least := re.match(r"\{0*(\d{1,9})\d*,?\d*\}", piece):
            copies = max(int(least[1]), 1)
            sizes[-1], last = sizes[-1] + last * (copies - 1), last * copies
        else:
            last = sizes.pop() + 1 if piece == ")" and len(sizes) > 1 else 1
            sizes[-1] += last
    return sum(sizes)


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
            f"pattern {pattern!r:.200} is not one of {', '.join(PATTERNS)}, nor a regex: {error}."
        ) from None


def split(text: str, pattern: str) -> list[str]:
    """The chunks of `text`, by `regex`. Text that the pattern does not match is a chunk too."""
    compiled, seconds = _compile(pattern), SECONDS_PER_MEGABYTE * (0.2 + len(text) / 1e6)
    try:
        chunks = [] if compiled.groups else compiled.findall(text, timeout=seconds)
        if sum(map(len, chunks)) != len(text):
            chunks = list(_with_gaps(text, compiled.finditer(text, timeout=seconds)))
    except TimeoutError:
        raise DataprepError(
            f"The pattern took over {seconds:.0f} s on a text that starts {text[:40]!r}. Remove its nested repeats."
        ) from None
    return list(filter(None, chunks))


def _with_gaps(text: str, matches: Iterator[regex.Match[str]]) -> Iterator[str]:
    end = 0
    for match in matches:
        yield from (text[end : match.start()], match[0])
        end = match.end()
    yield text[end:]


def any_of(tokens: Iterable[str]) -> str:
    """A pattern for Arrow's regex engine, which refuses some of the escapes that `re.escape` writes."""
    longest_first = sorted(filter(None, tokens), key=len, reverse=True)
    return "|".join(re.sub(r"([!-/:-@\[-^`{-~])", r"\\\1", token) for token in longest_first)


def matches_everything(pattern: str) -> bool:
    return all("".join(match[0] for match in _compile(pattern).finditer(text)) == text for text in PROBES)


def resolve(pattern: str) -> str:
    """The regex for a name, or the user's regex in a spelling that `regex` and `tokenizers` read alike."""
    if pattern in PATTERNS or pattern in NAMES:
        return PATTERNS.get(pattern, pattern)
    if re.fullmatch(r"[\w-]*", pattern):
        raise DataprepError(f"pattern must be {', '.join(PATTERNS)} or a regex; got {pattern!r:.200}.")
    expected, spelled = [split(text, pattern) for text in PROBES], portable(pattern)
    try:
        engine = pre_tokenizers.Split(Regex(spelled), "isolated")
    except Exception as error:  # `tokenizers` raises nothing narrower
        raise DataprepError(f"tokenizer.json cannot hold the pattern {pattern!r:.200}: {error}. Respell it.") from None
    for text, chunks in zip(PROBES, expected, strict=True):
        found = [chunk for chunk, _ in engine.pre_tokenize_str(text)]
        if found != chunks:
            first = next(mine for mine, theirs in zip(chunks, found, strict=False) if mine != theirs)
            raise DataprepError(
                f"`regex` and `tokenizers` read the pattern {pattern!r:.200} differently, near {first!r}, so the saved "
                r"tokenizer would not match its training. Spell out classes such as \w with \p{L}, \p{M} and \p{N}."
            )
    return spelled
