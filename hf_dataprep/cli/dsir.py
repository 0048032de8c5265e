"""`select` and `fit-dsir`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import hf_dataprep as hd
from hf_dataprep.cli import options as shared
from hf_dataprep.cli.reading import Sources, reads_files
from hf_dataprep.errors import DataprepError, check_choice

_TARGET = Option(metavar="SOURCE", help="Text to resemble. Repeat it for several.")
Preset = Annotated[str | None, Option(metavar="default|reference", help="reference gives data-selection's weights.")]
Splitter = Annotated[str | None, Option(metavar="default|wordpunct|word_tokenize", help="What a word is.")]
Buckets = Annotated[int | None, Option(metavar="N", help="Hash buckets, in place of the preset's.")]
MinWords = Annotated[int | None, Option(metavar="N", help="Shorter rows are never picked.")]
Separate = Annotated[bool, Option("--separate-targets", help="Keep the targets apart, each to pick its own share.")]
MaxRawWords = Annotated[int | None, Option(metavar="N", help="Fit the raw corpus on a sample of at most N words.")]
TargetColumns = Annotated[
    list[str] | None, Option("--target-text-column", metavar="NAME", help="The target's column, where it differs.")
]


def _settings(preset: str | None, **changes: Any) -> Any:
    from hf_dataprep.dsir.model.settings import PRESETS

    changes = {name: value for name, value in changes.items() if value is not None}
    check_choice("--preset", preset or "default", PRESETS)
    return replace(PRESETS[preset or "default"], **changes) if preset or changes else None


@reads_files
def select(
    sources: Sources,
    raw: Annotated[list[str], Argument(metavar="RAW...", help="Files, globs, folders, URLs or Hub datasets.")],
    out: shared.Out,
    target: Annotated[list[str] | None, _TARGET] = None,
    count: Annotated[int | None, Option(metavar="N", help="Pick N rows.")] = None,
    fraction: Annotated[float | None, Option(metavar="F", help="Pick this share of the rows.")] = None,
    max_words: Annotated[int | None, Option(metavar="N", help="Pick up to N words.")] = None,
    seed: shared.Seed = 0,
    method: Annotated[str, Option(metavar="sample|top", help="Draw by weight, or keep the highest.")] = "sample",
    model: Annotated[str | None, Option(metavar="DIR|ID", help="A saved model, in place of --target.")] = None,
    refit_raw: Annotated[bool, Option("--refit-raw", help="Count RAW, even if --model has raw counts.")] = False,
    save_model: Annotated[Path | None, Option(metavar="DIR", help="Also write the fitted model.")] = None,
    separate_targets: Separate = False,
    proportions: Annotated[
        list[float] | None, Option("--proportion", metavar="F", help="A target's share; one for each.")
    ] = None,
    preset: Preset = None,
    splitter: Splitter = None,
    num_buckets: Buckets = None,
    min_words: MinWords = None,
    max_raw_words: MaxRawWords = None,
    text_columns: shared.TextColumns = None,
    target_text_columns: TargetColumns = None,
    workers: shared.Workers = None,
    engine: shared.Engine = "local",
    on_error: shared.OnError = "raise",
    overwrite: shared.Overwrite = False,
) -> None:
    """Pick the rows of a corpus that most resemble a target."""
    if count is fraction is max_words is None:
        raise DataprepError("Say how much to pick, with --count, --fraction or --max-words.")
    for folder in filter(None, (out, save_model)):
        shared.check_out(folder, overwrite, *raw, *(target or ()), model)
    shared.check_apart(out, save_model, "--save-model")
    result = hd.select(
        sources(raw),
        sources(target),
        count,
        seed,
        fraction=fraction,
        max_words=max_words,
        method=method,
        config=_settings(preset, splitter=splitter, num_buckets=num_buckets, min_words=min_words),
        model=model,
        refit_raw=refit_raw,
        separate_targets=separate_targets,
        proportions=proportions or None,
        text_columns=text_columns,
        target_text_columns=target_text_columns,
        max_raw_words=max_raw_words,
        workers=workers,
        engine=engine,
        on_error=on_error,
    )
    shared.finish(result, out, overwrite)
    if save_model:
        print(f"Wrote {result.save_model(save_model, overwrite)}")


@reads_files
def fit_dsir(
    sources: Sources,
    target: Annotated[list[str], _TARGET],
    out: shared.Out,
    raw: Annotated[list[str] | None, Option(metavar="SOURCE", help="The corpus to select from later.")] = None,
    separate_targets: Separate = False,
    preset: Preset = None,
    splitter: Splitter = None,
    num_buckets: Buckets = None,
    min_words: MinWords = None,
    max_raw_words: MaxRawWords = None,
    seed: shared.Seed = 0,
    text_columns: shared.TextColumns = None,
    target_text_columns: TargetColumns = None,
    workers: shared.Workers = None,
    engine: shared.Engine = "local",
    on_error: shared.OnError = "raise",
    overwrite: shared.Overwrite = False,
) -> None:
    """Fit a DSIR model, to score or select with later."""
    shared.check_out(out, overwrite, *target, *(raw or ()))
    result = hd.fit_dsir(
        sources(target),
        sources(raw),
        config=_settings(preset, splitter=splitter, num_buckets=num_buckets, min_words=min_words),
        separate_targets=separate_targets,
        text_columns=text_columns,
        target_text_columns=target_text_columns,
        max_raw_words=max_raw_words,
        seed=seed,
        workers=workers,
        engine=engine,
        on_error=on_error,
    )
    shared.finish(result, out, overwrite)
