"""What an extension saves on a text, and what it changes in a text that it should leave alone."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hf_dataprep.bpe.chunks.chunk_table import ChunkTable, Counts
from hf_dataprep.bpe.editing.chunking import Chunker
from hf_dataprep.bpe.editing.segmenting import Extension, Segmenter
from hf_dataprep.bpe.engines.bulk import Flat
from hf_dataprep.io.corpus import Corpus

_CURVE_STEPS, _EXAMPLES = 40, 10


class Text(NamedTuple):
    """No merge crosses a chunk, so a text's distinct chunks are enough to count its tokens."""

    name: str
    chunks: Counts
    added_tokens: int = 0


def _combine(counted: Iterable[Sequence[Any]]) -> tuple[Counts, int]:
    table, added = ChunkTable(), 0
    for chunks, found in counted:
        table.add(*chunks)
        added += found
    return table.compact(), added


def read_text(name: str, corpus: Corpus, chunker: Chunker, columns: Sequence[str] | None, key: Any) -> Text:
    return Text(name, *_combine(corpus.scan_texts(chunker.count, "Counting", columns, key, combine=_combine)))


def show(token: bytes) -> str:
    return token.decode(errors="backslashreplace")


def _totals(text: Text, before: Flat, after: Flat) -> dict[str, Any]:
    old, new = (int(np.diff(starts) @ text.chunks.weights) + text.added_tokens for _, starts in (before, after))
    return {"text": text.name, "tokens_before": old, "tokens_after": new}


def _uses(flat: Flat, weights: np.ndarray, size: int) -> np.ndarray:
    uses = np.zeros(size, np.int64)
    np.add.at(uses, flat[0], np.repeat(weights, np.diff(flat[1])))
    return uses


def savings(text: Text, old: Segmenter, new: Segmenter, extension: Extension) -> dict[str, Any]:
    data, bounds, weights = text.chunks
    before, after, start = old(data, bounds), new(data, bounds), extension.start_id
    figures, size = _totals(text, before, after), start + len(extension.tokens)
    uses = _uses(after, weights, size)
    unused = [{"id": start + i, "token": show(extension.tokens[i])} for i in np.flatnonzero(uses[start:] == 0).tolist()]

    # Undo the merges, last first: each use of a token becomes a use of its two parts, and costs one more token.
    gained = (uses - _uses(before, weights, size)).tolist()
    costs, ids, position = [0] * (len(extension.tokens) + 1), new.ids, len(extension.tokens)
    for left, right in reversed(extension.merges):
        if (count := gained[token_id := ids[left + right]]) > 0:
            gained[ids[left]] += count
            gained[ids[right]] += count
            costs[position] += count
        position -= token_id >= start
    for i, character in enumerate(extension.tokens[:position]):
        costs[i + 1] += gained[start + i] * (len(character) - 1)
    tokens = figures["tokens_before"] - np.cumsum(costs)
    tokens[0], tokens[-1] = figures["tokens_before"], figures["tokens_after"]
    steps = np.unique(np.linspace(0, len(extension.tokens), _CURVE_STEPS + 1).round().astype(int)).tolist()
    return figures | {
        "share_saved": 1 - figures["tokens_after"] / figures["tokens_before"] if figures["tokens_before"] else 0.0,
        "curve": [{"new_tokens": step, "tokens": int(tokens[step])} for step in steps],
        "unused_tokens": unused,
    }


def changes(text: Text, old: Segmenter, new: Segmenter, extension: Extension) -> dict[str, Any]:
    """A token counts as changed if any token of its chunk is."""
    data, bounds, weights = text.chunks
    before, after = old(data, bounds), new(data, bounds)
    new_ids_so_far = np.append(0, np.cumsum(after[0] >= extension.start_id))[after[1]]
    changed = np.flatnonzero((np.diff(before[1]) != np.diff(after[1])) | (np.diff(new_ids_so_far) > 0))
    figures, count = _totals(text, before, after), int(np.diff(before[1])[changed] @ weights[changed])
    commonest = changed[np.argsort(-weights[changed], kind="stable")[:_EXAMPLES]].tolist()
    return figures | {
        "tokens_changed": count,
        "share_changed": count / max(figures["tokens_before"], 1),
        "examples": [show(data[bounds[i] : bounds[i + 1]].tobytes()) for i in commonest],
    }
