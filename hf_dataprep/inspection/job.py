"""`inspect`: draws a sample, measures it, and suggests what to do next."""

import html
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from hf_dataprep.core.options import as_column_list, takes
from hf_dataprep.errors import DataprepError, printable
from hf_dataprep.inspection.entries import Entry, judged_entries, sampled_entries, token_entries
from hf_dataprep.inspection.figures import SampledRows, measure
from hf_dataprep.inspection.next_step import next_command, text_columns_of
from hf_dataprep.inspection.options import InspectOptions
from hf_dataprep.inspection.page import check_page, render_page
from hf_dataprep.inspection.sampling import Sampler
from hf_dataprep.inspection.subject import Subject
from hf_dataprep.inspection.summary import summarize
from hf_dataprep.io.location import PathOrUrl, as_path_or_url
from hf_dataprep.io.resolve import resolve
from hf_dataprep.io.writing import finished_file
from hf_dataprep.publish.privacy import hub_name
from hf_dataprep.publish.reports import Report, folders_of, summarize_folders, summarize_rows

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_NOTEBOOK_FRAME = '<iframe sandbox="allow-scripts" style="width: 100%; height: 760px; border: 0" srcdoc="{}"></iframe>'


class Inspection:
    """`report` has the figures. Printing gives them in words, and a notebook shows the page.

    Both name and quote the data, so an inspection has no folder and cannot be pushed.

    | Key | Holds |
    |---|---|
    | `rows`, `unreadable_rows`, `text_bytes`, `tokens` | Totals. A chat's tokens are counted without a template |
    | `characters`, `tokens_in_a_row`, `tokens_in_a_sequence` | Lengths, as quantiles and a histogram |
    | `languages`, `kinds`, `sources` | Rows by each. Code has no language, and a web page counts for its site |
    | `text_by_source` | Bytes by source. Among many files, one with under a tenth may count for its folder |
    | `duplicates`, `doubtful`, `personal_data` | Rows that `dedup`, `drop_worst` and `redact` would act on |
    | `chats`, `learned_tokens` | The turns, roles and tool calls of chats, and the tokens of packs that are learned |
    | `passed_over` | The names of a folder's files that were not read, by reason |
    | `sample`, `estimated` | How many rows were drawn, and the keys that are estimates |
    | `job`, `next` | The report of the job that made the data, and the suggested command |
    """

    def __init__(self, options: InspectOptions) -> None:
        self._options = options
        self._subject = subject = Subject.of(options.data)
        self._sampled: SampledRows | None = None
        self._inputs = []
        self.report: Report = {"name": subject.name}

        if subject.rows is not None:
            columns = as_column_list(text_columns_of(subject, options))
            self._inputs = resolve(subject.rows, columns or ())
            self._sampled = SampledRows(Sampler(self._inputs, columns, options.on_error, options.seed).draw())
            self.report |= self._measure(self._sampled)
        self._reading = subject.job or {"inputs": [{"folder": one.listing} for one in self._inputs if one.listing]}
        self.report["passed_over"] = _passed_over(folders_of(self._reading))
        self.report["job"] = subject.job
        self.report["next"] = next_command(subject, self.report, options, self._sampled)

    def _measure(self, sampled: SampledRows) -> Report:
        encoder = None
        if self._options.tokenizer is not None and not sampled.are_ids:
            from hf_dataprep.tokenizer.text_encoder import TextEncoder

            encoder = TextEncoder(self._options.tokenizer, add_special_tokens=False)
        return measure(sampled, encoder, self._subject.job)

    def figures(self) -> str:
        """The summary, without its suggestion."""
        job = self._subject.job
        job_summary = str(self._subject.result or summarize_rows(job)) if job else None
        folders = [] if job else summarize_folders(self._reading, points_to_inspect=False)
        return "\n".join([*folders, summarize(self.report, job_summary)])

    def save_html(self, file: PathOrUrl, overwrite: bool = False) -> Path | str:
        """Write the page, which needs no server and no network. It is refused inside a job's folder."""
        inputs = [location for one in self._inputs for location in one.locations]
        check_page(file, overwrite, inputs)
        with finished_file(file, overwrite, inputs) as draft:
            draft.write_text(self._page, encoding="utf-8", newline="\n")
        return as_path_or_url(file)

    def __str__(self) -> str:
        return f"{self.figures()}\nNext: {self.report['next']}"

    def __repr__(self) -> str:
        return printable(str(self))

    def _repr_html_(self) -> str:
        """In a frame of its own origin, which cannot reach the notebook, nor be styled by it."""
        return _NOTEBOOK_FRAME.format(html.escape(self._page))

    @cached_property
    def _page(self) -> str:
        subject, sampled = self._subject, self._sampled
        entries: list[Entry] = []
        notes: list[str] = []
        if subject.job and subject.command in ("clean", "dedup"):
            entries, notes = judged_entries(subject, subject.job, self._options.made_from)
        if sampled is not None and sampled.are_ids and sampled.rows:
            tokenizer = self._tokenizer_of_ids()
            entries += token_entries(sampled, subject.job, tokenizer)
            if tokenizer is None:
                notes.append("The tokenizer that made these ids was not found. Name it with --tokenizer to read them.")
        elif sampled is not None and sampled.rows:
            entries += sampled_entries(sampled, subject)
        return render_page(self.report, entries, notes, sampled)

    def _tokenizer_of_ids(self) -> "PreTrainedTokenizerBase | None":
        """Another tokenizer would spell out plausible nonsense, so it must have the report's digest."""
        from hf_dataprep.tokenizer.identity import has_digest
        from hf_dataprep.tokenizer.loading import load_tokenizer

        recorded = self._subject.job["options"] if self._subject.job else {}
        digest = recorded.get("tokenizer_digest")
        if self._options.tokenizer is not None:
            tokenizer = load_tokenizer(self._options.tokenizer)
            if digest and not has_digest(tokenizer, digest):
                raise DataprepError(f"{self._subject.name} was not made with this `tokenizer`. Give the one that was.")
            return tokenizer
        name = str(recorded.get("tokenizer"))
        if digest and (hub_name(name) or Path(name).exists()):
            with suppress(DataprepError):
                tokenizer = load_tokenizer(name)
                return tokenizer if has_digest(tokenizer, digest) else None
        return None


def _passed_over(folders: list[Report]) -> dict[str, list[str]]:
    by_reason: dict[str, list[str]] = {}
    for folder in folders:
        start = f"{folder['name']}/" if len(folders) > 1 else ""
        for reason, names in folder.get("passed_over_files", {}).items():
            by_reason.setdefault(reason, []).extend(start + name for name in names)
    return by_reason


@takes(InspectOptions)
def inspect(options: InspectOptions) -> Inspection:
    """See what any source, or any job's result, holds. A large corpus is sampled from all of its length.

    Fewer than eight compressed, CSV or JSON array files are read through, which takes longer. Of a stream, only the
    first 256 MB are read. For a saved folder, the page reads the text of removed rows from the job's inputs.

    Example:
        seen = hd.inspect("crawl/")  # print it, or let a notebook show its page
        seen.report["languages"]
        hd.inspect(hd.clean("crawl/")).save_html("cleaned.html")
    """
    return Inspection(options)
