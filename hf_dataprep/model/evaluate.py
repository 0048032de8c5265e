"""`evaluate`: sample each text once, and score every model on the same windows."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.core.options import takes
from hf_dataprep.core.workers import progress_bar
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.location import public_name
from hf_dataprep.io.resolve import list_sources
from hf_dataprep.io.source import Data, Source
from hf_dataprep.io.writing import Draft
from hf_dataprep.model.arguments import ModelWithTokenizer, is_loaded, model_name
from hf_dataprep.model.options import EvaluateOptions
from hf_dataprep.model.windows import Difference, Window, difference, sample_windows
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.pipeline.results import Result, records_history
from hf_dataprep.publish.cards import write_model_card
from hf_dataprep.publish.privacy import as_published
from hf_dataprep.publish.reports import Report, make_report
from hf_dataprep.tokenizer.options import is_location

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

_Named = TypeVar("_Named")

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
        template = "model/evaluation.md.jinja"
        rows = _table(as_published(self.report))
        write_model_card(draft.path, template, self.report, ["evaluation"], headings=_HEADINGS, rows=rows)


@dataclass
class _Text:
    corpus: Corpus
    windows: list[Window]
    corpus_bytes: int
    altered_windows: dict[str, int]  # by model: those that its tokenizer does not give back, which no model reads

    @property
    def size(self) -> int:
        return sum(len(window.data) for window in self.windows)

    @property
    def words(self) -> int:
        return sum(len(window.text.split()) for window in self.windows)


@dataclass
class _Score:
    """Of one model on one text."""

    bits: NDArray[np.float64]  # for each window
    tokens: int


_Scores = Mapping[str, Mapping[str, _Score]]  # by model, then by text


@takes(EvaluateOptions)
@records_history()
def evaluate(options: EvaluateOptions) -> Evaluation:
    """Measure causal models in bits a byte, which compares across tokenizers. Lower is better.

    In Python, a model may also be a pair (model, tokenizer), or a result that holds a model. Dicts give models and
    texts their names.

    Example:
        result = hd.evaluate(["openai-community/gpt2", "gpt2-persian"], {"Persian": "fa.jsonl", "news": "en.jsonl"})
        result.report["bits_per_byte"]["gpt2-persian"]["Persian"]
    """
    corpora = {name: options.open(source, read_once=True) for name, source in _name_texts(options.texts).items()}
    entrants = _name_models(options.models)
    texts = {name: _sample(name, corpus, entrants, options) for name, corpus in corpora.items()}
    scores = {name: _score(name, entrant, texts, options) for name, entrant in entrants.items()}

    inputs = options.named_locations()
    for corpus in corpora.values():
        inputs += corpus.locations
    return Evaluation(_make_report(options, texts, scores), inputs)


def _name_models(models: object) -> dict[str, ModelWithTokenizer]:
    if isinstance(models, Mapping):
        named = {str(name): model for name, model in models.items()}
    else:
        is_several = isinstance(models, list | tuple) and not _is_loaded_pair(models)
        listed = list(cast(Iterable[object], models)) if is_several else [models]
        named = _numbered_apart((model_name(model), model) for model in listed)
    if not named:
        raise DataprepError("`models` is empty. Give at least one.")
    return {name: ModelWithTokenizer(model, name) for name, model in named.items()}


def _name_texts(texts: Data | Mapping[str, Data]) -> dict[str, Data]:
    if isinstance(texts, Mapping):
        named = {str(name): text for name, text in texts.items()}
    else:
        named = _numbered_apart((_text_name(text), text) for text in list_sources(texts))
    if not named:
        raise DataprepError("`texts` is empty. Give at least one source.")
    return named


def _is_loaded_pair(given: object) -> bool:
    return isinstance(given, tuple) and len(given) == 2 and is_loaded(given[0])


def _text_name(given: object) -> str:
    location = given.location if isinstance(given, Source) else given
    if is_location(location):
        return public_name(location)
    return f"result of {vars(given)['report']['command']}" if hasattr(given, "report") else "text"


def _numbered_apart(pairs: Iterable[tuple[str, _Named]]) -> dict[str, _Named]:
    named: dict[str, _Named] = {}
    for name, value in pairs:
        unique = name
        number = 1
        while unique in named:
            number += 1
            unique = f"{name} ({number})"
        named[unique] = value
    return named


def _sample(name: str, corpus: Corpus, entrants: Mapping[str, ModelWithTokenizer], options: EvaluateOptions) -> _Text:
    """What a tokenizer drops would cost its model no bits, so only windows that all of them keep whole are measured."""
    sample = sample_windows(corpus, window_bytes=options.window_bytes, max_bytes=options.max_bytes, seed=options.seed)
    altered = {model: _altered(entrant.tokenizer, sample.windows) for model, entrant in entrants.items()}
    counts = {model: len(windows) for model, windows in altered.items()}
    left_out = set[Window]().union(*altered.values())
    kept = [window for window in sample.windows if window not in left_out]
    if 2 * len(kept) < len(sample.windows):
        worst = max(counts, key=counts.__getitem__)
        raise DataprepError(
            f"The tokenizer of {worst} drops or alters text in {counts[worst]:,} of the {len(sample.windows):,} "
            f"windows of {name}, so its bits would not be for that text. Give text that it can spell."
        )
    text = _Text(corpus, kept, sample.corpus_bytes, counts)
    if text.words == 0:
        raise DataprepError(f"{name} holds no text. Check the data and `text_columns`.")
    return text


def _score(
    name: str, entrant: ModelWithTokenizer, texts: Mapping[str, _Text], options: EvaluateOptions
) -> dict[str, _Score]:
    import torch

    from hf_dataprep.model.losses import check_sees_no_later_tokens, count_tokens, encode_windows, running, window_bits
    from hf_dataprep.model.saving import open_model

    model = open_model(entrant.model)
    encoded = {
        text_name: encode_windows(model, entrant.tokenizer, [window.text for window in text.windows])
        for text_name, text in texts.items()
    }
    every_window = [ids for windows in encoded.values() for ids in windows]
    _check_can_score(name, model, every_window)

    scores = {}
    dtype = getattr(torch, options.precision)
    with running(model, options.device, dtype), progress_bar(name, count_tokens(every_window), " tokens") as bar:
        check_sees_no_later_tokens(model, name)
        for text_name, windows in encoded.items():
            bits = window_bits(model, windows, bar)
            if not np.isfinite(bits).all():
                raise DataprepError(f"{name} has no finite loss on {text_name}. Check its weights.")
            scores[text_name] = _Score(bits, count_tokens(windows))
    return scores


def _check_can_score(name: str, model: "PreTrainedModel", windows: list[list[int]]) -> None:
    from hf_dataprep.model.losses import check_is_causal, context_length

    check_is_causal(model, name)
    rows = len(model.get_input_embeddings().weight)
    highest_id = max(map(max, windows))
    if highest_id >= rows:
        raise DataprepError(
            f"{name} has {rows:,} embedding rows, and its tokenizer gave the id {highest_id}. Resize the model, or "
            "give its own tokenizer."
        )
    longest = max(map(len, windows)) - 1
    limit = context_length(model)
    if limit is not None and longest > limit:
        raise DataprepError(f"{name} takes {limit:,} tokens, and a window has {longest:,}. Lower `window_bytes`.")


def _altered(tokenizer: "PreTrainedTokenizerBase", windows: list[Window]) -> list[Window]:
    """Those whose ids decode to other text."""
    from hf_dataprep.model.losses import text_ids

    if not windows:
        return []
    encoded = text_ids(tokenizer, [window.text for window in windows])
    decoded = [str(tokenizer.decode(ids, clean_up_tokenization_spaces=False)) for ids in encoded]
    return [window for window, text in zip(windows, decoded, strict=True) if _essence(text) != _essence(window.text)]


def _essence(text: str) -> str:
    """A space at either end and the normal form do not count: many tokenizers change those, and lose little."""
    return unicodedata.normalize("NFC", text.strip())


def _make_report(options: EvaluateOptions, texts: Mapping[str, _Text], scores: _Scores) -> Report:
    def table(figure: Callable[[_Score, _Text], float]) -> dict[str, dict[str, float]]:
        return {model: {name: figure(row[name], texts[name]) for name in texts} for model, row in scores.items()}

    sections = {
        "texts": {
            name: {"bytes": text.size, "of_bytes": text.corpus_bytes, "windows": len(text.windows), "words": text.words}
            for name, text in texts.items()
        },
        "bits_per_byte": table(lambda score, text: float(score.bits.sum()) / text.size),
        "tokens": table(lambda score, _: score.tokens),
        "tokens_per_word": table(lambda score, text: score.tokens / text.words),
        "altered_windows": {model: {name: texts[name].altered_windows[model] for name in texts} for model in scores},
        "differences": {model: _differences(model, texts, scores) for model in scores},
        "labels": [
            str(key) for given in (options.models, options.texts) if isinstance(given, Mapping) for key in given
        ],
    }
    ledgers = [text.corpus.ledger for text in texts.values()]
    rows_in = sum(ledger.num_rows for ledger in ledgers)
    left_out = sum((ledger.left_out for ledger in ledgers), Counter[str]())
    return make_report(
        "evaluate",
        options=options.settings(),
        inputs=[{"role": name, **entry} for name, text in texts.items() for entry in text.corpus.describe()],
        rows_in=rows_in,
        rows_out=rows_in - left_out.total(),
        left_out=left_out,
        skipped=[row for ledger in ledgers for row in ledger.skipped],
        sections=sections,
    )


def _differences(model: str, texts: Mapping[str, _Text], scores: _Scores) -> dict[str, dict[str, Difference]]:
    """From each other model, on each text."""
    own = scores[model]
    return {
        other: {name: difference(own[name].bits, row[name].bits, text.windows) for name, text in texts.items()}
        for other, row in scores.items()
        if other != model
    }


def _table(report: Report) -> list[list[str]]:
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
