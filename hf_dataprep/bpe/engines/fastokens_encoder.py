"""The `fastokens` library as an engine, for the BPE tokenizers that our own encoder does not suit."""

import json
import os
from typing import ClassVar

import numpy as np
import pyarrow as pa

from hf_dataprep.bpe.arrays import Bools, Int32s, Int64s
from hf_dataprep.bpe.chunks.characters import has_recent_characters
from hf_dataprep.bpe.mana.spec import Spec
from hf_dataprep.io.rows.arrow import text_buffers


class FastokensEncoder:
    """It is given the model alone: no added tokens, and nothing around or after a text."""

    _first_process: ClassVar[int | None] = None

    def __init__(self, spec: Spec) -> None:
        import fastokens

        bare: Spec = spec | {"added_tokens": [], "truncation": None, "padding": None, "post_processor": None}
        self._tokenizer = fastokens.Tokenizer.from_json_str(json.dumps(bare))

    @classmethod
    def is_safe_here(cls) -> bool:
        """Its threads do not survive a fork, so a child of a process that has used it would wait for ever."""
        if cls._first_process is None:
            cls._first_process = os.getpid()
        return cls._first_process == os.getpid()

    def __call__(self, texts: pa.Array) -> tuple[Int32s, Int64s, Bools]:
        """It declines texts with characters so new that engines class them differently."""
        ids, offsets = self._tokenizer.encode_batch_flat(texts.to_pylist())
        return (
            np.frombuffer(ids, np.int32),
            np.frombuffer(offsets, np.int64),
            has_recent_characters(*text_buffers(texts)),
        )
