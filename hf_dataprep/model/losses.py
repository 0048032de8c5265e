"""A causal model's loss on windows of text and on sequences with labels, and the checks that it is causal."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from hf_dataprep.chat.messages import NOT_LEARNED
from hf_dataprep.core.workers import Progress
from hf_dataprep.errors import DataprepError, first_line
from hf_dataprep.tokenizer.identity import start_of_text_id

Ids = list[int]  # a window's tokens, after the token that starts a text

# A batch's logits are its tokens times the vocabulary. Small batches are no slower on a CPU.
_CPU_BATCH_TOKENS = 512
_GPU_BATCH_TOKENS = 4096
_ROWS_AT_ONCE = 32  # of logits in float32, so that they stay in the processor's cache
_MOST_NEEDED_TO_SKIP = 0.8  # of a batch's positions. Picking more would save next to nothing


def encode_windows(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, texts: Sequence[str]) -> list[Ids]:
    """Each window gets a start, so that its first token is scored too."""
    start = _start_id(model, tokenizer)
    return [[start, *ids] for ids in text_ids(tokenizer, texts)]


def count_tokens(windows: Sequence[Ids]) -> int:
    """Those that are scored."""
    return sum(len(ids) - 1 for ids in windows)


def text_ids(tokenizer: PreTrainedTokenizerBase, texts: Sequence[str]) -> list[list[int]]:
    """Text that spells a special token stays text.

    SentencePiece puts a space before every text. Where a window was cut at a space, that is to be the window's own.
    Where it was cut at a newline, there is to be none.
    """
    if "".join(tokenizer.tokenize(" a")) in ("▁▁a", "ĠĠa"):
        texts = [text.removeprefix(" ") or text for text in texts]
    encoded = tokenizer(
        list(texts), add_special_tokens=False, split_special_tokens=True, return_attention_mask=False, verbose=False
    )
    windows: list[list[int]] = encoded["input_ids"]
    for text, ids in zip(texts, windows, strict=True):
        if text.startswith("\n") and tokenizer.convert_ids_to_tokens(ids[:1]) == ["▁"]:
            del ids[0]
    return windows


def _start_id(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> int:
    config = model.config.get_text_config()
    in_config = [getattr(config, setting, None) for setting in ("bos_token_id", "eos_token_id")]
    for token_id in [start_of_text_id(tokenizer), *in_config]:
        if isinstance(token_id, int) and 0 <= token_id < len(tokenizer):
            return token_id
    raise DataprepError("The tokenizer has no token to start a text with. Set its bos_token or its eos_token.")


def check_is_causal(model: PreTrainedModel, name: str) -> None:
    if model.config.is_encoder_decoder or model.get_output_embeddings() is None:
        raise DataprepError(f"{name} is a {type(model).__name__}. Give a causal language model, with its head.")


def check_sees_no_later_tokens(model: PreTrainedModel, name: str) -> None:
    middle_id = len(model.get_input_embeddings().weight) // 2  # which is no control token
    try:
        is_masked = sees_ahead(model, [middle_id, middle_id - 1])
    except (TypeError, ValueError, AttributeError) as error:  # each architecture has its own way to ask for a picture
        raise DataprepError(f"{name} does not run on text alone: {first_line(error)}. Give a language model.") from None
    if is_masked:
        raise DataprepError(f"{name} sees later tokens, so its loss would mean nothing. Give a causal model.")


@dataclass
class Forward:
    """One batch. Its windows are padded on the right, which a causal model's earlier positions cannot see."""

    numbers: list[int]  # of its windows
    inputs: Tensor  # [windows, positions]
    targets: Tensor
    is_real: Tensor  # False in padding
    logits: Tensor  # [windows, positions, vocabulary]


def forward_passes(model: PreTrainedModel, windows: Sequence[Ids]) -> Iterator[Forward]:
    batch_tokens = _CPU_BATCH_TOKENS if model.device.type == "cpu" else _GPU_BATCH_TOKENS
    with_tokens = (number for number, ids in enumerate(windows) if len(ids) > 1)
    longest_first = sorted(with_tokens, key=lambda number: -len(windows[number]))
    done = 0
    while done < len(longest_first):
        width = len(windows[longest_first[done]])
        numbers = longest_first[done : done + max(batch_tokens // width, 1)]
        done += len(numbers)

        rows = [windows[number] for number in numbers]
        ids = torch.tensor([row + row[-1:] * (width - len(row)) for row in rows], device=model.device)
        lengths = torch.tensor([len(row) - 1 for row in rows], device=model.device)
        is_real = torch.arange(width - 1, device=model.device) < lengths[:, None]
        inputs = ids[:, :-1]
        with torch.no_grad():
            logits = model(input_ids=inputs, attention_mask=is_real.long(), use_cache=False).logits
        yield Forward(numbers, inputs, ids[:, 1:], is_real, logits.to(ids.device))


def log_normalizers(logits: Tensor) -> Tensor:
    """The log of the sum of the exponentials at each position, in float32."""
    rows = logits.flatten(0, -2)
    step = _ROWS_AT_ONCE if rows.device.type == "cpu" else len(rows)
    return torch.cat([some.float().logsumexp(-1) for some in rows.split(step)]).view(logits.shape[:-1])


def window_bits(model: PreTrainedModel, windows: Sequence[Ids], progress: Progress) -> NDArray[np.float64]:
    """The loss on each window, summed over its tokens. `progress` is told of tokens."""
    bits = np.zeros(len(windows))
    for batch in forward_passes(model, windows):
        chosen = batch.logits.gather(-1, batch.targets[..., None])[..., 0]
        nats = torch.where(batch.is_real, log_normalizers(batch.logits) - chosen.float(), 0)
        bits[batch.numbers] = nats.cpu().double().sum(1).numpy() / math.log(2)
        progress.update(int(batch.is_real.sum()))
    return bits


@torch.no_grad()
def can_skip_logits(model: PreTrainedModel) -> bool:
    """Whether it gives logits for only the positions that it is asked for."""
    ids = torch.full((1, 3), len(model.get_input_embeddings().weight) // 2, device=model.device)
    try:
        logits = model(input_ids=ids, use_cache=False, logits_to_keep=torch.tensor([1], device=model.device)).logits
    except Exception:  # a model may refuse that in any way
        return False
    return bool(logits.shape[1] == 1)


def with_targets(inputs: dict[str, Any], skips_logits: bool) -> dict[str, Any]:
    """A batch whose `labels` line up with its logits. Of an agent's chat, most positions need none."""
    targets = torch.nn.functional.pad(inputs["labels"][:, 1:], (0, 1), value=NOT_LEARNED)
    is_needed = (targets != NOT_LEARNED).any(0)
    is_needed[0] = True  # so that a batch with nothing to learn has logits too
    if not skips_logits or is_needed.float().mean() > _MOST_NEEDED_TO_SKIP:
        return inputs | {"labels": targets}
    return inputs | {"labels": targets[:, is_needed], "logits_to_keep": is_needed.nonzero()[:, 0]}


def target_nats(logits: Tensor, targets: Tensor) -> Tensor:
    """Summed over the learned tokens."""
    return torch.nn.functional.cross_entropy(
        logits.flatten(0, 1).float(), targets.flatten().to(logits.device), ignore_index=NOT_LEARNED, reduction="sum"
    )


def sees_ahead(model: PreTrainedModel, ids: Ids) -> bool:
    """Whether a later token changes the first prediction, as in a masked model, whose loss would then mean nothing."""
    first, last = ids[0], ids[-1]
    other = 0 if last else 1
    one, two = (next(forward_passes(model, [[first, later, later]])).logits[0, 0].float() for later in (last, other))
    rounding = max(100 * torch.finfo(torch.float32).eps, 4 * torch.finfo(model.dtype).eps)
    return bool((one - two).abs().max() > rounding * one.abs().max())
