"""What pruning must leave alone. Each function returns a phrase that says what is wrong, or None."""

import numpy as np

from hf_dataprep.bpe.arrays import Bounds, Bytes
from hf_dataprep.bpe.chunks.patterns import PROBES
from hf_dataprep.bpe.editing.bases import Base, MergeBase
from hf_dataprep.bpe.editing.flat_text import flatten
from hf_dataprep.bpe.editing.segmenting import NO_ID
from hf_dataprep.bpe.prune.named_ids import IdMap


def pruning_fault(old: Base, new: Base, id_map: IdMap) -> str | None:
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
    if after.special_tokens_map != before.special_tokens_map:
        return "its special tokens have changed"
    if (after.chat_template or None) != (before.chat_template or None):
        return "its chat template has changed"
    for text in ["", *PROBES, "".join(old.added)]:
        old_ids, new_ids = before.encode(text, verbose=False), after.encode(text, verbose=False)
        if after.decode(new_ids) != before.decode(old_ids):
            return f"it decodes {text[:30]!r} differently"
        if all(old_id in id_map for old_id in old_ids) and new_ids != [id_map[old_id] for old_id in old_ids]:
            return f"it encodes {text[:30]!r} differently"
    return None
