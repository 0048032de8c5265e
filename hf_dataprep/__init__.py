"""Select text, train and extend tokenizers, and pack chats. Names load on first use, so importing this is quick."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from hf_dataprep.errors import DataprepError as DataprepError
from hf_dataprep.version import __version__ as __version__

_HOMES = {
    "DSIRConfig": "dsir.auto",
    "DSIRModel": "dsir.auto",
    "DSIRScorer": "dsir.stages",
    "ManaTokenizer": "bpe.tokenization_mana",
    "Source": "io.source",
    "TextEncoder": "bpe.bulk",
    "fit_dsir": "dsir.fitting",
    "register": "registration",
    "select": "dsir.selection",
    "tokenize": "bpe.bulk",
    "train_tokenizer": "bpe.training",
}
__all__ = ["DataprepError", *_HOMES]

if _TYPE_CHECKING:  # the same names, for editors and type checkers
    from hf_dataprep.bpe.bulk import TextEncoder as TextEncoder
    from hf_dataprep.bpe.bulk import tokenize as tokenize
    from hf_dataprep.bpe.tokenization_mana import ManaTokenizer as ManaTokenizer
    from hf_dataprep.bpe.training import train_tokenizer as train_tokenizer
    from hf_dataprep.dsir.auto import DSIRConfig as DSIRConfig
    from hf_dataprep.dsir.auto import DSIRModel as DSIRModel
    from hf_dataprep.dsir.fitting import fit_dsir as fit_dsir
    from hf_dataprep.dsir.selection import select as select
    from hf_dataprep.dsir.stages import DSIRScorer as DSIRScorer
    from hf_dataprep.io.source import Source as Source
    from hf_dataprep.registration import register as register


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'hf_dataprep' has no attribute {name!r}")
    value = globals()[name] = getattr(_import_module(f"hf_dataprep.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])
