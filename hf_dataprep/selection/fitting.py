"""`fit_dsir`: count a target and a raw corpus from their sources."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from hf_dataprep.core.options import takes
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.location import Location
from hf_dataprep.io.resolve import list_sources
from hf_dataprep.io.rows import Preferred
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.pipeline.results import records_history
from hf_dataprep.publish.reports import describe_inputs, make_report
from hf_dataprep.selection.counts import Counts, ModelFolder
from hf_dataprep.selection.features import FeatureMemory
from hf_dataprep.selection.options import FitOptions
from hf_dataprep.selection.scans import Counted, count_sample, count_whole

if TYPE_CHECKING:
    from hf_dataprep.selection.model import DSIRModel


class FitResult(ModelFolder):
    """`model` is the fitted `DSIRModel`."""

    @cached_property
    def model(self) -> "DSIRModel":
        import torch

        from hf_dataprep.selection.model import DSIRConfig, DSIRModel

        counts = self._counts
        model = DSIRModel(DSIRConfig(num_targets=len(counts.targets), **asdict(counts.settings))).eval()
        model.target_counts = torch.tensor(counts.targets)
        model.raw_counts = torch.tensor(counts.raw)
        model.origin_report = self.report  # for its card, if it is pushed as it is
        return model

    def __str__(self) -> str:
        target = f"{self._counts.targets.sum():,} n-grams of the target"
        if raw := self._counts.raw.sum():
            return f"{super().__str__()}\nCounted {target}, and {raw:,} of the raw corpus"
        return f"{super().__str__()}\nCounted {target}. Selecting with this model will count the raw corpus."


@takes(FitOptions)
@records_history(text_from=["target"])
def fit_dsir(options: FitOptions) -> FitResult:
    """Fit a DSIR model. Without `raw`, whoever loads it fits their own corpus.

    Example:
        hd.fit_dsir("legal.jsonl", "corpus/*.parquet").save("legal-dsir")
    """
    if options.raw is None:
        return fit_targets(options).result(options)
    corpus = options.open(options.raw, read_once=True)
    return fit_raw(fit_targets(options), corpus, options).result(options)


@dataclass(frozen=True)
class Fit:
    """A model's counts, and the corpora that were read for them. Counts from a saved model have no corpus."""

    counts: Counts
    targets: Sequence[Counted] = ()
    raw: Counted | None = None

    def _by_role(self) -> list[tuple[str, Counted]]:
        targets = [("target", target) for target in self.targets]
        return targets if self.raw is None else [*targets, ("raw", self.raw)]

    def words_counted(self) -> dict[str, int]:
        words: Counter[str] = Counter()
        for role, counted in self._by_role():
            words[role] += counted.words
        return dict(words)

    def locations(self) -> list[Location]:
        return [location for _, counted in self._by_role() for location in counted.corpus.locations]

    def result(self, options: FitOptions, other_inputs: Sequence[Location] = ()) -> FitResult:
        ledgers = [counted.corpus.ledger for _, counted in self._by_role()]
        rows_in = sum(ledger.num_rows for ledger in ledgers)
        left_out = sum((ledger.left_out for ledger in ledgers), Counter[str]())
        report = make_report(
            "fit-dsir",
            options=options.for_report(self.counts.settings),
            inputs=[entry for role, counted in self._by_role() for entry in inputs_in_role(role, counted.corpus)],
            rows_in=rows_in,
            rows_out=rows_in - left_out.total(),
            left_out=left_out,
            skipped=[row for ledger in ledgers for row in ledger.skipped],
            flagged=sum((ledger.flagged for ledger in ledgers), Counter[str]()),
            sections={"words_counted": self.words_counted(), **self.counts.describe()},
        )
        return FitResult(report, [*self.locations(), *other_inputs], self.counts)


def inputs_in_role(role: str, corpus: Corpus, rows_held: np.ndarray | None = None) -> list[dict[str, object]]:
    return [{"role": role, **entry} for entry in describe_inputs(corpus, rows_held)]


def fit_targets(options: FitOptions) -> Fit:
    """Count each target, or all as one. The raw counts are zero."""
    settings = options.model_settings()
    targets = [count_whole(corpus, settings) for corpus in _open_targets(options)]
    for target in targets:
        _check_has_words("target", target)
    no_raw_counts = np.zeros(settings.num_buckets, np.int64)
    return Fit(Counts(settings, np.stack([target.counts for target in targets]), no_raw_counts), targets)


def fit_raw(fitted: Fit, corpus: Corpus, options: FitOptions, memory: FeatureMemory | None = None) -> Fit:
    """The same targets, with this corpus's counts in place of any earlier raw ones."""
    settings = fitted.counts.settings
    if options.max_raw_words is None:
        raw = count_whole(corpus, settings, memory)
    else:
        raw = count_sample(corpus, settings, options.max_raw_words, options.seed)
    _check_has_words("raw corpus", raw)
    return Fit(Counts(settings, fitted.counts.targets, raw.counts), fitted.targets, raw)


def _open_targets(options: FitOptions) -> list[Corpus]:
    columns = options.target_text_columns
    if columns is None and options.text_columns is not None:
        columns = Preferred(options.text_columns)
    sources = list_sources(options.target) if options.separate_targets else []
    runner = options.runner.in_process()  # a target is small
    return [
        Corpus(source, runner=runner, on_error=options.on_error, text_columns=columns, read_once=True)
        for source in sources or [options.target]
    ]


def _check_has_words(role: str, counted: Counted) -> None:
    if counted.words == 0:
        names = ", ".join(one.label for one in counted.corpus.inputs[:3]) or "an empty list"
        raise DataprepError(f"The {role} ({names}) holds no words. Check the data and `text_columns`.")
