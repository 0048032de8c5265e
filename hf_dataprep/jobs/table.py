"""The table of jobs. A line here makes a command and a recipe step, exports the function, and adds it to the tests.

Everything is named, not imported, so that `import hf_dataprep` and `--help` stay quick.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from importlib import import_module
from typing import Any


@dataclass(frozen=True)
class Job:
    """Each name is "module:attribute". A module that starts with a dot is in this package."""

    name: str  # on the command line
    summary: str
    function: str | None  # made with `takes`; None for a command that has no function of its own
    _: KW_ONLY
    options: str | None = None  # the function's options, where a lighter module than the function's declares them
    command: str = ".commands.folder:CorpusCommand"  # the flags that only the command has, and what it does with them

    @property
    def function_name(self) -> str | None:
        return self.function.partition(":")[2] if self.function else None

    def load_function(self) -> Callable[..., object]:
        function: Callable[..., object] = _load(str(self.function))
        return function

    def load_options(self) -> type | None:
        from hf_dataprep.options.functions import options_class_of

        if self.function is None:
            return None
        return _load(self.options) if self.options else options_class_of(self.load_function())

    def load_command(self) -> type:
        command: type = _load(self.command)
        return command


def _load(name: str) -> Any:
    module, _, attribute = name.partition(":")
    return getattr(import_module(module, "hf_dataprep"), attribute)


_TABLE = [
    Job(
        "clean",
        "Remove junk, copies of a benchmark, and duplicates.",
        ".cleaning.job:clean",
        options=".cleaning.options:CleanOptions",
        command=".commands.cleaning:CleaningCommand",
    ),
    Job(
        "dedup",
        "Remove exact and near-duplicates.",
        ".cleaning.duplicates.job:dedup",
        options=".cleaning.duplicates.options:DedupOptions",
        command=".commands.cleaning:CleaningCommand",
    ),
    Job(
        "select",
        "Pick the rows of a corpus that most resemble a target.",
        ".dsir.selection:select",
        options=".dsir.options:SelectOptions",
        command=".commands.dsir:SelectCommand",
    ),
    Job(
        "fit-dsir",
        "Fit a DSIR model, to score or select with later.",
        ".dsir.fitting:fit_dsir",
        options=".dsir.options:FitOptions",
        command=".commands.dsir:FitCommand",
    ),
    Job(
        "train-tokenizer",
        "Train a Mana tokenizer on text or on a count table.",
        ".bpe.training.job:train_tokenizer",
        options=".bpe.training.options:TrainOptions",
        command=".commands.bpe:TrainCommand",
    ),
    Job(
        "tokenize",
        "Encode text with any Hugging Face tokenizer.",
        ".bpe.encoding.job:tokenize",
        options=".bpe.encoding.options:TokenizeOptions",
        command=".commands.bpe:TokenizeCommand",
    ),
    Job(
        "extend-vocab",
        "Extend a tokenizer, and its model, from a word list or a corpus.",
        ".bpe.extend.job:extend_vocab",
        options=".bpe.extend.options:ExtendOptions",
        command=".commands.extend:ExtendCommand",
    ),
    Job(
        "prune-vocab",
        "Shrink a tokenizer, and its model, to what a corpus needs.",
        ".bpe.prune.job:prune_vocab",
        options=".bpe.prune.options:PruneOptions",
        command=".commands.extend:ExtendCommand",
    ),
    Job(
        "add-merges",
        "Write the new ranks for a word list, as Qwen's add_merges.py does.",
        None,
        command=".commands.extend:AddMergesCommand",
    ),
    Job(
        "pack",
        "Pack documents or chats for training.",
        ".trainset.job:pack",
        options=".trainset.options:PackOptions",
        command=".commands.pack:PackCommand",
    ),
    Job(
        "train",
        "Train a model on packs, in a short run on one device.",
        ".training.job:train_model",
        options=".training.options:TrainModelOptions",
        command=".commands.folder:SavingCommand",
    ),
    Job(
        "evaluate",
        "Compare causal models in bits a byte, whatever their tokenizers.",
        ".evaluation.job:evaluate",
        options=".evaluation.options:EvaluateOptions",
        command=".commands.evaluate:EvaluateCommand",
    ),
    Job(
        "meaning",
        "Generate the synthetic meaning language.",
        ".meaning.job:generate_meaning",
        options=".meaning.options:GenerateOptions",
        command=".commands.meaning:MeaningCommand",
    ),
    Job("meaning-tree", "Draw one meaning's tree.", None, command=".commands.meaning:MeaningTreeCommand"),
    Job(
        "push",
        "Publish an output folder to the Hub.",
        ".hub:push",
        options=".hub.options:PushOptions",
        command=".commands.push:PushCommand",
    ),
]
JOBS = {job.name: job for job in _TABLE}
