"""`select`: count, score, pick, and fetch the picks. Only a few numbers for each row stay in memory."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hf_dataprep.dsir.diagnostics import Sample, compare_samples, describe_lengths, describe_weights
from hf_dataprep.dsir.fitting import Columns, FitResult, Fitter, to_settings
from hf_dataprep.dsir.model.weights import Weigher
from hf_dataprep.dsir.resampling import NOT_PICKED, Amount, check_proportions, pick_rows, split_quota
from hf_dataprep.dsir.stages import WEIGHT_COLUMN, ScoreTexts
from hf_dataprep.dsir.storage import Counts, load_counts
from hf_dataprep.engine.choice import Engine, Runner
from hf_dataprep.errors import DataprepError, check_choice
from hf_dataprep.io.artifacts import existing_paths
from hf_dataprep.io.blocks import TableBlock
from hf_dataprep.io.corpus import Corpus, fingerprint
from hf_dataprep.io.folders import Location
from hf_dataprep.io.map_batches import set_columns
from hf_dataprep.io.parts import public_name
from hf_dataprep.io.reports import Report, make_report
from hf_dataprep.io.results import DatasetResult
from hf_dataprep.io.row_text import as_column_list, block_texts
from hf_dataprep.io.shards import write_shards
from hf_dataprep.io.spool import Spool
from hf_dataprep.io.stashes import stash_table

TARGET_COLUMN = "dsir_target"


class Selection(DatasetResult):
    """`dataset` holds the picked rows in input order, `indices` their numbers, and `model` what scored them."""

    indices: np.ndarray

    def __init__(self, report: Report, paths: list[Path], rows: Spool, indices: np.ndarray, fit: FitResult) -> None:
        super().__init__(report, paths, rows)
        self.indices = indices
        self._fit = fit

    @property
    def model(self) -> Any:
        return self._fit.model

    def save_model(self, folder: Location, overwrite: bool = False) -> Path:
        """Write the model as a finished folder, as `--save-model` does."""
        return self._fit.save(folder, overwrite)

    def _write(self, folder: Path) -> None:
        from hf_dataprep.cards.plots import plot_histograms
        from hf_dataprep.cards.render import write_dataset_card

        series = dict(self.report["weights"]["histogram"])
        write_shards(folder, self._rows)
        plot_histograms(folder / "weights.png", series.pop("edges"), series, "DSIR weight")
        write_dataset_card(folder, "dsir/selection.md.jinja", self.report, ["dsir", "data-selection"])

    def __str__(self) -> str:
        kl = self.report["kl_reduction"]
        return f"{super().__str__()}\nKL reduction {kl['selected']:.3f} (a random pick: {kl['random']:.3f})"


def select(
    raw: Any,
    target: Any = None,
    count: int | None = None,
    seed: int = 0,
    *,
    fraction: float | None = None,
    max_words: int | None = None,
    method: str = "sample",
    config: Any = None,
    model: Any = None,
    refit_raw: bool = False,
    separate_targets: bool = False,
    proportions: Sequence[float] | None = None,
    text_columns: Columns = None,
    target_text_columns: Columns = None,
    max_raw_words: int | None = None,
    workers: int | None = None,
    engine: str | Engine = "local",
    on_error: str = "raise",
) -> Selection:
    """Pick the rows of `raw` that most resemble `target`.

    Args:
        count, fraction, max_words: How much to pick; give one. The default is 1,000 rows.
        method: "sample" draws by weight, from `seed`; "top" keeps the highest weights.
        config: A `DSIRConfig`, "default" or "reference".
        model: A `DSIRModel`, its folder or its Hub id, in place of `target` and `config`. It is not changed. Its raw
            counts are used if it has any, unless `refit_raw`.
        separate_targets: Let each item of a list of targets pick its own share, instead of pooling them.
        proportions: Those shares. They imply `separate_targets`, and default to the targets' sizes.
        text_columns: The columns to read, joined by a blank line. `target_text_columns` is for a target that differs.
        max_raw_words: Fit the raw corpus on an even sample of at most this many words.
        on_error: "skip" leaves out rows that cannot be read, and lists them in the report.

    Example:
        picked = hd.select("corpus/*.jsonl.gz", "legal.jsonl", count=1500)
        picked.save("picked")
    """
    amount, runner = Amount.checked(count, fraction, max_words), Runner.choose(workers, engine)
    check_choice("method", method, ("sample", "top"))
    if (target is None) == (model is None) or (model is not None and config is not None):
        raise DataprepError("Give either a target, or a saved model, which brings its own target and config.")
    separate = separate_targets or proportions is not None
    saved = None if model is None else load_counts(model)
    settings = saved.settings if saved else to_settings(config)
    columns = as_column_list(text_columns)
    fitter = Fitter(settings, columns, as_column_list(target_text_columns), max_raw_words, seed, runner, on_error)
    corpus = Corpus(raw, runner=runner, on_error=on_error, passes=3, columns=columns)

    targets = saved.targets if saved else fitter.count_targets(target, separate)
    if proportions is not None:
        check_proportions(proportions, len(targets))
    keeps_raw = saved is not None and saved.raw.any() and not refit_raw
    counts = Counts(settings, targets, saved.raw if saved and keeps_raw else fitter.count_raw(corpus))
    pooled = Weigher(settings, targets.sum(axis=0), counts.raw)
    weighers = [Weigher(settings, one, counts.raw) for one in targets] if separate else [pooled]
    weights, words = _score(corpus, weighers, columns)

    eligible = words >= settings.min_words
    left_out = _ineligible(corpus, words, settings.min_words)
    total = amount.resolve(words, eligible, _explain(left_out, len(words), settings.min_words))
    quotas = split_quota(total, targets.sum(axis=1) if proportions is None else proportions) if separate else [total]
    noise_seed = fitter.seed if method == "sample" else None
    picked_by = pick_rows(weights, eligible, quotas, words if amount.max_words else None, noise_seed)
    indices = np.flatnonzero(picked_by != NOT_PICKED)
    if not len(indices):
        raise DataprepError(f"The best document alone is over max_words={max_words}. Raise it.")
    left_out["not selected"] = int(eligible.sum()) - len(indices)
    best = weights.max(axis=1)
    best[indices] = weights[indices, picked_by[indices]]

    added = {WEIGHT_COLUMN: best} | ({TARGET_COLUMN: picked_by} if separate else {})
    samples = [Sample(rows, len(indices), words, counts, fitter.seed) for rows in (indices, np.flatnonzero(eligible))]
    rows = _fetch(corpus, picked_by != NOT_PICKED, added, samples, columns, (settings, fitter.seed))
    target_corpora = [one for role, one in fitter.corpora if role == "target"]
    report = make_report(
        "select",
        options=asdict(amount)
        | {"method": method, "model": saved and _model_name(model), "refit_raw": refit_raw if saved else None}
        | {"separate_targets": separate, "proportions": proportions and [float(share) for share in proportions]}
        | fitter.options(),
        inputs=[{"role": "raw"} | entry for entry in corpus.describe()]
        + [{"role": "target"} | entry for one in target_corpora for entry in one.describe()],
        rows_in=len(words),
        rows_out=len(indices),
        left_out=left_out,
        skipped=corpus.ledger.skipped,
        skipped_target_rows=[row for one in target_corpora for row in one.ledger.skipped],
        words_counted=dict(fitter.words),
        rows_per_target=np.bincount(picked_by[indices], minlength=len(quotas)).tolist(),
        weights=describe_weights(best[eligible], best[indices]),
        words=describe_lengths(words[eligible], words[indices]),
        **compare_samples(samples[0], samples[1], counts, pooled),
    )
    paths = [path for one in (corpus, *target_corpora) for path in one.local_paths] + existing_paths(model)
    return Selection(report, paths, rows, indices, fitter.result(counts, paths))


def _model_name(model: Any) -> str:
    return "<DSIRModel>" if hasattr(model, "target_counts") else public_name(model)


def _score(corpus: Corpus, weighers: list[Weigher], columns: list[str] | None) -> tuple[np.ndarray, np.ndarray]:
    key = fingerprint(weighers[0].settings, *(part for one in weighers for part in (one.log_ratios, one.raw_mean)))
    scored = [(np.zeros((0, len(weighers))), np.zeros(0, np.int32))]
    scored += corpus.scan_texts(ScoreTexts(weighers), "Scoring", columns, key, keep=True)
    return np.concatenate([weights for weights, _ in scored]), np.concatenate([words for _, words in scored])


def _ineligible(corpus: Corpus, words: np.ndarray, min_words: int) -> Counter[str]:
    empty = int(np.count_nonzero(words == 0))
    short = int(np.count_nonzero(words < min_words)) - empty
    unreadable = corpus.ledger.left_out
    return unreadable + Counter({"no text": empty - unreadable.total(), f"under {min_words} words": short})


def _explain(left_out: Counter[str], num_rows: int, min_words: int) -> str:
    reasons = "".join(f"; {reason}: {rows:,}" for reason, rows in left_out.items())
    is_short = f"under {min_words} words" in left_out
    return f" (rows in: {num_rows:,}{reasons}). Ask for less" + (
        f", or lower the {min_words}-word minimum with --min-words (min_words in the config)." if is_short else "."
    )


def _fetch(
    corpus: Corpus,
    is_picked: np.ndarray,
    added: dict[str, np.ndarray],
    samples: list[Sample],
    columns: list[str] | None,
    key: Any,
) -> Spool:
    """Read the picked rows whole, and show the samples their texts on the way."""
    wanted = np.unique(np.concatenate([np.flatnonzero(is_picked), *(sample.rows for sample in samples)]))

    is_kept, values = is_picked[wanted], {name: column[wanted] for name, column in added.items()}

    def fetch(table: pa.Table, span: slice, stash: Any) -> list[Any]:
        texts, kept = block_texts(TableBlock(table), columns), np.flatnonzero(is_kept[span])
        new_columns = {name: pa.array(column[span][kept]) for name, column in values.items()}
        picks = set_columns(TableBlock(table).take(kept.tolist()), new_columns)
        return [stash_table(stash, picks), *(sample.look(wanted[span], texts) for sample in samples)]

    names = [name for name in map(str, corpus.ledger.columns) if name not in added] + list(added)
    # A key that no pick has is a column all the same.
    rows = Spool(pa.schema({name: pa.null() for name in names}), corpus.runner)
    key = fingerprint(key, columns, is_kept, *values.values(), *(sample.rows for sample in samples))
    for place, *seen in corpus.revisit(wanted, fetch, "Fetching", key):
        rows.append_stashed(corpus.stash, place)
        for sample, found in zip(samples, seen, strict=True):
            sample.add(*found)
    return rows
