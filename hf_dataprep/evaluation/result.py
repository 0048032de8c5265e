"""What `evaluate` returns."""

from hf_dataprep.evaluation.differences import Difference
from hf_dataprep.io.output.privacy import as_published
from hf_dataprep.io.output.reports import Report
from hf_dataprep.io.storage.writing import Draft
from hf_dataprep.jobs.results import Result

_HEADINGS = ["Text", "Model", "Bits a byte", "Tokens a word", "Against the first model (95%)"]


class Evaluation(Result):
    """`report["bits_per_byte"][model][text]` is the main figure. Printing the result gives the table.

    Example:
        print(hd.evaluate(["distilbert/distilgpt2", "openai-community/gpt2"], "news.jsonl"))
    """

    def __str__(self) -> str:
        rows = [_HEADINGS, *_table(self.report)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [super().__str__()]
        for name, text in self.report["texts"].items():
            lines.append(f"{name}: measured {text['bytes']:,} of {text['of_bytes']:,} bytes")
            for model, counts in self.report["altered_windows"].items():
                if counts[name]:
                    lines.append(f"  Windows left out for every model, as {model} cannot spell them: {counts[name]:,}")
        lines.append("")
        lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join(lines)

    def _write(self, draft: Draft) -> None:
        from hf_dataprep.cards.render import write_model_card

        template = "evaluation/evaluation.md.jinja"
        rows = _table(as_published(self.report))
        write_model_card(draft.path, template, self.report, ["evaluation"], headings=_HEADINGS, rows=rows)


def _table(report: Report) -> list[list[str]]:
    models = list(report["bits_per_byte"])
    first = models[0]
    rows = []
    for text in report["texts"]:
        for model in models:
            bits = f"{report['bits_per_byte'][model][text]:.4f}"
            tokens = f"{report['tokens_per_word'][model][text]:.2f}"
            against = "" if model == first else _describe(report["differences"][model][first][text])
            rows.append([text, model, bits, tokens, against])
    return rows


def _describe(difference: Difference) -> str:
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
