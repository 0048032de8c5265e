"""Reading a user's regex: how large it is once compiled, and how to spell it for the engine inside `tokenizers`."""

import re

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


def portable(pattern: str) -> str:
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


def unrolled_size(pattern: str) -> int:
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
