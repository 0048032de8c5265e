"""What each token of a base is made from.

Wherever a token forms, its text has merged as it would alone. So only one pair ever makes it, even in a vocabulary
that lists a merge for every way to cut it, as Llama's and Mistral's do.
"""

from collections import Counter
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

from hf_dataprep.bpe.editing.bases import Base, MergeBase, RankBase
from hf_dataprep.bpe.editing.chunking import SPACE_MARK
from hf_dataprep.bpe.editing.segmenting import NO_ID
from hf_dataprep.bpe.formats.ranks import segment
from hf_dataprep.bpe.mana.spec import merges_of


class Makeup(NamedTuple):
    parts: dict[int, tuple[int, ...]]  # for every id, the ids that stand in its place once it is gone
    essential: set[int]  # without these, some text would not make a round trip


def makeup_of(base: Base) -> Makeup:
    if isinstance(base, RankBase):
        return _of_ranks(base)
    if isinstance(base, MergeBase):
        return _of_merges(base)
    raise TypeError(f"No way to prune a {type(base).__name__}.")


def _of_ranks(base: RankBase) -> Makeup:
    ranks = base.segmenter.ids
    essential = {rank for token, rank in ranks.items() if len(token) == 1} | set(base.added.values())
    parts: dict[int, tuple[int, ...]] = dict.fromkeys(essential, ())
    for token, rank in ranks.items():
        if len(token) > 1:
            parts[rank] = tuple(ranks[part] for part in segment(token, ranks, fewest=2))
    return Makeup(parts, essential)


def _of_merges(base: MergeBase) -> Makeup:
    model = base.spec["model"]
    ids: dict[str, int] = model["vocab"] | base.added
    order = {(left, right): place for place, (left, right) in enumerate(merges_of(base.spec))}
    pair_of = {left + right: (left, right) for left, right in order}
    ways_to_make = Counter(left + right for left, right in order)

    essential = {*base.added.values(), *base.segmenter.byte_ids.tolist(), ids.get(model.get("unk_token"), NO_ID)}
    essential.discard(NO_ID)
    parts = {}
    for token, token_id in ids.items():
        if len(token) == 1:
            made_from = _fallback_bytes(token, ids) if base.kind == "sentencepiece" else ()
            if not made_from:
                essential.add(token_id)
        elif base.segmenter.looks_up_chunks or ways_to_make[token] > 1:
            made_from = _before_last_merge(token, order)
        else:
            made_from = pair_of.get(token, ())
        parts[token_id] = tuple(ids[part] for part in made_from if part in ids)
    return Makeup(parts, essential)


def _fallback_bytes(character: str, ids: Mapping[str, int]) -> tuple[str, ...]:
    """Nothing, if the character has to stay.

    A ▁ that is spelled in bytes does not decode as a space. An ASCII character's byte is a token that models never see.
    """
    encoded = character.encode()
    spelled = tuple(f"<0x{byte:02X}>" for byte in encoded)
    can_go = len(encoded) > 1 and encoded != SPACE_MARK and all(byte in ids for byte in spelled)
    return spelled if can_go else ()


def _before_last_merge(token: str, order: Mapping[tuple[str, str], int]) -> tuple[str, ...]:
    """Merge the token's characters until two symbols are left, or no merge applies."""
    symbols = list(token)
    while len(symbols) > 2:
        possible = [(order[pair], at) for at, pair in enumerate(pairwise(symbols)) if pair in order]
        if not possible:
            break
        _, at = min(possible)
        symbols[at : at + 2] = [symbols[at] + symbols[at + 1]]
    return tuple(symbols)
