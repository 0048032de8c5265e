"""What `evaluate` returns: its tables, its card, and the answers that the models wrote."""

import shutil
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import TypedDict

from hf_dataprep.core.wording import counted
from hf_dataprep.errors import printable
from hf_dataprep.io.location import Location
from hf_dataprep.io.writing import Draft
from hf_dataprep.model.exposure import exposure_lines
from hf_dataprep.model.judging import MEASURES, Share
from hf_dataprep.model.windows import Difference
from hf_dataprep.pipeline.results import Result
from hf_dataprep.publish.cards import write_model_card
from hf_dataprep.publish.privacy import as_published
from hf_dataprep.publish.reports import Report

Table = list[list[str]]

_HEADINGS = ["Text", "Model", "Bits a byte", "Tokens a word", "Against the first model (95%)"]
_UNREAD = "not judged"
_CHARACTERS_SHOWN = 300
_NARROWEST_COLUMN = 20


class Answers(TypedDict):
    """One place in a chat, and what each model wrote there."""

    text: str  # the name of the chat's source
    question: str  # the turn before it
    expected: str
    written: dict[str, str]  # by model
    verdicts: dict[str, dict[str, bool]]  # by model, then by the keys of the report's `generation`


class Evaluation(Result):
    """`report["bits_per_byte"][model][text]` is the main figure. Printing the result gives the tables.

    | Key of `report` | Holds |
    |---|---|
    | `bits_per_byte`, `tokens`, `tokens_per_word` | A figure by model and text. Words are counted between spaces |
    | `differences[model][other][text]` | The gap in `bits_per_byte`, as a `share` of the other's, and its `margin` |
    | `texts[text]` | The `bytes`, `windows` and `words` that were measured, out of `of_bytes` |
    | `texts[text]["chats"]` | Their `count`, `answers` and `calls`, and what was `changed` |
    | `altered_windows[model][text]` | The windows that were left out because their ids decode to other text |
    | `generation[model][text]` | For each measure, its `count` `of` how many, and an interval from `low` to `high` |
    | `seen_in_training[model][text]` | How many windows or chats were `seen` in its training data, `of` how many |
    | `training_data[model]` | `checked`, `partly checked`, `out of reach`, or `unknown` if we did not train it |

    The measures are `stops`, `calls_when_due`, `no_call_when_none_is_due`, `right_tool` and `right_arguments`.

    Training data is out of reach if its packs were moved or changed, or would be a download of over 2 GB. `train` notes
    their paths in `~/.cache/hf_dataprep/training-data-v1/`, which is safe to delete. The check is partial if only some
    of the data can be read, or if documents were cut under 128 tokens.

    Attributes:
        answers: What the models wrote with `generate`. It quotes the chats, so it is never saved.
    """

    def __init__(
        self, report: Report, inputs: Iterable[Location], answers: list[Answers], seen: Mapping[str, Mapping[str, str]]
    ) -> None:
        super().__init__(report, inputs)
        self.answers = answers
        self._seen = {model: {name: _excerpt(text) for name, text in some.items()} for model, some in seen.items()}

    def examples(self, count: int = 3) -> str:
        """The first of `answers`, side by side.

        Example:
            print(hd.evaluate(["original", "trained"], "chats.jsonl", generate=50).examples(10))
        """
        return "\n\n".join(map(_side_by_side, self.answers[:count]))

    def __str__(self) -> str:
        lines = [super().__str__()]
        for name, text in self.report["texts"].items():
            lines.append(f"{name}: measured {text['bytes']:,} of {text['of_bytes']:,} bytes")
            if chats := text["chats"]:
                answers = f"{counted(chats['answers'], 'answer')} with {counted(chats['calls'], 'call')}"
                lines[-1] += f" of answers ({answers}, in {counted(chats['count'], 'chat')})"
                lines += [f"  {count:,} changed: {note}" for note, count in chats["changed"].items()]
            for model, altered in self.report["altered_windows"].items():
                if altered[name]:
                    lines.append(f"  Windows left out for every model, as {model} cannot spell them: {altered[name]:,}")
        for table in [[_HEADINGS, *_bits_table(self.report)], *_generation_tables(self.report)]:
            lines += ["", *_aligned(table)]
        if notes := exposure_lines(self.report, self._seen):
            lines += ["", *notes]
        return "\n".join(lines)

    def _write(self, draft: Draft) -> None:
        report = as_published(self.report)
        write_model_card(
            draft.path,
            "model/evaluation.md.jinja",
            self.report,
            ["evaluation"],
            headings=_HEADINGS,
            rows=_bits_table(report),
            generation_tables=_generation_tables(report),
            exposure=exposure_lines(report, examples={}),
        )


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _side_by_side(answers: Answers) -> str:
    columns = [("Expected", answers["expected"]), *answers["written"].items()]
    width = max(shutil.get_terminal_size().columns // len(columns) - 2, _NARROWEST_COLUMN)
    cells = [[name[-width:], "-" * width, *textwrap.wrap(_excerpt(text), width)] for name, text in columns]
    return "\n".join([f"After: {_excerpt(answers['question'])}", *_aligned(list(zip_longest(*cells, fillvalue="")))])


def _excerpt(text: str) -> str:
    line = " ".join(text.split())
    return printable(line if len(line) <= _CHARACTERS_SHOWN else f"{line[:_CHARACTERS_SHOWN]} [...]")


def _bits_table(report: Report) -> Table:
    models = list(report["bits_per_byte"])
    first = models[0]
    rows = []
    for text in report["texts"]:
        for model in models:
            bits = f"{report['bits_per_byte'][model][text]:.4f}"
            tokens = f"{report['tokens_per_word'][model][text]:.2f}"
            against = "" if model == first else _describe_difference(report["differences"][model][first][text])
            rows.append([text, model, bits, tokens, against])
    return rows


def _describe_difference(difference: Difference) -> str:
    gap = difference["bits_per_byte"]
    margin = difference["margin"]
    if margin is None:
        return f"{gap:+.4f}, too little text to tell"
    if abs(gap) <= margin:
        return f"{gap:+.4f} ± {margin:.4f}, no clear difference"
    verdict = "better" if gap < 0 else "worse"
    if difference["share"] is not None:
        verdict = f"{abs(difference['share']):.2%} {verdict}"
    return f"{gap:+.4f} ± {margin:.4f}, {verdict}"


def _generation_tables(report: Report) -> list[Table]:
    """One for each source of chats, with its headings as the first row."""
    by_model = report["generation"]
    tables = []
    for text in next(iter(by_model.values())):
        figures = [by_text[text] for by_text in by_model.values()]
        rows = [
            [heading, *(_describe_share(shares[key]) if key in shares else _UNREAD for shares in figures)]
            for key, heading in MEASURES.items()
            if any(key in shares for shares in figures)
        ]
        tables.append([[f"Generated for {text} (95%)", *by_model], *rows])
    return tables


def _describe_share(share: Share) -> str:
    return "{count}/{of} = {mean:.0%} ({low:.0%} to {high:.0%})".format(**share, mean=share["count"] / share["of"])
