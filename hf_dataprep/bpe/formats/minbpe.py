"""The `.model` files of minbpe and BatchBPE. Ids 0 to 255 are the bytes, and each merge takes the next id.

minbpe v1           a version, which may be any text
[a-z]+|.            the pattern
1                   the number of special tokens
<|end|> 258         each one's text and id
97 98               each merge's left and right id
256 99
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

from hf_dataprep.bpe.chunks import patterns
from hf_dataprep.bpe.formats.ranks import Merge, Ranks
from hf_dataprep.bpe.limits import MAX_ID, MAX_TOKEN_BYTES
from hf_dataprep.bpe.mana.spec import BYTE_TOKENS, Spec, build_spec
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.sources.small_files import read_lines

_HEADER_LINES = 3
_WHOLE_TEXT = r"[\s\S]+"  # what an empty pattern means


def read_model(path: Path) -> Spec:
    lines = read_lines(path)
    special_tokens = _read_special_tokens(path, lines)
    tokens = list(BYTE_TOKENS)
    merges = []
    first_merge = _HEADER_LINES + len(special_tokens)
    for number, line in enumerate(lines[first_merge:], first_merge + 1):
        fields = line.split()
        if not fields:
            continue
        ids = [_parse_id(field, below=len(tokens)) for field in fields]
        if len(ids) != 2 or ids[0] is None or ids[1] is None:
            raise _unknown_format(path, number)
        left, right = tokens[ids[0]], tokens[ids[1]]
        if len(left) + len(right) > MAX_TOKEN_BYTES:  # each line can double the length
            raise DataprepError(f"{path}, line {number}: a token may have {MAX_TOKEN_BYTES:,} bytes. Check it.")
        merges.append((left, right))
        tokens.append(left + right)

    vocabulary = {token: token_id for token_id, token in enumerate(tokens)}
    special_ids = dict(special_tokens)
    if len(vocabulary) < len(tokens) or any(token_id < len(tokens) for token_id in special_ids.values()):
        raise DataprepError(f"{path} gives one token two ids, or one id two tokens, which tokenizer.json cannot hold.")
    return build_spec(vocabulary, merges, patterns.resolve(lines[1] or _WHOLE_TEXT), special_ids)


def format_model(pattern: str, special_tokens: Mapping[str, int], merges: Sequence[Merge], ids: Ranks) -> bytes:
    lines = ["minbpe v1", pattern, str(len(special_tokens))]
    lines += [f"{text} {token_id}" for text, token_id in special_tokens.items()]
    lines += [f"{ids[left]} {ids[right]}" for left, right in merges]
    return "".join(f"{line}\n" for line in lines).encode()


def _read_special_tokens(path: Path, lines: list[str]) -> list[tuple[str, int]]:
    count = _parse_id(lines[_HEADER_LINES - 1].strip(), below=MAX_ID) if len(lines) >= _HEADER_LINES else None
    if count is None:
        raise _unknown_format(path, _HEADER_LINES)
    special_tokens = []
    for index in range(_HEADER_LINES, _HEADER_LINES + count):
        line = lines[index] if index < len(lines) else ""
        text, _, id_field = line.strip().rpartition(" ")
        token_id = _parse_id(id_field, below=MAX_ID)
        if not text or token_id is None:
            raise _unknown_format(path, index + 1)
        special_tokens.append((text, token_id))
    return special_tokens


def _parse_id(field: str, below: int) -> int | None:
    try:
        number = int(field)
    except ValueError:
        return None
    return number if 0 <= number < below else None


def _unknown_format(path: Path, line_number: int) -> DataprepError:
    return DataprepError(
        f"{path}, line {line_number}: not a tokenizer file that we know. A .model file has a version line, a pattern, "
        'the number of special tokens, "text id" for each, then "left right" for each merge.'
    )
