"""From a batch's texts, as Arrow holds them, to hashed n-grams."""

from functools import cache

import numpy as np
import pyarrow as pa

from hf_dataprep.dsir.model.features import Features
from hf_dataprep.dsir.model.settings import Settings
from hf_dataprep.dsir.model.words import words_of_utf8
from hf_dataprep.io.rows.arrow import text_buffers


def featurize(texts: pa.Array, settings: Settings) -> Features:
    _keep_freed_memory()
    data, offsets = text_buffers(texts)
    return Features(words_of_utf8(data, offsets, settings.splitter), settings)


@cache
def _keep_freed_memory() -> None:
    """Allocate and free one large array, so that later batches reuse memory and do not fault it in anew.

    glibc holds on to twice the largest allocation yet freed, up to 32 MB, and gives the rest back to the system.
    A batch's arrays add up to more than twice their largest.
    """
    np.empty(30 << 20, np.uint8)
