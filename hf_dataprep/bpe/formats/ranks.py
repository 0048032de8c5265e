"""tiktoken's rank files: `base64(bytes) rank` on each line, and no list of merges."""

import base64
import binascii
from collections.abc import Mapping
from pathlib import Path

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.small_files import read_lines

Ranks = Mapping[bytes, int]
MAX_ID = 2**24
MAX_TOKEN_BYTES = 4096  # finding the merges of a token takes time in the square of its length
_UNRANKED = 2**62


def read_ranks(path: Path) -> dict[bytes, int]:
    ranks: dict[bytes, int] = {}
    lines = read_lines(path)
    for number, line in enumerate(lines, 1):
        if not (fields := line.split()):
            continue
        try:
            token, rank = fields
            spelled, token_id = binascii.a2b_base64(token, strict_mode=True), int(rank)
        except ValueError:
            raise DataprepError(f"{path}, line {number}: expected `base64 rank`; got {line[:60]!r}.") from None
        if len(spelled) > MAX_TOKEN_BYTES or not 0 <= token_id < MAX_ID:
            raise DataprepError(
                f"{path}, line {number}: a token may have {MAX_TOKEN_BYTES:,} bytes, and a rank from 0 to "
                f"{MAX_ID - 1:,}. Correct the line."
            )
        ranks[spelled] = token_id
    if len(set(ranks.values())) != sum(1 for line in lines if line.strip()):
        raise DataprepError(f"{path} repeats a token or a rank. Give each its own line.")
    if not all(bytes([byte]) in ranks for byte in range(256)):
        raise DataprepError(f"{path} lacks some of the 256 single bytes. Give the whole rank file, not an extension.")
    return ranks


def format_ranks(ranks: Ranks) -> bytes:
    return b"".join(
        b"%b %d\n" % (base64.b64encode(token), ranks[token]) for token in sorted(ranks, key=ranks.__getitem__)
    )


def segment(word: bytes, ranks: Ranks, fewest: int = 1) -> list[bytes]:
    """Join the neighbours that spell the lowest rank, as tiktoken does, until none can or `fewest` pieces are left."""
    pieces = [word[i : i + 1] for i in range(len(word))]
    joined = [ranks.get(word[i : i + 2], _UNRANKED) for i in range(len(word) - 1)]
    while len(pieces) > fewest and (lowest := min(joined)) != _UNRANKED:
        at = joined.index(lowest)
        pieces[at] += pieces.pop(at + 1)
        del joined[at]
        if at:
            joined[at - 1] = ranks.get(pieces[at - 1] + pieces[at], _UNRANKED)
        if at < len(joined):
            joined[at] = ranks.get(pieces[at] + pieces[at + 1], _UNRANKED)
    return pieces


def implied_merges(ranks: Ranks) -> tuple[list[tuple[bytes, bytes]], list[bytes]]:
    """The merges that give tiktoken's ids, and the tokens that no merge reaches.

    Wherever a token forms, its bytes have merged as they would alone, so only one pair can ever make it.
    """
    merges, unreachable = [], []
    for token in sorted(ranks, key=ranks.__getitem__):
        if len(pieces := segment(token, ranks, fewest=2)) == 2:
            merges.append((pieces[0], pieces[1]))
        elif len(token) > 1:
            unreachable.append(token)
    return merges, unreachable
