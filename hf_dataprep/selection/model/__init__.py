"""The DSIR model. But for `pipeline`, these files go into every saved model, as its remote code.

    modeling_dsir, configuration_dsir   what transformers opens
    checksums                           what proves that saved counts are whole
    documents                           the data that the model's methods take, as batches
    words, features, weights            documents ▶ words ▶ hashed n-grams ▶ weights
    settings, splitters                 the constants and patterns that define those
    words_kernel, ngrams_kernel         the fast paths, built on `intrinsics` and `sha256_*`

They have to run where this package and numba are absent. So they import one another as `from .name import ...`, and
import numba and `hf_dataprep.for_saved_code` only inside `try`. Any other import, even one for type checking, becomes
a requirement of the saved model. `dsir/saved_code.py` joins them into three files, so no two may give one name
different meanings.
"""
