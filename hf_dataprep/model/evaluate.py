"""`evaluate`: sample each source once, and score every model on the same windows and chats."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.chat.choices import TOOLS
from hf_dataprep.chat.messages import input_ids_of
from hf_dataprep.chat.reading import ChatReader
from hf_dataprep.chat.template_choice import TemplateChoice, read_jinja
from hf_dataprep.core.cache import fingerprint
from hf_dataprep.core.options import takes
from hf_dataprep.core.wording import counted
from hf_dataprep.core.workers import progress_bar
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.location import public_name
from hf_dataprep.io.resolve import list_sources
from hf_dataprep.io.source import Data, Source, as_source
from hf_dataprep.model.answers import Question, SharedChat, Speaker, choose_questions, shared_chats
from hf_dataprep.model.arguments import ModelWithTokenizer, is_loaded, model_name
from hf_dataprep.model.chat_sample import Drawn, DrawRows, answer_bytes, is_measured
from hf_dataprep.model.evaluation import Answers, Evaluation
from hf_dataprep.model.exposure import Exposure, check_exposure
from hf_dataprep.model.judging import Written, judge, shares, shown
from hf_dataprep.model.options import EvaluateOptions
from hf_dataprep.model.windows import Difference, Sample, Window, difference
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.pipeline.results import records_history
from hf_dataprep.publish.reports import Report, make_report
from hf_dataprep.tokenizer.options import is_location

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

logger = logging.getLogger(__name__)

_Named = TypeVar("_Named")


@dataclass
class _Text:
    """What is measured of one source: its text, or its chats. For each chat there is a window of its answers."""

    windows: list[Window]
    corpus_bytes: int
    # By model: the windows that its tokenizer does not give back, which no model reads.
    altered_windows: dict[str, int] = field(default_factory=dict)
    chats: list[SharedChat] = field(default_factory=list)
    chats_left_out: Counter[str] = field(default_factory=Counter)
    questions: list[Question] = field(default_factory=list)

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
    written: list[Written] = field(default_factory=list)  # for each question


_Scores = Mapping[str, Mapping[str, _Score]]  # by model, then by text


@takes(EvaluateOptions)
@records_history()
def evaluate(options: EvaluateOptions) -> Evaluation:
    """Measure causal models in bits a byte, which compares across tokenizers. Lower is better.

    In Python, a model may also be a pair (model, tokenizer), or a result that holds a model. Dicts give models and
    texts their names. Models are opened one at a time, and a loaded one gets its device and dtype back.

    Every model reads the same windows of text, each after its token for the start of a text. A window that one
    tokenizer cannot spell is left out for all. Only a tokenizer's own spelling is scored, so probability that a model
    puts on other spellings counts against it. The 95% interval is over rows. With under ten rows it is over windows,
    and holds for those rows only.

    Of chats, the bytes are those of each answer's text and of its calls as compact JSON, so no template changes them:

    - Reasoning, rows labelled as bad and chats with pictures are left out. A pair is measured on its chosen answer.
    - A long chat keeps the answers that fit every model. One that a template refuses or alters is left out for all.
    - Whole chats are drawn until their answers reach `max_bytes`, or all their text reaches ten times that.
    - A source that also has other rows gives a figure for each. `text_columns="messages"` measures chats as plain text.
    - Generation is greedy, after the chat's own earlier turns. Half of the answers have calls, if there are enough.

    Example:
        result = hd.evaluate(["openai-community/gpt2", "gpt2-persian"], {"Persian": "fa.jsonl", "news": "en.jsonl"})
        result.report["bits_per_byte"]["gpt2-persian"]["Persian"]
    """
    corpora = {name: options.open(source, read_once=True) for name, source in _name_texts(options.texts).items()}
    entrants = _name_models(options.models)
    choice = _template_choice(options)
    reader = None if options.text_columns else choice.reader
    stage = DrawRows(reader, options.window_bytes, options.max_bytes, options.seed)
    samples = {name: stage.sample(corpus) for name, corpus in corpora.items()}
    has_chats = any(drawn.chats for drawn in samples.values())
    if not has_chats and (options.generate or options.chat_template):
        raise DataprepError("`generate` and `chat_template` are for chats, and no row was read as one.")
    speakers = _speakers(entrants, choice, options.max_length) if has_chats else {}

    texts = {}
    for name, drawn in samples.items():
        if drawn.text.windows or not drawn.chats:
            texts[name] = _plain_text(name, drawn.text, entrants)
        if drawn.chats:
            part = f"{name} (chats)" if name in texts else name
            texts[part] = _chats(part, drawn, choice.reader, speakers, options.generate)
    scores = {name: _score(name, entrant, speakers.get(name), texts, options) for name, entrant in entrants.items()}

    exposures = _exposures(entrants, texts)
    report = _make_report(options, choice, corpora, texts, scores) | {
        "training_data": {model: exposure.status for model, exposure in exposures.items()},
        "seen_in_training": {model: exposure.seen for model, exposure in exposures.items()},
    }
    inputs = options.named_locations()
    for corpus in corpora.values():
        inputs += corpus.locations
    seen = {model: exposure.examples for model, exposure in exposures.items()}
    return Evaluation(report, inputs, _answers(texts, scores), seen)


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
    if isinstance(given, Source) or is_location(given):
        source = as_source(given)
        return ":".join(filter(None, [public_name(source.location), source.split]))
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


def _template_choice(options: EvaluateOptions) -> TemplateChoice:
    return TemplateChoice(
        reader=ChatReader(messages_column=options.messages_column, label_column=options.label_column),
        name=None,
        jinja=None if options.chat_template is None else read_jinja(options.chat_template),
        arguments={},
        allowed_special=(),
        learn="answers",
    )


def _speakers(
    entrants: Mapping[str, ModelWithTokenizer], choice: TemplateChoice, max_length: int | None
) -> dict[str, Speaker]:
    from hf_dataprep.model.running import context_in
    from hf_dataprep.model.saving import config_of

    speakers = {}
    for name, entrant in entrants.items():
        limits = filter(None, [context_in(config_of(entrant.model)), max_length])
        speakers[name] = Speaker(name, entrant.tokenizer, choice, min(limits, default=None))
    return speakers


def _plain_text(name: str, sample: Sample, entrants: Mapping[str, ModelWithTokenizer]) -> _Text:
    """What a tokenizer drops would cost its model no bits, so only windows that all of them keep whole are measured."""
    altered = {model: _altered(entrant.tokenizer, sample.windows) for model, entrant in entrants.items()}
    counts = {model: len(windows) for model, windows in altered.items()}
    left_out = set[Window]().union(*altered.values())
    kept = [window for window in sample.windows if window not in left_out]
    if 2 * len(kept) < len(sample.windows):
        worst = max(counts, key=counts.__getitem__)
        raise DataprepError(
            f"The tokenizer of {worst} drops or alters text in {counts[worst]:,} of the "
            f"{counted(len(sample.windows), 'window')} of {name}, so its bits would not be for that text. "
            "Give text that it can spell."
        )
    text = _Text(kept, sample.corpus_bytes, counts)
    if text.words == 0:
        raise DataprepError(f"{name} holds no text or answer to measure. Check the data and `text_columns`.")
    return text


def _chats(name: str, drawn: Drawn, reader: ChatReader, speakers: Mapping[str, Speaker], generate: int) -> _Text:
    shared, left_out = shared_chats(name, drawn.chats, reader, speakers)
    windows = [Window(one.draw, one.draw, answer_bytes(one.chat)) for one in shared]
    questions = choose_questions(shared, speakers, generate)
    if len(questions) < generate:
        answers = counted(len(questions), "answer")
        logger.warning(f"The chats drawn from {name} have {answers} to write. See `max_bytes`.")
    for model, speaker in speakers.items():
        if any(question.expected.calls for question in questions) and speaker.read_calls is None:
            logger.warning(f"Calls in the format of {model} cannot be read back, so they are not judged.")
    return _Text(windows, drawn.answer_bytes, chats=shared, chats_left_out=left_out, questions=questions)


def _score(
    name: str,
    entrant: ModelWithTokenizer,
    speaker: Speaker | None,
    texts: Mapping[str, _Text],
    options: EvaluateOptions,
) -> dict[str, _Score]:
    import torch

    from hf_dataprep.model.generating import answer_bits
    from hf_dataprep.model.losses import check_sees_no_later_tokens, count_tokens, encode_windows, window_bits
    from hf_dataprep.model.running import running
    from hf_dataprep.model.saving import open_model

    model = open_model(entrant.model)
    encoded = {
        text_name: [input_ids_of(one.ids[name]).tolist() for one in text.chats]
        or encode_windows(model, entrant.tokenizer, [window.text for window in text.windows])
        for text_name, text in texts.items()
    }
    _check_can_score(name, model, [ids for windows in encoded.values() for ids in windows])

    scores = {}
    with running(model, options.device, getattr(torch, options.precision)):
        check_sees_no_later_tokens(model, name)
        for text_name, text in texts.items():
            windows = encoded[text_name]
            with progress_bar(name, count_tokens(windows), " tokens") as bar:
                if chats := [one.ids[name] for one in text.chats]:
                    score = _Score(answer_bits(model, chats, bar), sum(int((ids >= 0).sum()) for ids in chats))
                else:
                    score = _Score(window_bits(model, windows, bar), count_tokens(windows))
            if not np.isfinite(score.bits).all():
                raise DataprepError(f"{name} has no finite loss on {text_name}. Check its weights.")
            if speaker and text.questions:
                score.written = _write(name, model, speaker, text.questions, options.spare_tokens)
            scores[text_name] = score
    return scores


def _write(
    name: str, model: "PreTrainedModel", speaker: Speaker, questions: Sequence[Question], spare_tokens: int
) -> list[Written]:
    from hf_dataprep.model.generating import write_answers

    prompts = [question.prompts[name] for question in questions]
    with progress_bar(name, len(prompts), " answers") as bar:
        answers = write_answers(model, prompts, speaker.template.stop_ids, spare_tokens, bar)
    return [judge(question, speaker, *answer) for question, answer in zip(questions, answers, strict=True)]


def _check_can_score(name: str, model: "PreTrainedModel", windows: list[list[int]]) -> None:
    from hf_dataprep.model.losses import check_is_causal
    from hf_dataprep.model.running import context_length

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


def _exposures(entrants: Mapping[str, ModelWithTokenizer], texts: Mapping[str, _Text]) -> dict[str, Exposure]:
    """How much of what was measured each model was trained on."""
    rows = {
        name: [one.row for one in text.chats] or [{"text": window.text} for window in text.windows]
        for name, text in texts.items()
    }
    return {name: check_exposure(entrant.model, entrant.tokenizer, rows) for name, entrant in entrants.items()}


def _answers(texts: Mapping[str, _Text], scores: _Scores) -> list[Answers]:
    return [
        Answers(
            text=name,
            question=shown(question.chat.turns[question.number - 1]),
            expected=shown(question.expected),
            written={model: row[name].written[number].text for model, row in scores.items()},
            verdicts={model: row[name].written[number].verdicts for model, row in scores.items()},
        )
        for name, text in texts.items()
        for number, question in enumerate(text.questions)
    ]


def _make_report(
    options: EvaluateOptions,
    choice: TemplateChoice,
    corpora: Mapping[str, Corpus],
    texts: Mapping[str, _Text],
    scores: _Scores,
) -> Report:
    def table(figure: Callable[[_Score, _Text], float]) -> dict[str, dict[str, float]]:
        return {model: {name: figure(row[name], texts[name]) for name in texts} for model, row in scores.items()}

    sections = {
        "texts": {name: _describe(text) for name, text in texts.items()},
        "bits_per_byte": table(lambda score, text: float(score.bits.sum()) / text.size),
        "tokens": table(lambda score, _: score.tokens),
        "tokens_per_word": table(lambda score, text: score.tokens / text.words),
        "altered_windows": {
            model: {name: text.altered_windows.get(model, 0) for name, text in texts.items()} for model in scores
        },
        "differences": {model: _differences(model, texts, scores) for model in scores},
        "generation": {
            model: {name: shares(text.questions, row[name].written) for name, text in texts.items() if text.questions}
            for model, row in scores.items()
        },
        "labels": [
            str(key) for given in (options.models, options.texts) if isinstance(given, Mapping) for key in given
        ],
    }
    template = choice.jinja if choice.jinja in (None, TOOLS) else fingerprint(choice.jinja)
    ledgers = [corpus.ledger for corpus in corpora.values()]
    rows_in = sum(ledger.num_rows for ledger in ledgers)
    counts = [*(ledger.left_out for ledger in ledgers), *(text.chats_left_out for text in texts.values())]
    left_out = sum(counts, Counter[str]())
    return make_report(
        "evaluate",
        options=options.settings() | {"chat_template": template},
        inputs=[{"role": name, **entry} for name, corpus in corpora.items() for entry in corpus.describe()],
        rows_in=rows_in,
        rows_out=rows_in - left_out.total(),
        left_out=left_out,
        skipped=[row for ledger in ledgers for row in ledger.skipped],
        sections=sections,
    )


def _describe(text: _Text) -> dict[str, object]:
    answers = [turn for one in text.chats for turn in one.chat.turns if is_measured(turn)]
    chats = {
        "count": len(text.chats),
        "answers": len(answers),
        "calls": sum(len(answer.calls) for answer in answers),
        "changed": dict(Counter(note for one in text.chats for note in sorted(one.chat.notes))),
    }
    return {
        "bytes": text.size,
        "of_bytes": text.corpus_bytes,
        "windows": len(text.windows),
        "words": text.words,
        "chats": chats if text.chats else None,
    }


def _differences(model: str, texts: Mapping[str, _Text], scores: _Scores) -> dict[str, dict[str, Difference]]:
    """From each other model, on each text."""
    own = scores[model]
    return {
        other: {name: difference(own[name].bits, row[name].bits, text.windows) for name, text in texts.items()}
        for other, row in scores.items()
        if other != model
    }
