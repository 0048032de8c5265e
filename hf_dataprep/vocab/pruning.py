"""Leaf pruning, as in arXiv 2512.03989: which tokens stay, their new ids, and what must not change.

The rarest token that is part of no other goes first, and its uses become uses of its parts. So a token that is only a
step towards a common one stays, and nothing that is kept becomes unreachable.

    uses      cat 9   cats 1   ca 0   s 5
    1. "ca" is rarest, but it is part of "cat". "cats" goes, which leaves cat 10 and s 6.
    2. Now "cat" can go, and only then "ca".
"""

import copy
import heapq
import tempfile
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple, TypeVar, cast

import numpy as np

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.guard import read_json, write_json
from hf_dataprep.model.config_ids import IdMap, renumbered_settings
from hf_dataprep.remote.spec import Spec, merges_of
from hf_dataprep.tokenizer.arrays import Bounds, Bytes, flatten
from hf_dataprep.tokenizer.formats import segment
from hf_dataprep.tokenizer.patterns import PROBES
from hf_dataprep.vocab.base import Base, MergeBase, RankBase, open_base, open_ranks
from hf_dataprep.vocab.chunking import SPACE_MARK
from hf_dataprep.vocab.llama_cpp import converter_settings
from hf_dataprep.vocab.segmenting import NO_ID
from hf_dataprep.vocab.tokenizer_files import CLASS_SETTINGS, settings_fault, write_spec

_Token = TypeVar("_Token", str, bytes)

_CONFIG_FILE = "tokenizer_config.json"


class Makeup(NamedTuple):
    """What each token of a base is made from.

    Wherever a token forms, its text has merged as it would alone. So only one pair ever makes it, even in a vocabulary
    that lists a merge for every way to cut it, as Llama's and Mistral's do.
    """

    parts: dict[int, tuple[int, ...]]  # for every id, the ids that stand in its place once it is gone
    essential: set[int]  # without these, some text would not make a round trip


def makeup_of(base: Base) -> Makeup:
    return _makeup_of_ranks(base) if isinstance(base, RankBase) else _makeup_of_merges(base)


def _makeup_of_ranks(base: RankBase) -> Makeup:
    ranks = base.segmenter.ids
    essential = {rank for token, rank in ranks.items() if len(token) == 1} | set(base.added.values())
    parts: dict[int, tuple[int, ...]] = dict.fromkeys(essential, ())
    for token, rank in ranks.items():
        if len(token) > 1:
            parts[rank] = tuple(ranks[part] for part in segment(token, ranks, fewest=2))
    return Makeup(parts, essential)


def _makeup_of_merges(base: MergeBase) -> Makeup:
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


def choose_ids(
    parts: Mapping[int, tuple[int, ...]], uses: Mapping[int, int], protected: Collection[int], size: int
) -> list[int]:
    """The `size` ids that stay, ascending. Of equally rare tokens the highest id goes, as the base learned it last."""
    counts = Counter(uses)
    dependants = Counter(chain.from_iterable(parts.values()))
    kept = set(parts)

    def can_go(token_id: int) -> bool:
        return dependants[token_id] == 0 and token_id not in protected

    # A leaf's count is final, since only a token that is made from it could add to it.
    leaves = [(counts[token_id], -token_id) for token_id in parts if can_go(token_id)]
    heapq.heapify(leaves)
    while len(kept) > size:
        if not leaves:
            raise DataprepError(
                f"`vocab_size={size}` is too small: the bytes, the added tokens and the ids to keep need "
                f"{len(kept):,}. Use {len(kept)} or more."
            )
        count, negated_id = heapq.heappop(leaves)
        kept.remove(-negated_id)
        for part in parts[-negated_id]:
            counts[part] += count
            dependants[part] -= 1
            if can_go(part):
                heapq.heappush(leaves, (counts[part], -part))
    return sorted(kept)


def pruned_base(base: Base, id_map: IdMap) -> Base:
    """The base with only some of its tokens, numbered from 0 in their old order."""
    added = _renumbered(base.added, id_map)
    if isinstance(base, RankBase):
        return open_ranks(base.name, _renumbered(base.segmenter.ids, id_map), base.pattern, added)
    spec = _pruned_spec(base, id_map)
    with tempfile.TemporaryDirectory() as folder:
        _write_with_old_settings(Path(folder), base, spec, id_map)
        pruned = cast(MergeBase, open_base(folder))
    return replace(pruned, name=base.name, file_rules=base.file_rules)


def post_processor_ids(base: Base) -> set[int]:
    """The ids that the tokenizer puts around a text."""
    if not isinstance(base, MergeBase):
        return set()
    steps = _post_processor_steps(base.spec["post_processor"])
    in_templates = {i for step in steps for token in step.get("special_tokens", {}).values() for i in token["ids"]}
    return in_templates | {step[name][1] for step in steps for name in ("cls", "sep") if name in step}


def _renumbered(ids: Mapping[_Token, int], id_map: IdMap) -> dict[_Token, int]:
    return {token: id_map[old_id] for token, old_id in ids.items() if old_id in id_map}


def _pruned_spec(base: MergeBase, id_map: IdMap) -> Spec:
    model = base.spec["model"]
    # Added tokens go into the vocabulary, which fixes their ids.
    vocabulary = _renumbered(model["vocab"] | base.added, id_map)
    merges = [
        [left, right]
        for left, right in merges_of(base.spec)
        if left in vocabulary and right in vocabulary and left + right in vocabulary
    ]
    return base.spec | {
        "model": model | {"vocab": vocabulary, "merges": merges},
        "added_tokens": [token | {"id": id_map[token["id"]]} for token in base.spec["added_tokens"]],
        "post_processor": _renumbered_post_processor(base.spec["post_processor"], id_map),
        "padding": None,
    }


def _post_processor_steps(processor: Spec | None) -> list[Spec]:
    if processor is None:
        return []
    if processor["type"] != "Sequence":
        return [processor]
    return [step for inner in processor["processors"] for step in _post_processor_steps(inner)]


def _renumbered_post_processor(processor: Spec | None, id_map: IdMap) -> Spec | None:
    renumbered = copy.deepcopy(processor)
    for step in _post_processor_steps(renumbered):
        for token in step.get("special_tokens", {}).values():
            token["ids"] = [id_map[old_id] for old_id in token["ids"]]
        for name in ("cls", "sep"):  # of RoBERTa's and BERT's, each a token and its id
            if name in step:
                step[name][1] = id_map[step[name][1]]
    return renumbered


def _write_with_old_settings(folder: Path, base: MergeBase, spec: Spec, id_map: IdMap) -> None:
    """The base's config and chat templates, around the new `tokenizer.json`."""
    base.tokenizer.save_pretrained(folder)
    for file in folder.iterdir():
        if file.is_file() and file.suffix != ".jinja" and file.name != _CONFIG_FILE:
            file.unlink()  # it holds the old vocabulary
    write_spec(folder, spec)

    config = {name: value for name, value in read_json(folder / _CONFIG_FILE).items() if not name.endswith("_file")}
    if "added_tokens_decoder" in config:
        by_old_id = config["added_tokens_decoder"]
        config["added_tokens_decoder"] = {str(id_map[int(old_id)]): token for old_id, token in by_old_id.items()}
    config |= renumbered_settings(config, id_map, base.first_free_id) | converter_settings(base)
    config |= {name: getattr(base.tokenizer, name) for name in CLASS_SETTINGS}
    write_json(folder / _CONFIG_FILE, config)


def pruning_fault(old: Base, new: Base, id_map: IdMap) -> str | None:
    """A phrase that says what pruning has changed that it must leave alone, or None."""
    if new.first_free_id != len(id_map) or new.added != {token: id_map[i] for token, i in old.added.items()}:
        return "its size or its added tokens are not those that were chosen"
    kept = {token: id_map[old_id] for token, old_id in old.segmenter.ids.items() if old_id in id_map}
    if new.segmenter.ids != kept:
        return "its tokens are not those that were chosen"
    if not _keeps_segmentation(old, new, id_map, *flatten(list(kept))):
        return "a kept token can no longer be reached"
    if isinstance(old, MergeBase) and isinstance(new, MergeBase):
        return _tokenizer_fault(old, new, id_map)
    return None


def _keeps_segmentation(old: Base, new: Base, id_map: IdMap, data: Bytes, bounds: Bounds) -> bool:
    """Whether each chunk that the base spells in kept tokens is spelled in the same ones."""
    new_id_of = np.full(old.first_free_id, NO_ID)
    new_id_of[list(id_map)] = list(id_map.values())
    before, after = old.segmenter.segment(data, bounds), new.segmenter.segment(data, bounds)
    expected = new_id_of[before.ids]
    lost_so_far = np.append(0, np.cumsum(expected == NO_ID))
    is_whole = np.diff(lost_so_far[before.bounds]) == 0
    return np.array_equal(expected[np.repeat(is_whole, before.lengths)], after.ids[np.repeat(is_whole, after.lengths)])


def _tokenizer_fault(old: MergeBase, new: MergeBase, id_map: IdMap) -> str | None:
    if new.chunker != old.chunker:
        return "it cuts text into other chunks"
    before, after = old.tokenizer, new.tokenizer
    texts = ["", *PROBES, "".join(old.added)]
    if fault := settings_fault(after, before, texts):
        return fault
    for text in texts:
        old_ids, new_ids = before.encode(text, verbose=False), after.encode(text, verbose=False)
        if all(old_id in id_map for old_id in old_ids) and new_ids != [id_map[old_id] for old_id in old_ids]:
            return f"it encodes {text[:30]!r} differently"
    return None
