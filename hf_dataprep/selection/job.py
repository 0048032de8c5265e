"""`select`: count, score, pick, and fetch the picks. Only a few numbers for each row stay in memory."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.chat.choices import AUTO
from hf_dataprep.core.options import takes
from hf_dataprep.core.wording import counted
from hf_dataprep.errors import DataprepError, check_whole
from hf_dataprep.io.location import Location, PathOrUrl
from hf_dataprep.io.writing import Draft
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.pipeline.kept import without_others_columns
from hf_dataprep.pipeline.origins import trace
from hf_dataprep.pipeline.records import Origins
from hf_dataprep.pipeline.results import DatasetResult, add_history, records_history
from hf_dataprep.pipeline.tables import Tables
from hf_dataprep.publish.reports import Report, make_report
from hf_dataprep.selection.checks import judge_picks
from hf_dataprep.selection.counts import Counts, FittedResult, load_counts, model_name
from hf_dataprep.selection.features import FeatureMemory
from hf_dataprep.selection.figures import (
    Excerpt,
    FetchPicks,
    NearCutOff,
    Sample,
    compare_samples,
    describe_lengths,
    describe_weights,
    fetch_picks,
    find_near_cut_off,
)
from hf_dataprep.selection.fitting import Fit, FitResult, fit_raw, fit_targets, inputs_in_role
from hf_dataprep.selection.likeness import weights_are_scaled_means
from hf_dataprep.selection.options import FitOptions, SelectOptions
from hf_dataprep.selection.resampling import NOT_PICKED, check_proportions, pick_all, pick_rows, split_quota
from hf_dataprep.selection.scans import WEIGHT_COLUMN, Scores, score_corpus

if TYPE_CHECKING:
    from hf_dataprep.selection.model import DSIRModel

TARGET_COLUMN = "dsir_target"


class Selection(DatasetResult, FittedResult):
    """`dataset` holds the picked rows in input order, `indices` their numbers, and `model` what scored them.

    The rows gain `dsir_weight`, and with separate targets `dsir_target`, which says which target picked each.

    | In `report` | Is |
    |---|---|
    | `fit` | How many `picks` and `eligible` rows are more like the target, and from what `least_weight` |
    | `weights`, `words` | Quantiles among the eligible rows and the picks. `cut_off` is the lowest weight picked |
    | `near_cut_off` | The three lowest picks, and the three best rows that were not picked |
    | `ngrams` | The words and pairs that mattered most. They tell of the target, so they are not saved |
    | `kl_reduction` | The paper's figure, for picks and random rows. A few good picks among bad ones score high |
    | `checks` | `duplicate_share`, `repetitive_share`, `largest_row` and `likeness`, mostly from up to 5,000 picks |
    | `warnings` | The checks that failed. `likeness`, which is 1 for the target's own text, fails under 0.25 |
    """

    indices: NDArray[np.int64]

    def __init__(
        self,
        report: Report,
        inputs: Iterable[Location],
        rows: Tables,
        origins: Origins,
        indices: NDArray[np.int64],
        fitted: FitResult,
        near_cut_off: NearCutOff,
        excerpts: Mapping[int, Excerpt],
    ) -> None:
        super().__init__(report, inputs, rows, origins=origins)
        self.indices = indices
        self._fitted = fitted
        self._counts = load_counts(fitted)
        self._near_cut_off = near_cut_off
        self._excerpts = excerpts

    @property
    def model(self) -> "DSIRModel":
        return self._fitted.model

    def save_model(self, folder: PathOrUrl, overwrite: bool = False) -> Path | str:
        """Write the model as a finished folder, as the result of `fit_dsir` does."""
        return self._fitted.save(folder, overwrite)

    def examples(self, count: int = 3) -> str:
        """The starts of `count` rows on each side of the cut-off, and at most 10, and the n-grams that weighed most."""
        check_whole("count", count, 1)
        lines = [self._near_cut_off.describe(self._excerpts, count)]
        for key, title in {"favoured": "Most like the target", "disfavoured": "Least like the target"}.items():
            lines.append(f"{title}: {', '.join(repr(entry['ngram']) for entry in self.report['ngrams'][key])}")
        return "\n".join(lines)

    def _write(self, draft: Draft) -> None:
        from hf_dataprep.publish.cards import write_dataset_card
        from hf_dataprep.publish.plots import plot_cut_off

        super()._write(draft)
        weights = self.report["weights"]
        series = {group: weights["plot"][group] for group in ("eligible", "selected")}
        plot_cut_off(draft.path / "weights.png", weights["plot"]["edges"], series, weights["cut_off"], "DSIR weight")
        write_dataset_card(
            draft, "selection/selection.md.jinja", self.report, ["dsir", "data-selection"], example=self._example
        )

    def __str__(self) -> str:
        fit = self.report["fit"]
        picks = counted(self.report["rows_out"], "pick")
        others = counted(fit["eligible"] - fit["picks"], "other row")
        figures = (
            f"More like the target than the corpus: {fit['picks']:,} of the {picks}, "
            f"and {others}; lowest weight {self.report['weights']['cut_off']:.4g}"
        )
        warnings = [f"Warning: {warning}" for warning in self.report["warnings"]]
        return "\n".join([super().__str__(), figures, *warnings])


@dataclass(frozen=True)
class _Eligibility:
    """Which rows may be picked, and why the others may not."""

    is_eligible: NDArray[np.bool_]
    left_out: Counter[str]
    advice: str  # for someone who asks for more than is eligible

    def describe(self) -> str:
        reasons = "".join(f"; {reason}: {count:,}" for reason, count in self.left_out.items())
        return f"rows in: {len(self.is_eligible):,}{reasons}"


@dataclass(frozen=True)
class _Fitting:
    """Which eligible rows are more like each target than like the rest of the corpus."""

    fits: NDArray[np.bool_]  # [rows, targets]
    least_weights: list[float | None]  # for each target. None if there is none, as with other weightings


@dataclass(frozen=True)
class _Picks:
    rows: NDArray[np.int64]  # ascending
    targets: NDArray[np.int32]  # the one that picked each
    weights: NDArray[np.float64]  # each one's, for that target


@takes(SelectOptions)
@records_history(text_from=["target"])
def select(options: SelectOptions) -> Selection:
    """Pick the rows of `raw` that most resemble `target`.

    It picks the rows that are more like the target than the corpus, unless one of `count`, `fraction`, `max_words` and
    `min_weight` is given. `model` is a `DSIRModel`, its folder, its Hub id, or the result of `fit_dsir` or `select`.
    Its raw counts are used if it has any, unless `refit_raw`. If the picks are bad, the result's summary and
    `report["warnings"]` say so.

    A row is never picked if it has under `min_words` words, or if its `label` or `kto_tag` is false. Separate
    targets pick in turn, but with no amount or with `min_weight`, a row goes to the one that weighs it highest.

    The "reference" preset has 10,000 buckets, the `wordpunct` splitter, `epsilon` smoothing, `sum` weighting and a
    minimum of 100 words. Its weights are those of `data-selection` under nltk 3.10.3 or newer. The `default` splitter
    also makes a word of each character in a script without spaces, and folds Arabic yeh and kaf into Persian's.

    Example:
        picked = hd.select("corpus/*.jsonl.gz", "legal.jsonl")
        picked.save("picked")
    """
    corpus = options.open(options.raw)
    if options.label_column and options.label_column not in (AUTO, "label"):
        corpus.require_columns([options.label_column])
    memory = FeatureMemory()
    fit = _fit(corpus, options, memory)
    scores = score_corpus(corpus, fit.counts, options.separate_targets, options.label_column, memory)
    del memory  # and with it, its temporary file
    settings = fit.counts.settings
    eligibility = _find_eligible(corpus, scores, settings.min_words)
    fitting = _find_fitting(scores, eligibility, fit.counts, options.separate_targets)
    picks = _pick(scores, eligibility, fitting, fit.counts, options)

    weights = _row_weights(scores, picks)
    near_cut_off = find_near_cut_off(weights, eligibility.is_eligible, picks.rows)
    eligible_rows = np.flatnonzero(eligibility.is_eligible)
    new_columns: dict[str, np.ndarray] = {WEIGHT_COLUMN: picks.weights}
    if options.separate_targets:
        new_columns[TARGET_COLUMN] = picks.targets
    stage = FetchPicks(
        picked_rows=picks.rows,
        new_columns=new_columns,
        picked_sample=Sample.draw(picks.rows, len(picks.rows), scores.word_counts, options.seed),
        random_sample=Sample.draw(eligible_rows, len(picks.rows), scores.word_counts, options.seed),
        example_rows=near_cut_off.rows(),
        counts=fit.counts,
        separate_targets=options.separate_targets,
    )
    fetched = fetch_picks(corpus, stage)

    rows_per_target = np.bincount(picks.targets, minlength=scores.weights.shape[1]).tolist()
    verdict = judge_picks(fetched.evidence, picks.rows, stage.picked_sample.rows, stage.yardsticks, rows_per_target)
    figures = {
        "fit": {
            "picks": int(fitting.fits[picks.rows].any(axis=1).sum()),
            "eligible": int(fitting.fits.any(axis=1).sum()),
            "least_weight": fitting.least_weights,
        },
        "rows_per_target": rows_per_target,
        "weights": describe_weights(weights[eligible_rows], picks.weights),
        "words": describe_lengths(scores.word_counts[eligible_rows], scores.word_counts[picks.rows]),
        **compare_samples(fetched.picked_sample, fetched.random_sample, fit.counts),
        "near_cut_off": near_cut_off.for_report(fetched.excerpts),
        "checks": verdict.checks,
        "warnings": verdict.warnings,
    }
    left_out = eligibility.left_out + Counter({"not selected": len(eligible_rows) - len(picks.rows)})
    report = _report(options, corpus, fit, picks.rows, fetched.picks.num_rows, left_out, figures)
    inputs = [*corpus.locations, *fit.locations(), *options.named_locations()]
    fitted = fit.result(options.only(FitOptions), inputs)
    add_history(fitted, options.only(FitOptions), text_from=["target"])
    rows = without_others_columns(fetched.picks, corpus, picks.rows, new_columns)
    origins = trace(corpus, picks.rows, rows)
    return Selection(report, inputs, rows, origins, picks.rows, fitted, near_cut_off, fetched.excerpts)


def _fit(corpus: Corpus, options: SelectOptions, memory: FeatureMemory) -> Fit:
    """Count whatever the model, if one is given, does not bring."""
    fit_options = options.only(FitOptions)
    fit = fit_targets(fit_options) if options.model is None else Fit(load_counts(options.model))
    if options.proportions is not None:
        check_proportions(options.proportions, num_targets=len(fit.counts.targets))
    if fit.counts.raw.any() and not options.refit_raw:
        return fit
    return fit_raw(fit, corpus, fit_options, memory)


def _find_eligible(corpus: Corpus, scores: Scores, min_words: int) -> _Eligibility:
    word_counts = scores.word_counts[~scores.is_labelled_bad]
    unreadable = corpus.ledger.left_out
    wordless = int(np.count_nonzero(word_counts == 0))  # the unreadable rows among them
    short = int(np.count_nonzero(word_counts < min_words)) - wordless
    reasons = {
        "labelled as bad": int(scores.is_labelled_bad.sum()),
        "no text": wordless - unreadable.total(),
        f"under {min_words} words": short,
    }
    advice = f"Ask for less, or lower the {min_words}-word minimum, `min_words`." if short else "Ask for less."
    is_eligible = (scores.word_counts >= min_words) & ~scores.is_labelled_bad
    return _Eligibility(is_eligible, unreadable + Counter(reasons), advice)


def _find_fitting(scores: Scores, eligibility: _Eligibility, counts: Counts, separate_targets: bool) -> _Fitting:
    is_eligible = eligibility.is_eligible
    fitting = _Fitting(np.zeros(scores.weights.shape, bool), [])
    if not is_eligible.any():
        return fitting
    scale = counts.settings.scale_ngrams if weights_are_scaled_means(counts.settings) else None
    for target, yardstick in enumerate(counts.yardsticks(separate_targets)):
        means = scores.weights[is_eligible, target] / scale if scale else scores.mean_log_ratios[is_eligible, target]
        boundary = yardstick.boundary(means)
        fitting.fits[is_eligible, target] = means >= boundary
        fitting.least_weights.append(scale * boundary if scale and math.isfinite(boundary) else None)
    return fitting


def _pick(
    scores: Scores, eligibility: _Eligibility, fitting: _Fitting, counts: Counts, options: SelectOptions
) -> _Picks:
    if options.has_quota:
        picked_by = _pick_amount(scores, eligibility, counts, options)
    elif not eligibility.is_eligible.any():
        raise DataprepError(f"No row is eligible ({eligibility.describe()}). Check the data, and `min_words`.")
    elif options.min_weight is not None:
        picked_by = _pick_from_weight(scores, eligibility, options.min_weight)
    elif fitting.fits.any():
        picked_by = pick_all(scores.weights, fitting.fits)
    else:
        raise DataprepError(
            "No row is more like the target than the corpus as a whole: the corpus has no text of the target's kind, "
            "or little else, or the target is too small to tell. Give `count` or `fraction` to take the nearest rows."
        )
    rows = np.flatnonzero(picked_by != NOT_PICKED)
    targets = picked_by[rows]
    return _Picks(rows, targets, scores.weights[rows, targets])


def _pick_from_weight(scores: Scores, eligibility: _Eligibility, min_weight: float) -> NDArray[np.int32]:
    picked_by = pick_all(scores.weights, (scores.weights >= min_weight) & eligibility.is_eligible[:, np.newaxis])
    if (picked_by == NOT_PICKED).all():
        highest = scores.weights[eligibility.is_eligible].max()
        raise DataprepError(f"No row reaches `min_weight={min_weight}`: the highest weight is {highest:.6g}. Lower it.")
    return picked_by


def _pick_amount(
    scores: Scores, eligibility: _Eligibility, counts: Counts, options: SelectOptions
) -> NDArray[np.int32]:
    quotas = [_amount_to_pick(scores, eligibility, options)]
    if options.separate_targets:
        target_sizes = counts.targets.sum(axis=1).tolist()
        quotas = split_quota(sum(quotas), options.proportions or target_sizes)
    picked_by = pick_rows(
        scores.weights,
        eligibility.is_eligible,
        quotas,
        word_counts=None if options.max_words is None else scores.word_counts,
        seed=options.seed if options.method == "sample" else None,
    )
    if (picked_by == NOT_PICKED).all():
        raise DataprepError(f"The best document alone is over `max_words={options.max_words}`. Raise it.")
    return picked_by


def _amount_to_pick(scores: Scores, eligibility: _Eligibility, options: SelectOptions) -> int:
    """The number of rows to pick, or with `max_words` of words, if the eligible rows have that many."""
    num_rows = len(scores.word_counts)
    if options.max_words is not None:
        unit = "words"
        wanted = options.max_words
        available = int(scores.word_counts[eligibility.is_eligible].sum(dtype=np.int64))
    else:
        unit = "rows"
        wanted = round(options.fraction * num_rows) if options.fraction else options.count or 0
        available = int(eligibility.is_eligible.sum())
        if options.fraction and available:
            # Nobody means the rows that have no text, or that are labelled as bad.
            wanted = min(wanted, int(np.count_nonzero(scores.word_counts[~scores.is_labelled_bad])))

    if wanted == 0:
        raise DataprepError(f"`fraction={options.fraction}` of {num_rows:,} rows is no row at all. Raise it.")
    if wanted > available:
        raise DataprepError(
            f"Asked for {wanted:,} {unit}, but only {available:,} are eligible ({eligibility.describe()}). "
            f"{eligibility.advice}"
        )
    return wanted


def _row_weights(scores: Scores, picks: _Picks) -> NDArray[np.float64]:
    """A pick has its own target's weight, and any other row the highest that it has."""
    weights = scores.weights.max(axis=1)
    weights[picks.rows] = picks.weights
    return weights


def _report(
    options: SelectOptions,
    corpus: Corpus,
    fit: Fit,
    picked_rows: NDArray[np.int64],
    rows_out: int,
    left_out: Counter[str],
    figures: dict[str, object],
) -> Report:
    recorded = options.for_report(fit.counts.settings)
    if options.model is None:
        recorded |= {"model": None, "refit_raw": None}
    else:
        recorded["model"] = model_name(options.model)

    inputs = inputs_in_role("raw", corpus, picked_rows)
    skipped_target_rows = []
    for target in fit.targets:
        inputs += inputs_in_role("target", target.corpus)
        skipped_target_rows += target.corpus.ledger.skipped
    return make_report(
        "select",
        options=recorded,
        inputs=inputs,
        rows_in=corpus.ledger.num_rows,
        rows_out=rows_out,
        left_out=left_out,
        skipped=corpus.ledger.skipped,
        flagged=corpus.ledger.flagged,
        sections={"skipped_target_rows": skipped_target_rows, "words_counted": fit.words_counted(), **figures},
    )
