"""The `clean` job. One scan judges each text and stores the rows that pass, and their duplicates are then found."""

import logging
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_dataprep.cleaning.boilerplate import find_repeated_lines
from hf_dataprep.cleaning.dedup import Threshold
from hf_dataprep.cleaning.duplicates import EXACT, NEAR, ShingledRows, find_duplicates
from hf_dataprep.cleaning.editing import PASSAGE_COLUMN, Editor
from hf_dataprep.cleaning.judging import KEPT, Accounts, Judge, Judged, check_languages
from hf_dataprep.cleaning.overlap import read_benchmark
from hf_dataprep.cleaning.quality import Standard, fit_standard, read_sample
from hf_dataprep.cleaning.result import Cleaned, describe_limits
from hf_dataprep.core.options import Option, takes
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.rows import Preferred, as_column_list
from hf_dataprep.io.source import Data
from hf_dataprep.pipeline.corpus import Corpus, Scanned
from hf_dataprep.pipeline.filters import SomeRows, as_numpy, in_input_order
from hf_dataprep.pipeline.options import DataArgument, TextOptions
from hf_dataprep.pipeline.results import records_history
from hf_dataprep.pipeline.tables import Tables
from hf_dataprep.publish.reports import corpus_report

logger = logging.getLogger(__name__)


# ---
# The options of `clean`. Importing this loads nothing slow.


EDITING = "Changing the text"


@dataclass(frozen=True)
class CleanOptions(TextOptions):
    data: DataArgument
    like: Annotated[Data | None, Option("A sample of good text, to take the limits from.", role="data")] = None
    exclude: Annotated[Data | None, Option("Remove the rows that hold an item of this benchmark.", role="data")] = None
    languages: Annotated[
        str | Sequence[str] | None,
        Option("Keep only these languages, such as en or fa.", flags=("--language", "--languages"), metavar="CODE"),
    ] = None
    strip_boilerplate: Annotated[bool, Option("Take menus and footers out of each text.", topic=EDITING)] = False
    _: KW_ONLY
    passage_length: Annotated[
        int | None,
        Option("Cut texts at paragraph ends, into passages of at most N characters.", least=100, topic=EDITING),
    ] = None
    min_length: Annotated[int | None, Option("Remove texts of fewer characters.", least=1)] = None
    max_length: Annotated[int | None, Option("Remove texts of more characters.", least=1)] = None
    threshold: Threshold = 0.8

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.languages is not None:
            names = self.languages if isinstance(self.languages, str) else ",".join(self.languages)
            codes = sorted(set(names.lower().replace(",", " ").split()))
            if not codes:
                raise DataprepError("`languages` is empty, so it would remove every row. Name one, or leave it out.")
            object.__setattr__(self, "languages", codes)
        for name, most in [("max_length", self.max_length), ("passage_length", self.passage_length)]:
            if self.min_length and most and self.min_length > most:
                raise DataprepError(f"`min_length` is above `{name}`, so it would remove every row.")


# ---
# The `clean` job. One scan judges each text and stores the rows that pass, and then the duplicates among them go.


@takes(CleanOptions)
@records_history(text_from=["data"])
def clean(options: CleanOptions) -> Cleaned:
    """Remove junk, rows that hold a benchmark's items, and duplicates.

    Example:
        result = hd.clean("crawl/", like="target.jsonl", exclude="eval.jsonl")
        print(result.examples(3))  # of each reason, and of the rows that only just passed
        hd.select(result, "target.jsonl", count=10_000)
    """
    languages = as_column_list(options.languages)
    if languages:
        check_languages(languages)
    corpus = options.open(options.data)
    text_columns = as_column_list(options.text_columns)
    locations = [*corpus.locations, *options.named_locations()]
    other_inputs: list[dict[str, object]] = []
    sections: dict[str, object] = {}

    no_lines = np.zeros(0, np.uint64) if options.strip_boilerplate else None
    editor = Editor(no_lines, options.passage_length, text_columns)
    fitted = None
    if options.like is not None:
        preferred = Preferred(text_columns) if text_columns else None
        like = Corpus(
            options.like,
            runner=options.runner.in_process(),
            on_error=options.on_error,
            text_columns=preferred,
            read_once=True,
        )
        sample = read_sample(like, editor)
        fitted = fit_standard(sample)
        locations += like.locations
        other_inputs += [{**entry, "role": "like"} for entry in like.describe()]
        sections["like"] = {
            "texts": len(sample),
            "unreadable_rows": like.ledger.left_out.total(),
            "share_failing": fitted.share_failing,
        }
    index = None
    if options.exclude is not None:
        benchmark = read_benchmark(options.exclude, options)
        index = benchmark.index
        locations += benchmark.locations
        other_inputs += benchmark.inputs
        sections["exclude"] = benchmark.figures
    if options.strip_boilerplate:
        editor = Editor(find_repeated_lines(corpus), options.passage_length, text_columns)

    standard = fitted.standard if fitted else Standard()
    batches = list(corpus.scan(Judge(editor, standard, options.min_length, options.max_length, languages, index)))
    accounts = Accounts.gather(batches, [limit.reason for limit in standard.limits])
    _remove_duplicates(corpus, batches, accounts, options.threshold)
    kept = _kept_rows(corpus, batches, accounts.is_kept, has_passages=options.passage_length is not None)
    indices = accounts.rows[accounts.is_kept]
    if kept.num_rows != len(indices):
        raise RuntimeError(f"{len(indices)} texts were kept, but {kept.num_rows} written.")
    if 2 * len(indices) < len(accounts.rows):
        logger.warning("Most of the data was removed. Check the reasons, and look at some examples.")

    sections |= accounts.bytes_report()
    sections["limits"] = describe_limits(standard, accounts, fitted)
    if options.passage_length:
        sections["passages"] = accounts.passages_report()
    report = corpus_report(
        "clean",
        corpus,
        options=options.settings(),
        also_left_out=accounts.rows_left_out(),
        other_inputs=other_inputs,
        rows_out=int(np.count_nonzero(np.diff(indices, prepend=-1))),
        rows_held=indices,
        sections=sections,
    )
    removed = accounts.removed(with_passages=options.passage_length is not None)
    return Cleaned(report, locations, kept, indices, removed, corpus, editor, standard, accounts)


def _remove_duplicates(
    corpus: Corpus, batches: Sequence[Scanned[Judged]], accounts: Accounts, threshold: float
) -> None:
    """Only texts that passed are compared, so that none is removed for repeating junk."""
    texts = ShingledRows()
    start = 0
    for batch in batches:
        end = start + len(batch.value.rows)
        texts.add(batch.value.shingles, np.arange(start, end), batch.value.verdicts.reasons == KEPT)
        start = end
    removals = find_duplicates(corpus.workspace, texts, threshold)
    for reason in (EXACT, NEAR):
        found = removals.filter(pc.match_substring(removals["reason"], reason))
        if len(found):
            accounts.verdicts.remove(
                as_numpy(found["row"]), reason, as_numpy(found["figure"]), as_numpy(found["match"])
            )


def _kept_rows(
    corpus: Corpus, batches: Sequence[Scanned[Judged]], is_kept: NDArray[np.bool_], has_passages: bool
) -> Tables:
    kept = Tables(runner=corpus.runner)
    start = 0
    for batch in batches:
        judged = batch.value
        end = start + len(judged.rows)
        if judged.passed.num_rows:
            kept.add(judged.passed)  # for its schema
            kept.lazy_tables[-1] = SomeRows(judged.passed, is_kept[start:end][judged.verdicts.reasons == KEPT])
        start = end
    columns = dict.fromkeys([*corpus.ledger.columns, *([PASSAGE_COLUMN] if has_passages else [])])
    kept.schema = in_input_order(kept.schema, columns)
    return kept
