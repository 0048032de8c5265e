"""tiktoken's rank files: `base64(bytes) rank` on each line, and no list of merges."""

import base64
import binascii
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from hf_dataprep.bpe.limits import MAX_ID, MAX_TOKEN_BYTES
from hf_dataprep.bpe.mana.spec import BYTE_TOKENS
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.sources.small_files import read_lines

Ranks = Mapping[bytes, int]
Merge = tuple[bytes, bytes]

_UNRANKED = 2**62


def read_ranks(path: Path) -> dict[bytes, int]:
    ranks: dict[bytes, int] = {}
    entry_count = 0
    for number, line in enumerate(read_lines(path), 1):
        fields = line.split()
        if not fields:
            continue
        try:
            token_field, rank_field = fields
            token = binascii.a2b_base64(token_field, strict_mode=True)
            rank = int(rank_field)
        except ValueError:
            raise DataprepError(f'{path}, line {number}: expected "base64 rank"; got {line[:60]!r}.') from None
        if len(token) > MAX_TOKEN_BYTES or not 0 <= rank < MAX_ID:
            raise DataprepError(
                f"{path}, line {number}: a token may have {MAX_TOKEN_BYTES:,} bytes, and a rank from 0 to "
                f"{MAX_ID - 1:,}. Correct the line."
            )
        ranks[token] = rank
        entry_count += 1

    if len(set(ranks.values())) != entry_count:
        raise DataprepError(f"{path} repeats a token or a rank. Give each its own line.")
    if not all(byte in ranks for byte in BYTE_TOKENS):
        raise DataprepError(f"{path} lacks some of the 256 single bytes. Give the whole rank file, not an extension.")
    return ranks


def format_ranks(ranks: Ranks) -> bytes:
    lines = (b"%b %d\n" % (base64.b64encode(token), ranks[token]) for token in by_rank(ranks))
    return b"".join(lines)


def by_rank(ranks: Ranks) -> list[bytes]:
    """The tokens, lowest rank first."""
    return sorted(ranks, key=ranks.__getitem__)


def segment(word: bytes, ranks: Ranks, fewest: int = 1) -> list[bytes]:
    """Join the neighbours that spell the lowest rank, as tiktoken does, until none can or `fewest` tokens are left."""
    tokens = [word[at : at + 1] for at in range(len(word))]
    pair_ranks = [ranks.get(word[at : at + 2], _UNRANKED) for at in range(len(word) - 1)]
    while len(tokens) > fewest:
        lowest = min(pair_ranks)
        if lowest == _UNRANKED:
            break
        at = pair_ranks.index(lowest)
        tokens[at] += tokens.pop(at + 1)
        del pair_ranks[at]
        # The pairs on both sides are new.
        if at > 0:
            pair_ranks[at - 1] = ranks.get(tokens[at - 1] + tokens[at], _UNRANKED)
        if at < len(pair_ranks):
            pair_ranks[at] = ranks.get(tokens[at] + tokens[at + 1], _UNRANKED)
    return tokens


class ImpliedMerges(NamedTuple):
    merges: list[Merge]
    unreachable: list[bytes]  # tokens that no merge makes, which tiktoken gives only for a whole chunk


def implied_merges(ranks: Ranks) -> ImpliedMerges:
    """The merges that give tiktoken's ids.

    Wherever a token forms, its bytes have merged as they would alone, so only one pair can ever make it.
    """
    merges = []
    unreachable = []
    for token in by_rank(ranks):
        sub_tokens = segment(token, ranks, fewest=2)
        if len(sub_tokens) == 2:
            merges.append((sub_tokens[0], sub_tokens[1]))
        elif len(token) > 1:
            unreachable.append(token)
    return ImpliedMerges(merges, unreachable)
