"""Telling prose from code and data by the text alone. Documentation mixes them, and many tables name no kind."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

# Arrow's engine runs these in linear time. Its \w is ASCII only.
_CODE_MARKS = "|".join(
    [
        r"[\w)\]] (?:[-+*/|:=!<>]?=|=>|->|<-|&&|\|\|) ",  # an operator
        r"\w\(\)|\w\.\w+\(|\w\(\w+[,.(=]|\w\([\x22']|\w\[[\w\x22']+\][.\[,)]|\w::\w",  # a call or an index
        r"[a-z]_[a-z]",  # a name
        r"(?:[{}(\[\\]|[)\]}][;:,]|\w\);?|[\x22'],)$",  # the end of a statement
        r"^[ \t]*(?:>>>|\$|#include|#define|import|def|return|SELECT|FROM|WHERE|//|/\*|\.\.) ",  # or its start
        r"\x22: ?[\[{\x22\dtfn]|\], ?\[|^[ \t]+[\w-]+:(?: \S+)?$",  # JSON and YAML
        r"\\[a-z]+\{| & \d|</\w+>| --[a-z]|`[\w.]+`",  # LaTeX, XML, a shell's flags and Markdown's inline code
    ]
)
_FENCE = r"^[ \t]*(?:```|~~~)"
_FENCED = rf"(?ms){_FENCE}.*?(?:{_FENCE}|\z)"
_LEAST_MARKS = 2
_MOST_BYTES_A_MARK = 200

_CELL = r"(?:\d[\d.]*|0x[\da-f]+|[a-z]|true|false|null|none|nan)"
_BETWEEN_CELLS = r"[^\pL\pN\n]"
_GRID_LINE = rf"{_BETWEEN_CELLS}*(?:{_CELL}{_BETWEEN_CELLS}+)+{_CELL}?(?:\n|\z)"
_GRID = rf"(?im)^(?:{_GRID_LINE}){{2,}}|[\[({{](?:{_CELL}?[^\pL\pN])+{_CELL}?[\])}}]"


def reads_as_code(texts: pa.Array) -> NDArray[np.bool_]:
    """Whether a text is code or data, or holds so much of it that measures of prose would mislead."""
    marks = _count(texts, _CODE_MARKS)
    is_dense = (marks >= _LEAST_MARKS) & (marks * _MOST_BYTES_A_MARK >= _sizes(texts))
    return is_dense | (_count(texts, _FENCE) > 0)


def is_grid(texts: pa.Array) -> NDArray[np.bool_]:
    """Whether most of a text is rows or lists of numbers, single letters and truth values."""
    return 2 * _sizes(pc.replace_substring_regex(texts, _GRID, "")) < _sizes(texts)


def without_code(texts: pa.Array) -> pa.Array:
    """The sentences around code. A line stays if it has a letter beyond ASCII, or five plain words in a row."""
    lines = pc.split_pattern(pc.replace_substring_regex(texts, _FENCED, ""), "\n")
    is_prose = pc.match_substring_regex(lines.values, r"[^\x00-\x7f\PL]|(?: [a-z]+,?){5}")
    kept = pc.if_else(is_prose, lines.values, "")
    joined = pc.binary_join(type(lines).from_arrays(lines.offsets, kept), pa.scalar(" ", texts.type))
    return pc.replace_substring_regex(joined, r"\s+", " ")


def _count(texts: pa.Array, pattern: str) -> NDArray[np.int64]:
    return np.from_dlpack(pc.count_substring_regex(texts, f"(?m){pattern}")).astype(np.int64)


def _sizes(texts: pa.Array) -> NDArray[np.int64]:
    return np.from_dlpack(pc.binary_length(texts)).astype(np.int64)
