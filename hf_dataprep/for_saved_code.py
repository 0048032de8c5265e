"""The one module through which the code that is saved with a model or a tokenizer reaches this package.

Saved code outlives releases, so a name here keeps its meaning for good. Each loads on first use.

Code saved by the first release imports the same names from their homes below, so those paths stay as well.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_HOMES = {
    "BulkEncoder": "hf_dataprep.tokenizer.bulk",
    "DataprepError": "hf_dataprep",
    "kernel": "hf_dataprep.core.kernels",
    "push": "hf_dataprep",
    "read_spec": "hf_dataprep.tokenizer.formats",
    "row_text": "hf_dataprep.io.rows",
    "train_tokenizer": "hf_dataprep.tokenizer.train",
    "wants_dsir_kernels": "hf_dataprep.selection.kernel_choice",
    "write_dsir_code": "hf_dataprep.selection.counts",
    "write_spec": "hf_dataprep.tokenizer.formats",
}

if TYPE_CHECKING:  # the same names, for editors and type checkers
    from hf_dataprep.core.kernels import kernel as kernel
    from hf_dataprep.errors import DataprepError as DataprepError
    from hf_dataprep.io.rows import row_text as row_text
    from hf_dataprep.publish.push import push as push
    from hf_dataprep.selection.counts import write_dsir_code as write_dsir_code
    from hf_dataprep.selection.kernel_choice import wants_dsir_kernels as wants_dsir_kernels
    from hf_dataprep.tokenizer.bulk import BulkEncoder as BulkEncoder
    from hf_dataprep.tokenizer.formats import read_spec as read_spec
    from hf_dataprep.tokenizer.formats import write_spec as write_spec
    from hf_dataprep.tokenizer.train import train_tokenizer as train_tokenizer


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
