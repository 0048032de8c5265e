"""`fit_dsir`: count a target and a raw corpus from their sources."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hf_dataprep.dsir.model.settings import PRESETS, Settings
from hf_dataprep.dsir.stages import CountNgrams, add_levels
from hf_dataprep.dsir.storage import Counts, load_counts
from hf_dataprep.engine.choice import Engine, Runner
from hf_dataprep.errors import DataprepError, check_choice, check_whole
from hf_dataprep.io.corpus import Corpus
from hf_dataprep.io.locations import list_sources
from hf_dataprep.io.reports import Report, bare_report, make_report, stated_origin
from hf_dataprep.io.results import Result
from hf_dataprep.io.row_text import Preferred, as_column_list

Columns = str | Sequence[str] | None


class FitResult(Result):
    """`model` is the fitted `DSIRModel`."""

    def __init__(self, report: Report, input_paths: list[Path], counts: Counts) -> None:
        super().__init__(report, input_paths)
        self._counts = counts

    @cached_property
    def model(self) -> Any:
        model = self._counts.to_model()
        model.origin_report = self.report
        return model

    def _write(self, folder: Path) -> None:
        from hf_dataprep.cards.render import write_model_card

        self._counts.save(folder)
        write_model_card(folder, "dsir/model.md.jinja", self.report, ["dsir", "data-selection", "custom_code"])


def as_result(model: Any) -> FitResult:
    """A `DSIRModel` as something to save or push."""
    counts = load_counts(model)
    if not counts.targets.any():
        raise DataprepError("The model's target is not fitted, so there is nothing to publish. Call fit first.")
    figures = counts.describe()
    report = stated_origin(model, figures["content_digest"]) or bare_report(asdict(counts.settings), **figures)
    return FitResult(report, [], counts)


def to_settings(config: Any) -> Settings:
    """From a `DSIRConfig`, a preset's name, or None for the default."""
    if config is None or isinstance(config, str):
        check_choice("config", config or "default", PRESETS)
        return PRESETS[config or "default"]
    if getattr(config, "model_type", None) != "dsir" and not isinstance(config, Settings):
        raise DataprepError(f"config must be a DSIRConfig, 'default' or 'reference'; got {type(config).__name__}.")
    return Settings.from_config(vars(config))


@dataclass
class Fitter:
    """Counts corpora under one set of options, and remembers them for the report."""

    settings: Settings
    text_columns: list[str] | None
    target_text_columns: list[str] | None
    max_raw_words: int | None
    seed: int
    runner: Runner
    on_error: str
    corpora: list[tuple[str, Corpus]] = field(default_factory=list)
    words: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self.seed = check_whole("seed", self.seed, 0, 2**64 - 1)
        if self.max_raw_words is not None:
            self.max_raw_words = check_whole("max_raw_words", self.max_raw_words, 1)

    def count_targets(self, target: Any, separate: bool) -> np.ndarray:
        sources = list_sources(target) if separate else [target]
        columns = self.target_text_columns or (self.text_columns and Preferred(self.text_columns))
        runner = self.runner.in_process()
        corpora = [Corpus(source, runner=runner, on_error=self.on_error, columns=columns) for source in sources or [[]]]
        return np.stack([self._count("target", corpus, columns, None) for corpus in corpora])

    def count_raw(self, corpus: Corpus) -> np.ndarray:
        return self._count("raw", corpus, self.text_columns, self.max_raw_words)

    def _count(self, role: str, corpus: Corpus, columns: list[str] | None, max_words: int | None) -> np.ndarray:
        stage = CountNgrams(self.settings, None if max_words is None else self.seed)
        key, levels = (self.settings, stage.sample_seed, max_words), dict[int, np.ndarray]()
        for found in corpus.scan_texts(stage, f"Counting {role}", columns, key, keep=True, combine=add_levels):
            levels = add_levels([levels, found])
            while True:
                levels = {level: counts for level, counts in levels.items() if level >= stage.lowest_level}
                if max_words is None or sum(counts[-1] for counts in levels.values()) <= max_words:
                    break
                stage.lowest_level += 1
        total = sum(levels.values(), np.zeros(self.settings.num_buckets + 1, np.int64))
        if not (kept := int(total[-1])):
            if stage.lowest_level:
                raise DataprepError(f"max_raw_words={max_words} leaves no document in the sample. Raise it.")
            names = ", ".join(part.label for part in corpus.parts[:3]) or "an empty list"
            raise DataprepError(f"The {role} ({names}) holds no words. Check the data and --text-column.")
        self.corpora.append((role, corpus))
        self.words[role] += kept
        return total[:-1]

    def options(self) -> dict[str, Any]:
        names = ("text_columns", "target_text_columns", "max_raw_words", "seed", "on_error")
        return asdict(self.settings) | {name: getattr(self, name) for name in names}

    def result(self, counts: Counts, other_paths: Sequence[Path] = ()) -> FitResult:
        ledgers = [corpus.ledger for _, corpus in self.corpora]
        rows_in, left_out = sum(one.num_rows for one in ledgers), sum((one.left_out for one in ledgers), Counter())
        report = make_report(
            "fit-dsir",
            options=self.options(),
            inputs=[{"role": role} | entry for role, corpus in self.corpora for entry in corpus.describe()],
            rows_in=rows_in,
            rows_out=rows_in - left_out.total(),
            left_out=left_out,
            skipped=[row for ledger in ledgers for row in ledger.skipped],
            words_counted=dict(self.words),
            **counts.describe(),
        )
        paths = [path for _, corpus in self.corpora for path in corpus.local_paths]
        return FitResult(report, [*paths, *other_paths], counts)


def fit_dsir(
    target: Any,
    raw: Any = None,
    *,
    config: Any = None,
    separate_targets: bool = False,
    text_columns: Columns = None,
    target_text_columns: Columns = None,
    max_raw_words: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    engine: str | Engine = "local",
    on_error: str = "raise",
) -> FitResult:
    """Fit a DSIR model. Without `raw`, whoever loads it fits their own corpus. The options are those of `select`.

    Example:
        hd.fit_dsir("legal.jsonl", "corpus/*.parquet").save("legal-dsir")
    """
    settings, runner = to_settings(config), Runner.choose(workers, engine)
    columns = as_column_list(text_columns), as_column_list(target_text_columns)
    fitter = Fitter(settings, *columns, max_raw_words, seed, runner, on_error)
    corpus = None if raw is None else Corpus(raw, runner=runner, on_error=on_error, columns=columns[0])
    targets = fitter.count_targets(target, separate_targets)
    raw_counts = np.zeros(settings.num_buckets, np.int64) if corpus is None else fitter.count_raw(corpus)
    return fitter.result(Counts(settings, targets, raw_counts))
