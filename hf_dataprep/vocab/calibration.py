"""Calibration: read some text, fit the new output rows to it, and repeat. Keep the result only if it beats the mean.

In a tied model, an output row is an input too, so each fit changes the states that it was fitted to. That is why the
text is read in rounds, each with the rows of the round before.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, TypedDict

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from hf_dataprep.core.workers import Progress, progress_bar
from hf_dataprep.errors import DataprepError, first_line
from hf_dataprep.model.losses import Ids, count_tokens, encode_windows, sees_ahead, window_bits
from hf_dataprep.model.resizing import SubTokenIds, has_tied_head
from hf_dataprep.model.running import context_length, running
from hf_dataprep.model.windows import Window, sample_windows, windows_of
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.vocab.options import CannotCalibrate
from hf_dataprep.vocab.row_fitting import Followers, HeadFit, NewRows, States, collect_states, logit_cap

_WINDOW_BYTES = 1000
_COUNTED_BYTES = 8_000_000  # the model reads only a little of this; the rest gives counts
_CONTROL_BYTES = 200_000
_FEWEST_WINDOWS = 20

# As shares of the budget of tokens.
_HELD_OUT_SHARE = 0.08
_CONTROL_SHARE = 0.25
_HELD_OUT_CONTROL_SHARE = 0.04

_ROUNDS = 8
_REMEMBERED_ROUNDS = 5  # in a tied model; older states came from rows that have moved on
_FIRST_STEPS = 30
_STEPS = 35
_LAST_STEPS = 70

_LEAN = 0.5  # how far a row starts from the mean towards one of its sub-tokens

_STRENGTHS = (1.0, 0.5, 0.25)  # how far from the mean towards the fitted rows, in the order that they are tried
_CONTROL_TOLERANCE = 0.003

# In the control, foreign tokens are fitted to stay this many nats lower than they need to, so that they stay unlikely
# in text that is only somewhat like it. It is scaled by the new tokens' share of the text, less that of the control.
# A model whose states hardly tell the two texts apart cannot afford that, so no margin is tried next.
_CONTROL_MARGINS = (9.0, 0.0)


class Losses(TypedDict):
    """Bits a byte on text that nothing was fitted to."""

    bytes: int
    mean: float
    calibrated: float


class Calibration(TypedDict):
    strength: float  # how far the rows went from the mean towards the fitted ones: 0 if those were no better
    tokens_read: int
    tokens_counted: int
    held_out: Losses
    control: Losses


class _HeldOut(NamedTuple):
    windows: list[Ids]
    size: int  # in bytes


@dataclass
class Texts:
    """Each is divided into windows to fit on and windows to judge by."""

    read: list[Ids]  # by the model
    counted: list[Ids]  # only counted; perhaps none
    held_out: _HeldOut
    control: list[Ids]
    held_out_control: _HeldOut


def prepare_texts(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    corpus: Corpus,
    control: Corpus | Sequence[str],
    budget: int,
) -> Texts:
    """Of several control documents, the first is always fitted on."""
    # A window may take a token for each byte, and a few more.
    context = context_length(model) or 2 * _WINDOW_BYTES
    window_bytes = max(min(_WINDOW_BYTES, context - 8), 4)

    def encoded(windows: Sequence[Window]) -> dict[Window, Ids]:
        texts = [window.text for window in windows]
        return {
            window: ids[:context] for window, ids in zip(windows, encode_windows(model, tokenizer, texts), strict=True)
        }

    windows = sample_windows(corpus, window_bytes=window_bytes, max_bytes=_COUNTED_BYTES).windows
    if len(set(windows)) < _FEWEST_WINDOWS:
        raise CannotCalibrate(
            f"Calibration needs at least {_FEWEST_WINDOWS} different rows or about {_FEWEST_WINDOWS * window_bytes:,} "
            "bytes of text, and does best with megabytes."
        )
    held_out, others = _hold_out(encoded(windows), budget * _HELD_OUT_SHARE)
    read = _first_tokens(others, budget)

    if isinstance(control, Corpus):
        always = []
        control_windows = sample_windows(control, window_bytes=window_bytes, max_bytes=_CONTROL_BYTES).windows
    else:
        documents = [text.encode() for text in control]
        always = list(encoded(list(windows_of(documents[:1], window_bytes, 0))).values())
        control_windows = sorted(windows_of(documents[1:], window_bytes, 0))
    if len(set(control_windows)) < 2:
        raise DataprepError("Calibration needs two or more rows of `control`. Give more, or leave it out.")
    held_out_control, other_control = _hold_out(encoded(control_windows), budget * _HELD_OUT_CONTROL_SHARE)
    fitted_control = _first_tokens([*always, *other_control], budget * _CONTROL_SHARE)
    return Texts(read, others[len(read) :], held_out, fitted_control, held_out_control)


def _first_tokens(windows: Sequence[Ids], tokens: float) -> list[Ids]:
    """The fewest windows from the start that hold so many tokens, or all of them."""
    taken = []
    for ids in windows:
        if tokens <= 0:
            break
        taken.append(ids)
        tokens -= len(ids) - 1
    return taken


def _hold_out(encoded: dict[Window, Ids], tokens: float) -> tuple[_HeldOut, list[Ids]]:
    """At most a quarter is held out. The rest of its documents is not used, unless they are most of the text."""
    windows = list(encoded)
    quarter = list(encoded.values())[: max(len(windows) // 4, 1)]
    held_ids = _first_tokens(quarter, tokens)
    held = windows[: len(held_ids)]
    others = windows[len(held_ids) :]

    held_documents = {window.document for window in held}
    unrelated = [window for window in others if window.document not in held_documents]
    if 2 * len(unrelated) >= len(others):
        others = unrelated
    return _HeldOut(held_ids, sum(len(window.data) for window in held)), [encoded[window] for window in others]


@dataclass
class _Rows:
    """The new tokens' rows. In a tied model the two are the same."""

    inputs: Tensor
    outputs: Tensor

    @classmethod
    def tied(cls, rows: Tensor) -> "_Rows":
        return cls(rows, rows)

    def towards(self, other: "_Rows", share: float) -> "_Rows":
        return _Rows(self.inputs.lerp(other.inputs, share), self.outputs.lerp(other.outputs, share))


class _Attempt(NamedTuple):
    """The first round, from one start."""

    loss: float
    start: _Rows
    fit: HeadFit
    states: States


def check_can_calibrate(model: PreTrainedModel, device: str | None) -> None:
    name = type(model).__name__
    is_causal = not model.config.is_encoder_decoder and isinstance(model.get_output_embeddings(), torch.nn.Linear)
    if is_causal:
        if any(parameter.is_meta for parameter in model.parameters()):
            raise DataprepError('The model is partly offloaded. Load it in full to calibrate it, or use `init="mean"`.')
        with running(model, device):
            try:
                is_causal = not sees_ahead(model, [2, 3])
            except Exception as error:  # each architecture has its own way to ask for other inputs
                raise CannotCalibrate(f"A {name} does not run on text alone: {first_line(error)}.") from None
    if not is_causal:
        raise CannotCalibrate(f"Calibration needs a causal model with its head, not a {name}.")


@torch.no_grad()
def calibrate(model: PreTrainedModel, sub_token_ids: SubTokenIds, texts: Texts, device: str | None) -> Calibration:
    """Change the rows of the new ids, which are consecutive and hold the means. No other weight is written."""
    new_ids = range(min(sub_token_ids), max(sub_token_ids) + 1)
    stored_dtype = model.get_output_embeddings().weight.dtype
    judged = [*texts.held_out.windows, *texts.held_out_control.windows]
    read_twice = _into_rounds(texts.read)[0] if has_tied_head(model) else []
    total = count_tokens([*texts.read, *read_twice, *texts.control, *judged, *judged])

    with running(model, device), progress_bar("Calibrating", total, " tokens") as bar:
        means = _read_rows(model, new_ids)
        kept = means
        try:
            before = _Verdict.of(model, texts, bar)
            after = before
            kept_strength = 0.0
            for strength, rows in _candidates(model, sub_token_ids, new_ids, texts, bar):
                rows = _Rows(rows.inputs.to(stored_dtype), rows.outputs.to(stored_dtype))  # judged as they are stored
                _write_rows(model, new_ids, rows)
                verdict = _Verdict.of(model, texts, bar)
                if verdict.beats(before):
                    kept = rows
                    after = verdict
                    kept_strength = strength
                    break
        finally:
            _write_rows(model, new_ids, kept)

    return Calibration(
        strength=kept_strength,
        tokens_read=count_tokens(texts.read),
        tokens_counted=count_tokens(texts.counted),
        held_out=_losses(texts.held_out, before.held_out, after.held_out),
        control=_losses(texts.held_out_control, before.control, after.control),
    )


def _candidates(
    model: PreTrainedModel, sub_token_ids: SubTokenIds, new_ids: range, texts: Texts, bar: Progress
) -> Iterator[tuple[float, _Rows]]:
    """Each strength with its rows, in the order to try them. A later fit is made only if it is reached."""
    means = _read_rows(model, new_ids)
    for margin in _CONTROL_MARGINS:
        _write_rows(model, new_ids, means)
        fitted = _fit(model, sub_token_ids, new_ids, texts, margin, bar)
        for strength in _STRENGTHS:
            yield strength, means.towards(fitted, strength)


def _fit(
    model: PreTrainedModel, sub_token_ids: SubTokenIds, new_ids: range, texts: Texts, margin: float, bar: Progress
) -> _Rows:
    is_tied = has_tied_head(model)
    first, *later = _into_rounds(texts.read)
    new = _describe_new_rows(model, sub_token_ids, new_ids, texts)
    starts = _starts(model, sub_token_ids, new_ids)
    followers = Followers(texts.counted, new_ids, len(model.get_input_embeddings().weight))
    control = collect_states(model, texts.control, new_ids, bar)

    def attempt(start: _Rows) -> _Attempt:
        _write_rows(model, new_ids, start)
        states = collect_states(model, first, new_ids, bar)
        fit = HeadFit(new, start.outputs, states, control, followers, margin)
        fit.fit(states, _FIRST_STEPS, own_rows=False)
        return _Attempt(fit.loss(states), start, fit, states)

    _, start, fit, states = min(map(attempt, starts), key=lambda one: one.loss)
    remembered = [states]
    _write_rows(model, new_ids, start)
    for windows in later:
        if is_tied:
            _write_rows(model, new_ids, _Rows.tied(fit.rows()))
            remembered = remembered[1 - _REMEMBERED_ROUNDS :]
        remembered.append(collect_states(model, windows, new_ids, bar))
        if texts.counted:
            fit.choose_smoothing(remembered[-1])
        fit.fit(States.joined(remembered), _LAST_STEPS if windows is later[-1] else _STEPS, own_rows=True)
    return _Rows.tied(fit.rows()) if is_tied else _Rows(start.inputs, fit.rows())


def _into_rounds(windows: list[Ids]) -> list[list[Ids]]:
    count = min(_ROUNDS, len(windows))
    return [windows[number::count] for number in range(count)]


def _starts(model: PreTrainedModel, sub_token_ids: SubTokenIds, new_ids: range) -> list[_Rows]:
    """As an input, a token is most like its last sub-token, and as an output like its first.

    A tied row has to be both, and which matters more depends on the text, so there are several starts to try.
    """
    means = _read_rows(model, new_ids)
    first_ids = [sub_token_ids[token_id][0] for token_id in new_ids]
    last_ids = [sub_token_ids[token_id][-1] for token_id in new_ids]
    as_input = means.inputs.lerp(model.get_input_embeddings().weight[last_ids].to(means.inputs), _LEAN)
    as_output = means.outputs.lerp(model.get_output_embeddings().weight[first_ids].to(means.outputs), _LEAN)
    if not has_tied_head(model):
        return [_Rows(as_input, as_output)]
    return [_Rows.tied(as_input), _Rows.tied(as_output)]


def _describe_new_rows(model: PreTrainedModel, sub_token_ids: SubTokenIds, new_ids: range, texts: Texts) -> NewRows:
    means = _read_rows(model, new_ids).outputs
    head = model.get_output_embeddings()
    spellings = [sub_token_ids[token_id] for token_id in new_ids]
    firsts = [ids[0] for ids in spellings]
    lasts = [ids[-1] for ids in spellings]

    every_id = np.fromiter(chain.from_iterable(ids[1:] for ids in (*texts.read, *texts.counted)), np.int64)
    counts = np.bincount(every_id, minlength=len(head.weight)) + 0.5
    new_counts = counts[new_ids.start : new_ids.stop]
    # Whatever starts with the same sub-token now shares the probability that the model gives to that sub-token.
    family_counts = counts + np.bincount(firsts, new_counts, minlength=len(counts))
    traits = [
        new_counts / counts[: new_ids.start].sum(),
        new_counts / family_counts[firsts],
        [len(ids) for ids in spellings],
    ]
    control_ids = set(chain.from_iterable(texts.control))
    is_foreign = [
        token_id not in control_ids and not control_ids.issuperset(sub_token_ids[token_id]) for token_id in new_ids
    ]
    bias = torch.zeros(len(new_ids)) if head.bias is None else head.bias[new_ids.start : new_ids.stop]
    return NewRows(
        ids=new_ids,
        is_tied=has_tied_head(model),
        blends=[means, head.weight[firsts].to(means), head.weight[lasts].to(means)],
        traits=torch.from_numpy(np.log(traits).T).to(means),
        is_foreign=torch.tensor(is_foreign).to(means),
        bias=bias.to(means),
        logit_cap=logit_cap(model),
        old_variance=float(head.weight[: new_ids.start : max(new_ids.start // 2000, 1)].float().square().mean()),
    )


@dataclass
class _Verdict:
    """The bits of each held-out window, from real forward passes."""

    held_out: NDArray[np.float64]
    control: NDArray[np.float64]

    @classmethod
    def of(cls, model: PreTrainedModel, texts: Texts, bar: Progress) -> "_Verdict":
        held_out = window_bits(model, texts.held_out.windows, bar)
        return cls(held_out, window_bits(model, texts.held_out_control.windows, bar))

    def beats(self, other: "_Verdict") -> bool:
        """By more than two standard errors, and at no real cost to the control. A loss that is no number never does."""
        gains = other.held_out - self.held_out
        is_better = gains.mean() > 2 * gains.std() / math.sqrt(max(len(gains) - 1, 1))
        return bool(is_better and self.control.sum() <= other.control.sum() * (1 + _CONTROL_TOLERANCE))


def _losses(text: _HeldOut, before: NDArray[np.float64], after: NDArray[np.float64]) -> Losses:
    return Losses(bytes=text.size, mean=float(before.sum()) / text.size, calibrated=float(after.sum()) / text.size)


def _read_rows(model: PreTrainedModel, new_ids: range) -> _Rows:
    layers = (model.get_input_embeddings(), model.get_output_embeddings())
    tables = (layer.weight[new_ids.start : new_ids.stop] for layer in layers)
    return _Rows(*(table.to(model.device, torch.float32, copy=True) for table in tables))


def _write_rows(model: PreTrainedModel, new_ids: range, rows: _Rows) -> None:
    model.get_input_embeddings().weight[new_ids.start : new_ids.stop].copy_(rows.inputs)
    model.get_output_embeddings().weight[new_ids.start : new_ids.stop].copy_(rows.outputs)
