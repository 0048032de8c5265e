"""The `clean` job. One scan puts each text through the filters and stores those that pass. Their duplicates then go."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hf_dataprep.cleaning.benchmark import read_benchmark
from hf_dataprep.cleaning.boilerplate import find_repeated_lines
from hf_dataprep.cleaning.checks import our_filters
from hf_dataprep.cleaning.column_rules import DROPPED, ColumnRules
from hf_dataprep.cleaning.duplicates import EXACT, NEAR, find_duplicates
from hf_dataprep.cleaning.editing import Editor, redacted_names, report_changes
from hf_dataprep.cleaning.filtering import ApplyFilters
from hf_dataprep.cleaning.junk import JUNK_SCORE, Ranking, Ratings
from hf_dataprep.cleaning.options import CleanOptions
from hf_dataprep.cleaning.overlap import OVERLAP, overlap_removals
from hf_dataprep.cleaning.result import Cleaned, describe_limit
from hf_dataprep.cleaning.sample import read_sample
from hf_dataprep.cleaning.users_filters import UsersFilter, loaded_filters
from hf_dataprep.core.languages import check_languages
from hf_dataprep.core.options import as_column_list, takes
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.rows import Preferred
from hf_dataprep.io.source import Data
from hf_dataprep.pipeline.corpus import Corpus, Scanned
from hf_dataprep.pipeline.kept import PASSAGE_COLUMN, Verdicts, joined
from hf_dataprep.pipeline.results import records_history
from hf_dataprep.publish.reports import Report

logger = logging.getLogger(__name__)


@takes(CleanOptions)
@records_history(text_from=["data"])
def clean(options: CleanOptions) -> Cleaned:
    """Remove junk, rows that hold a benchmark's items, and duplicates.

    A text is repaired, stripped and cut, and then removed for the first check that it fails. Redacting comes last.

    | Reason | The text |
    |---|---|
    | `matches drop`, `does not match keep` | Is in a row that fails `drop` or `keep` |
    | `no text` | Has no letter or digit |
    | `too short`, `too long` | Is outside `min_length` or `max_length` |
    | `garbled` | Has 3 or more replacement, control or misread characters, and over 0.01 a byte |
    | `repetitive` | Has over 70% of its words in a stretch that comes four times in a row, unchanged |
    | `other language` | Is less than half in `languages`, or in those of `like` |
    | `formulaic`, `unnatural`, `words out of order` | Has 40 words or more, and is beyond a limit that `like` sets |
    | A filter's own `reason` | Is beyond that filter's limit |
    | `benchmark overlap` | Is from a document that holds an item of `exclude` |
    | `junk score` | Is among the `drop_worst`. No language loses over twice that share |
    | `exact duplicate`, `near duplicate` | Repeats a text that is kept, as in `dedup` |

    Code is not judged by repetition, language, `like` or the junk score. A row is code if its `kind` says so, or if it
    has a code fence, or a mark such as `x = 1` or `f()` in every 200 bytes.

    A chat is judged by the answers that it would teach, so not by one that is rejected, labelled bad or of weight 0.

    | Reason | The chat has |
    |---|---|
    | `no answer` | No assistant's turn, and no `answer`, `solution`, `ground_truth` or `reward_model` column |
    | `empty answer`, `repetitive answer` | An answer with neither text nor a call, or one that loops |
    | `invalid arguments` | A call whose arguments are no object, lack a required one, or break a `type` or `enum` |
    | `undeclared tool` | A call of a tool that neither its list of tools nor a prompt names |
    | `chosen equals rejected` | The same answer twice |
    | `refusal` | With `drop_refusals`, a short answer that starts by refusing, in English or Chinese |
    | `names another assistant` | With `drop_refusals`, an answer that calls itself ChatGPT or the like |

    `redact` writes `<EMAIL_1>`, `<PHONE_1>`, `<CARD_1>`, `<BANK_ACCOUNT_1>`, `<SSN_1>`, `<IP_1>` and `<SECRET_1>`, and
    counts from 1 in each row. A number with no telltale form goes only beside a word or key such as "phone", and a
    password of plain words stays. A number in JSON becomes a string. Sources and documents that would get one name
    are kept apart, as `<EMAIL_1>.txt` and `<EMAIL_1>~2.txt`.

    Example:
        result = hd.clean("crawl/", like="target.jsonl", exclude="eval.jsonl")
        print(result.examples(3))  # of each reason, and of the rows that only just passed
        hd.select(result, "target.jsonl", count=10_000)
    """
    with loaded_filters(options.filters or ()) as users_filters:
        return _clean(options, users_filters)


def _clean(options: CleanOptions, users_filters: Sequence[UsersFilter]) -> Cleaned:
    languages = as_column_list(options.languages)
    if languages:
        check_languages(languages)
    rules = ColumnRules.parse(options.keep, options.drop)
    corpus = options.open(options.data, other_columns=rules.required_columns)
    corpus.require_columns(rules.required_columns)
    no_lines = np.zeros(0, np.uint64) if options.strip_boilerplate else None
    text_columns = as_column_list(options.text_columns)
    editor = Editor(no_lines, options.passage_length, text_columns, options.repair, options.redact)

    others: dict[str, Corpus] = {}
    sections: Report = {}
    like = index = None
    if options.like is not None:
        others["like"] = _open_sample(options.like, options)
        like = read_sample(others["like"], editor)
        sections["like"] = {
            "texts": like.num_texts,
            "unreadable_rows": others["like"].ledger.left_out.total(),
            "share_failing": like.share_failing,
        }
    if options.exclude is not None:
        benchmark = read_benchmark(options.exclude, options)
        others["exclude"] = benchmark.corpus
        sections["exclude"] = benchmark.figures
        index = benchmark.index

    ours = our_filters(options.min_length, options.max_length, languages, like.filters if like else None)
    filters = [*ours, *users_filters]
    added_columns = [PASSAGE_COLUMN] if options.passage_length else []
    added_columns += [one.column for one in filters if one.column]
    _check_distinct("reason", [EXACT, NEAR, OVERLAP, JUNK_SCORE, *(one.reason for one in filters)])
    _check_distinct("column", added_columns)

    if options.strip_boilerplate:
        editor = replace(editor, repeated_lines=find_repeated_lines(corpus, options.repair))
    ranking = Ranking(options.drop_worst, sum(one.size or 0 for one in corpus.inputs))
    scanned = list(corpus.scan(ApplyFilters(editor, filters, ranking, rules, options.drop_refusals, index)))
    batches = [one.value for one in scanned]
    verdicts = Verdicts([Scanned(one.value.judged, one.row_numbers) for one in scanned], bool(options.passage_length))
    if index:
        found = [Scanned(one.value.found, one.row_numbers) for one in scanned if one.value.found is not None]
        verdicts.remove(overlap_removals(index, corpus, found, verdicts, "exclude"))
    ratings = Ratings.join((batch.ratings, len(batch.judged.rows)) for batch in batches)
    verdicts.remove(ranking.removals(ratings, verdicts.is_kept))

    # Only texts that passed are compared, so that none is removed for repeating junk.
    shingles = [batch.shingles for batch in batches]
    verdicts.remove(find_duplicates(corpus.workspace, shingles, verdicts.is_kept, options.threshold))
    if rules.drop and DROPPED not in verdicts.rows_left_out():
        logger.warning("`drop` matched no row. A glob must match the whole value, so it may need a * at each end.")
    if 2 * verdicts.is_kept.sum() < len(verdicts.rows):
        logger.warning("Most of the data was removed. Check the reasons, and look at some examples.")

    listed = [one for one in filters if one.figure]
    scores = {one.reason: joined((batch.scores[one.reason] for batch in batches), np.float32) for one in listed}
    result = Cleaned(options, corpus, verdicts, editor, scores, added_columns, others)
    changes = [batch.changes for batch in batches]
    if options.redact:
        result._redact_names(redacted_names(changes))
    stripped = joined((batch.stripped_bytes for batch in batches), np.int64)
    report = result.report
    report["options"]["filters"] = [one.name for one in users_filters] or None  # a path or a module may be private
    report["bytes_in"] += int(stripped.sum())
    report |= {"bytes_stripped": int(stripped.sum()), "rows_stripped": len(stripped), **sections}
    report |= report_changes(changes, verdicts.is_kept)
    report |= ranking.report(ratings, verdicts.is_kept)
    sample_scores = like.scores if like else {}
    report["limits"] = {
        one.reason: describe_limit(one, scores[one.reason], sample_scores.get(one.reason)) for one in listed
    }
    return result


def _open_sample(like: Data, options: CleanOptions) -> Corpus:
    text_columns = Preferred(options.text_columns) if options.text_columns else None
    runner = options.runner.in_process()
    return Corpus(like, runner=runner, on_error=options.on_error, text_columns=text_columns, read_once=True)


def _check_distinct(attribute: str, names: Sequence[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise DataprepError(f"A filter has the {attribute} {name!r}, which is taken. Give it another.")
