"""Finding the texts that spell one of a tokenizer's added tokens. Nearly all spell none, which is quick to show."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from hf_dataprep.bpe.arrays import ONE, Bools, Bytes, Int64s
from hf_dataprep.engine.jit import kernel
from hf_dataprep.io.rows.arrow import text_buffers


class TokenFinder:
    def __init__(self, tokens: Sequence[str]) -> None:
        spelled = [token.encode() for token in tokens if token]
        self._pattern = re.compile(b"|".join(map(re.escape, spelled))) if spelled else None
        self._first_bytes = np.array(sorted({token[0] for token in spelled}), np.uint8)
        self._starts_token = np.zeros((256, 256), bool)  # by the first two bytes
        for token in spelled:
            self._starts_token[token[0], token[1] if len(token) > 1 else slice(None)] = True

    def texts_with_any(self, texts: pa.Array) -> Bools:
        if self._pattern is None:
            return np.zeros(len(texts), bool)
        data, offsets = text_buffers(texts)
        found: Bools = _may_have_token(data, offsets, self._first_bytes, self._starts_token)
        for number in np.flatnonzero(found).tolist():
            found[number] = self._pattern.search(data.data, offsets[number], offsets[number + 1]) is not None
        return found


@kernel
def _may_have_token(data: Bytes, offsets: Int64s, first_bytes: Bytes, starts_token: Bools) -> Bools:
    found = np.zeros(len(offsets) - 1, np.bool_)
    for text in range(len(found)):
        start = np.uint64(offsets[text])
        end = np.uint64(offsets[text + 1])
        has_first_byte = False
        for first_byte in first_bytes:
            if not has_first_byte:
                for at in range(start, end):  # with no branch, so it vectorises
                    has_first_byte |= data[at] == first_byte
        if has_first_byte:
            for at in range(start, end):
                found[text] |= starts_token[data[at], data[min(at + ONE, end - ONE)]]
    return found
