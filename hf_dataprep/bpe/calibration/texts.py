"""The texts of a calibration, each divided into windows to fit on and windows to judge by."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from hf_dataprep.bpe.calibration.figures import CannotCalibrate
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.scan.corpus import Corpus
from hf_dataprep.scoring.losses import Ids, context_length, encode_windows
from hf_dataprep.scoring.windows import Window, sample_windows, windows_of

_WINDOW_BYTES = 1000
_COUNTED_BYTES = 8_000_000  # the model reads only a little of this; the rest gives counts
_CONTROL_BYTES = 200_000
_FEWEST_WINDOWS = 20

# As shares of the budget of tokens.
_HELD_OUT_SHARE = 0.08
_CONTROL_SHARE = 0.25
_HELD_OUT_CONTROL_SHARE = 0.04


class HeldOut(NamedTuple):
    windows: list[Ids]
    size: int  # in bytes


@dataclass
class Texts:
    read: list[Ids]  # by the model
    counted: list[Ids]  # only counted; perhaps none
    held_out: HeldOut
    control: list[Ids]
    held_out_control: HeldOut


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
    read = first_tokens(others, budget)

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
    fitted_control = first_tokens([*always, *other_control], budget * _CONTROL_SHARE)
    return Texts(read, others[len(read) :], held_out, fitted_control, held_out_control)


def first_tokens(windows: Sequence[Ids], tokens: float) -> list[Ids]:
    """The fewest windows from the start that hold so many tokens, or all of them."""
    taken = []
    for ids in windows:
        if tokens <= 0:
            break
        taken.append(ids)
        tokens -= len(ids) - 1
    return taken


def count_tokens(windows: Sequence[Ids]) -> int:
    return sum(len(ids) - 1 for ids in windows)


def _hold_out(encoded: dict[Window, Ids], tokens: float) -> tuple[HeldOut, list[Ids]]:
    """At most a quarter is held out. The rest of its documents is not used, unless they are most of the text."""
    windows = list(encoded)
    quarter = list(encoded.values())[: max(len(windows) // 4, 1)]
    held_ids = first_tokens(quarter, tokens)
    held = windows[: len(held_ids)]
    others = windows[len(held_ids) :]

    held_documents = {window.document for window in held}
    unrelated = [window for window in others if window.document not in held_documents]
    if 2 * len(unrelated) >= len(others):
        others = unrelated
    return HeldOut(held_ids, sum(len(window.data) for window in held)), [encoded[window] for window in others]
