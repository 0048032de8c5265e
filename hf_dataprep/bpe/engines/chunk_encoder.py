"""Our BPE encoder: the trainer's splitter finds a batch's distinct chunks, and each is merged only once."""

import numpy as np
import pyarrow as pa

from hf_dataprep.bpe.arrays import ONE, TWO, ZERO, Bools, Int32s, Int64s
from hf_dataprep.bpe.chunks import patterns
from hf_dataprep.bpe.chunks.chunk_table import ChunkTable
from hf_dataprep.bpe.chunks.splitting import split_texts
from hf_dataprep.bpe.engines.kernel import NOT_A_TOKEN, merge_chunks, merge_table
from hf_dataprep.bpe.mana.spec import BYTE_TOKENS, Spec, is_byte_level, merges_of, pattern_of, spell, unspell
from hf_dataprep.engine.jit import kernel
from hf_dataprep.io.rows.arrow import text_buffers


class ChunkEncoder:
    """For a byte-level BPE that has every byte. It knows nothing of added tokens or normalisers."""

    def __init__(self, spec: Spec) -> None:
        vocabulary = spec["model"]["vocab"]
        merges = [(vocabulary[left], vocabulary[right], vocabulary[left + right]) for left, right in merges_of(spec)]
        self._pattern = str(pattern_of(spec))
        self._byte_ids = np.array([vocabulary[spell(byte)] for byte in BYTE_TOKENS], np.int32)
        self._merges = merge_table(np.array(merges, np.int64).reshape(-1, 3))

        # Most chunks are a token, and can be looked up with no merging.
        token_ids = {unspell(token): token_id for token, token_id in vocabulary.items() if token}
        self._tokens = ChunkTable(len(token_ids))
        self._tokens.add(*text_buffers(pa.array(list(token_ids), pa.large_binary())))
        whole_ids = np.array(list(token_ids.values()), np.int32)
        if not spec["model"].get("ignore_merges"):
            whole_ids[~self._is_reached_by_merges()] = NOT_A_TOKEN
        self._whole_ids = np.append(whole_ids, np.int32(NOT_A_TOKEN))  # the last is for any chunk that is not found

    @staticmethod
    def suits(spec: Spec) -> bool:
        """Whether it gives this tokenizer's ids with no regex engine."""
        if not is_byte_level(spec) or spec.get("normalizer") or spec["model"].get("dropout"):
            return False
        has_every_byte = all(spell(byte) in spec["model"]["vocab"] for byte in BYTE_TOKENS)
        return has_every_byte and pattern_of(spec) in patterns.NAMES

    def __call__(self, texts: pa.Array) -> tuple[Int32s, Int64s]:
        """The ids of all texts end to end, and where each text's ids start."""
        chunks = split_texts(*text_buffers(texts), self._pattern)
        distinct = ChunkTable.for_text(len(chunks.bounds))
        numbers = distinct.add(chunks.data, chunks.bounds)

        whole_ids = self._whole_ids[self._tokens.find(distinct)]
        distinct_ids, starts = merge_chunks(self._merges, self._byte_ids, distinct.data, distinct.bounds, whole_ids)

        total = int(np.diff(starts) @ distinct.counts)
        ids = np.empty(total + 1, np.int32)
        offsets = _expand(distinct_ids, starts, numbers, chunks.firsts, ids)
        return ids[:total], offsets

    def _is_reached_by_merges(self) -> Bools:
        """For each token, whether merging its bytes gives one token."""
        tokens = self._tokens
        no_shortcuts = np.full(len(tokens), NOT_A_TOKEN, np.int32)
        _, starts = merge_chunks(self._merges, self._byte_ids, tokens.data, tokens.bounds, no_shortcuts)
        return np.diff(starts) == 1


@kernel
def _expand(distinct_ids: Int32s, starts: Int64s, numbers: Int32s, firsts: Int64s, ids: Int32s) -> Int64s:
    """Copy each chunk's ids from its distinct chunk into `ids`, and return where each text's ids start.

    Nearly every chunk has one id or two. Both arrays have spare room, so two are always copied, without a branch.
    """
    offsets = np.zeros(len(firsts), np.int64)
    written = ZERO
    for text in range(len(firsts) - 1):
        for chunk in range(np.uint64(firsts[text]), np.uint64(firsts[text + 1])):
            number = np.uint64(numbers[chunk])
            start = np.uint64(starts[number])
            length = np.uint64(starts[number + ONE]) - start
            ids[written] = distinct_ids[start]
            ids[written + ONE] = distinct_ids[start + ONE]
            for at in range(TWO, length):
                ids[written + at] = distinct_ids[start + at]
            written += length
        offsets[text + 1] = written
    return offsets
