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
    command: str = ".cli.command:JobCommand"  # or a subclass, with flags that only this command has

    @property
    def function_name(self) -> str | None:
        return self.function.partition(":")[2] if self.function else None

    def load_function(self) -> Callable[..., object]:
        function: Callable[..., object] = _load(str(self.function))
        return function

    def load_options(self) -> type | None:
        from hf_dataprep.core.options import options_class_of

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
        "inspect",
        "See what a corpus or a job's result holds, in the terminal or on a page.",
        ".inspection.job:inspect",
        options=".inspection.options:InspectOptions",
        command=".cli.job_flags:InspectCommand",
    ),
    Job(
        "convert",
        "Write pages, papers, code and tables as standard rows.",
        ".cleaning.convert:convert",
        options=".cleaning.options:ConvertOptions",
    ),
    Job(
        "clean",
        "Remove junk, copies of a benchmark, and duplicates.",
        ".cleaning.job:clean",
        options=".cleaning.options:CleanOptions",
        command=".cli.job_flags:CleanCommand",
    ),
    Job(
        "dedup",
        "Remove exact and near-duplicates.",
        ".cleaning.dedup:dedup",
        options=".cleaning.options:DedupOptions",
        command=".cli.job_flags:CleanCommand",
    ),
    Job(
        "split",
        "Hold out a test split that shares no document with the rest.",
        ".cleaning.split:split",
        options=".cleaning.options:SplitOptions",
    ),
    Job(
        "select",
        "Pick the rows of a corpus that most resemble a target.",
        ".selection.job:select",
        options=".selection.options:SelectOptions",
        command=".cli.job_flags:SelectCommand",
    ),
    Job(
        "fit-dsir",
        "Fit a DSIR model, to score or select with later.",
        ".selection.fitting:fit_dsir",
        options=".selection.options:FitOptions",
        command=".cli.job_flags:FitCommand",
    ),
    Job(
        "train-tokenizer",
        "Train a Mana tokenizer on text or on a count table.",
        ".tokenizer.train:train_tokenizer",
        options=".tokenizer.options:TrainOptions",
        command=".cli.job_flags:TrainTokenizerCommand",
    ),
    Job(
        "tokenize",
        "Encode text with any Hugging Face tokenizer.",
        ".tokenizer.tokenize:tokenize",
        options=".tokenizer.options:TokenizeOptions",
        command=".cli.job_flags:TokenizeCommand",
    ),
    Job(
        "extend-vocab",
        "Extend a tokenizer, and its model, from a word list or a corpus.",
        ".vocab.extend:extend_vocab",
        options=".vocab.options:ExtendOptions",
        command=".cli.job_flags:ExtendCommand",
    ),
    Job(
        "prune-vocab",
        "Shrink a tokenizer, and its model, to what a corpus needs.",
        ".vocab.prune:prune_vocab",
        options=".vocab.options:PruneOptions",
        command=".cli.job_flags:ExtendCommand",
    ),
    Job(
        "add-merges",
        "Write the new ranks for a word list, as Qwen's add_merges.py does.",
        None,
        command=".cli.job_flags:AddMergesCommand",
    ),
    Job(
        "pack",
        "Pack documents or chats for training.",
        ".packing.job:pack",
        options=".packing.options:PackOptions",
        command=".cli.job_flags:PackCommand",
    ),
    Job(
        "train",
        "Train a model on packs, whole or with LoRA.",
        ".model.train:train_model",
        options=".model.options:TrainModelOptions",
        command=".cli.model_flags:TrainCommand",
    ),
    Job(
        "evaluate",
        "Compare causal models in bits a byte, and on their tool calls.",
        ".model.evaluate:evaluate",
        options=".model.options:EvaluateOptions",
        command=".cli.model_flags:EvaluateCommand",
    ),
    Job(
        "meaning",
        "Generate the synthetic meaning language.",
        ".meaning.job:generate_meaning",
        options=".meaning.options:GenerateOptions",
        command=".cli.job_flags:MeaningCommand",
    ),
    Job("meaning-tree", "Draw one meaning's tree.", None, command=".cli.job_flags:MeaningTreeCommand"),
    Job(
        "push",
        "Publish an output folder to the Hub.",
        ".publish.push:push",
        options=".publish.options:PushOptions",
        command=".cli.job_flags:PushCommand",
    ),
]
JOBS = {job.name: job for job in _TABLE}
