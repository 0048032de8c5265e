"""Telling prose from code and data by the text alone. Documentation mixes them, and many tables name no kind."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_dataprep.cleaning.words import sizes_of
from hf_dataprep.io.arrow import number_array

# For Arrow's engine, which takes linear time. Its \w is ASCII only.
_CODE_MARKS = "|".join(
    [
        r"[\w)\]] (?:[-+*/|:=!<>]?=|=>|->|<-|&&|\|\|) ",  # an operator
        r"\w\(\)|\w\.\w+\(|\w\(\w+[,.(=]|\w\([\x22']|\w\[[\w\x22']+\][.\[,)]|\w::\w",  # a call or an index
        r"[A-Za-z]_[A-Za-z]|/\*|\*/",  # a name or a comment
        r"(?:[{}(\[\\]|[)\]}][;:,]|\w\);?|[\x22'],)$",  # the end of a statement
        r"^[ \t]*(?:>>>|\$|import|def|return|SELECT|FROM|WHERE|//|\.\.) ",  # or its start
        r"^# *(?:include|define|if|ifn?def) ",  # C's preprocessor
        r"\x22: ?[\[{\x22\dtfn]|\], ?\[|^[ \t]+[\w-]+:(?: \S+)?$",  # JSON and YAML
        r"\\[a-z]+\{| & \d|</\w+>| --[a-z]|`[\w.]+`",  # LaTeX, XML, a shell's flags and Markdown's inline code
    ]
)
_FENCE = r"^[ \t]*(?:```|~~~)"
_FENCED = re.compile(rf"(?ms){_FENCE}.*?(?:{_FENCE}|\Z)")
_PLAIN_WORDS = re.compile(r"(?: [a-z]+,?){5}")
_LEAST_MARKS = 2
_MOST_BYTES_A_MARK = 200

_CELL = r"(?:\d[\d.]*|0x[\da-f]+|[a-z]|true|false|null|none|nan)"
_BETWEEN_CELLS = r"[^\pL\pN\n]"
_GRID_LINE = rf"{_BETWEEN_CELLS}*(?:{_CELL}{_BETWEEN_CELLS}+)+{_CELL}?(?:\n|\z)"
_GRID = rf"(?im)^(?:{_GRID_LINE}){{2,}}|[\[({{](?:{_CELL}?[^\pL\pN])+{_CELL}?[\])}}]"


def reads_as_code(texts: pa.Array) -> NDArray[np.bool_]:
    """Whether a text is code or data, or holds so much of it that measures of prose would mislead."""
    marks = _count(texts, _CODE_MARKS)
    is_dense = (marks >= _LEAST_MARKS) & (marks * _MOST_BYTES_A_MARK >= sizes_of(texts))
    return is_dense | _has_fence(texts)


def _has_fence(texts: pa.Array) -> NDArray[np.bool_]:
    """A search for a known first byte is several times as fast as one for the start of a line."""
    has_fence = _count(texts, "```") + _count(texts, "~~~") > 0
    has_fence[has_fence] = _count(texts.filter(number_array(has_fence)), _FENCE) > 0
    return has_fence


def is_grid(texts: pa.Array) -> NDArray[np.bool_]:
    """Whether most of a text is rows or lists of numbers, single letters and truth values."""
    return 2 * sizes_of(pc.replace_substring_regex(texts, _GRID, "")) < sizes_of(texts)


def without_code(text: str) -> str:
    """The sentences around code: the lines with a character beyond ASCII, or with five plain words in a row."""
    lines = _FENCED.sub("", text).split("\n")
    return "\n".join(line for line in lines if not line.isascii() or _PLAIN_WORDS.search(line))


def _count(texts: pa.Array, pattern: str) -> NDArray[np.int64]:
    return np.from_dlpack(pc.count_substring_regex(texts, f"(?m){pattern}")).astype(np.int64)
