"""Select text, train and extend tokenizers, and pack chats. Names load on first use, so importing this is quick."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from hf_dataprep.errors import DataprepError as DataprepError
from hf_dataprep.errors import escape_warnings as _escape_warnings
from hf_dataprep.pipeline.jobs import JOBS as _JOBS
from hf_dataprep.version import __version__ as __version__

# The functions of the jobs come from their table. These are the other public names, with their modules.
_HOMES = {
    "ChatEncoder": "packing.map_functions",
    "ChatPacker": "packing.map_functions",
    "DSIRConfig": "selection.model",
    "DSIRModel": "selection.model",
    "DSIRScorer": "selection.scans",
    "Engine": "core.workers",
    "EqualLengthBatchSampler": "meaning.sampler",
    "Filter": "cleaning.filters",
    "ModelFilter": "cleaning.model_filter",
    "ManaTokenizer": "tokenizer.mana",
    "MeaningBuilder": "meaning.builder",
    "MeaningDataset": "meaning.dataset",
    "MeaningExpander": "meaning.expander",
    "MeaningMap": "meaning.map",
    "MistralPackBuilder": "packing.builder",
    "PackedCollator": "packing.collator",
    "Source": "io.source",
    "TextEncoder": "tokenizer.text_encoder",
    "add_media_tokens": "chat.media_layouts",
    "check_isolation": "packing.isolation",
    "meaning_accuracy": "meaning.accuracy",
    "register": "registration",
}
_JOBS_BY_FUNCTION = {job.function_name: job for job in _JOBS.values() if job.function_name}
__all__ = ["DataprepError", *_HOMES, *_JOBS_BY_FUNCTION]

_escape_warnings()

if TYPE_CHECKING:  # the same names, for editors and type checkers
    from hf_dataprep.chat.media_layouts import add_media_tokens as add_media_tokens
    from hf_dataprep.cleaning.convert import convert as convert
    from hf_dataprep.cleaning.dedup import dedup as dedup
    from hf_dataprep.cleaning.filters import Filter as Filter
    from hf_dataprep.cleaning.job import clean as clean
    from hf_dataprep.cleaning.model_filter import ModelFilter as ModelFilter
    from hf_dataprep.cleaning.split import split as split
    from hf_dataprep.core.workers import Engine as Engine
    from hf_dataprep.inspection.job import inspect as inspect
    from hf_dataprep.io.source import Source as Source
    from hf_dataprep.meaning.accuracy import meaning_accuracy as meaning_accuracy
    from hf_dataprep.meaning.builder import MeaningBuilder as MeaningBuilder
    from hf_dataprep.meaning.dataset import MeaningDataset as MeaningDataset
    from hf_dataprep.meaning.expander import MeaningExpander as MeaningExpander
    from hf_dataprep.meaning.job import generate_meaning as generate_meaning
    from hf_dataprep.meaning.map import MeaningMap as MeaningMap
    from hf_dataprep.meaning.sampler import EqualLengthBatchSampler as EqualLengthBatchSampler
    from hf_dataprep.model.evaluate import evaluate as evaluate
    from hf_dataprep.model.train import train_model as train_model
    from hf_dataprep.packing.builder import MistralPackBuilder as MistralPackBuilder
    from hf_dataprep.packing.collator import PackedCollator as PackedCollator
    from hf_dataprep.packing.isolation import check_isolation as check_isolation
    from hf_dataprep.packing.job import pack as pack
    from hf_dataprep.packing.map_functions import ChatEncoder as ChatEncoder
    from hf_dataprep.packing.map_functions import ChatPacker as ChatPacker
    from hf_dataprep.publish.push import push as push
    from hf_dataprep.registration import register as register
    from hf_dataprep.selection.fitting import fit_dsir as fit_dsir
    from hf_dataprep.selection.job import select as select
    from hf_dataprep.selection.model import DSIRConfig as DSIRConfig
    from hf_dataprep.selection.model import DSIRModel as DSIRModel
    from hf_dataprep.selection.scans import DSIRScorer as DSIRScorer
    from hf_dataprep.tokenizer.mana import ManaTokenizer as ManaTokenizer
    from hf_dataprep.tokenizer.text_encoder import TextEncoder as TextEncoder
    from hf_dataprep.tokenizer.tokenize import tokenize as tokenize
    from hf_dataprep.tokenizer.train import train_tokenizer as train_tokenizer
    from hf_dataprep.vocab.extend import extend_vocab as extend_vocab
    from hf_dataprep.vocab.prune import prune_vocab as prune_vocab


def __getattr__(name: str) -> object:
    if name in _JOBS_BY_FUNCTION:
        value = _JOBS_BY_FUNCTION[name].load_function()
    elif name in _HOMES:
        value = getattr(_import_module(f"hf_dataprep.{_HOMES[name]}"), name)
    else:
        raise AttributeError(f"module 'hf_dataprep' has no attribute {name!r}")
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])
