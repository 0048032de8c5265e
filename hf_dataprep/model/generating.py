"""Running a causal model on chats: the loss on their answers, and answers of its own."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import GenerationConfig, PreTrainedModel, StoppingCriteria, StoppingCriteriaList

from hf_dataprep.chat.messages import SignedIds, input_ids_of, labels_of
from hf_dataprep.core.workers import Progress
from hf_dataprep.model.answers import Prompt
from hf_dataprep.model.losses import can_skip_logits, target_nats, with_targets
from hf_dataprep.model.running import context_length
from hf_dataprep.packing.isolation import traits_of

# Writing a token reads all the weights, which a batch shares. But each row pays for the longest prompt's cache.
_MOST_ROWS = 16
_CPU_CACHE_TOKENS = 4096
_GPU_CACHE_TOKENS = 32768


@torch.no_grad()
def answer_bits(model: PreTrainedModel, chats: Sequence[SignedIds], progress: Progress) -> NDArray[np.float64]:
    """The loss on each chat, summed over its learned tokens. `progress` is told of tokens."""
    skips_logits = can_skip_logits(model)
    bits = np.zeros(len(chats))
    for number, signed_ids in enumerate(chats):
        columns = {"input_ids": input_ids_of(signed_ids), "labels": labels_of(signed_ids)}
        batch = {name: torch.tensor(ids[None], dtype=torch.long, device=model.device) for name, ids in columns.items()}
        inputs = with_targets(batch, skips_logits)
        targets = inputs.pop("labels")
        logits = model(**inputs, attention_mask=torch.ones_like(batch["input_ids"]), use_cache=False).logits
        bits[number] = float(target_nats(logits, targets)) / math.log(2)
        progress.update(len(signed_ids))
    return bits


def write_answers(
    model: PreTrainedModel, prompts: Sequence[Prompt], stop_ids: Collection[int], spare_tokens: int, progress: Progress
) -> list[tuple[list[int], bool]]:
    """For each prompt, the likeliest tokens before a stop, and whether one came."""
    context = context_length(model) or math.inf
    limits = [int(min(prompt.answer_tokens + spare_tokens, context - len(prompt.ids))) for prompt in prompts]
    answers: dict[int, tuple[list[int], bool]] = {}
    with _greedy(model, stop_ids) as stops:
        for numbers in _batches(model, prompts, limits):
            rows = _generate(model, [prompts[one].ids for one in numbers], [limits[one] for one in numbers])
            for number, row in zip(numbers, rows, strict=True):
                end = next((place for place, token_id in enumerate(row) if token_id in stops), None)
                answers[number] = (row[:end], end is not None)
            progress.update(len(numbers))
    return [answers[number] for number in range(len(prompts))]


@contextmanager
def _greedy(model: PreTrainedModel, stop_ids: Collection[int]) -> Iterator[list[int]]:
    """No model's own sampling or penalties apply, so that models compare. Its own stops do, beside the template's."""
    own = model.generation_config
    own_stops = [own.eos_token_id] if isinstance(own.eos_token_id, int) else own.eos_token_id or []
    stops = sorted({*stop_ids, *own_stops})
    model.generation_config = GenerationConfig(do_sample=False, use_cache=True, eos_token_id=stops or None)
    try:
        yield stops
    finally:
        model.generation_config = own


def _batches(model: PreTrainedModel, prompts: Sequence[Prompt], limits: Sequence[int]) -> Iterator[list[int]]:
    """Prompts that are alike in their own length and their answers', by number.

    Only plain attention is sure to ignore padding on the left.
    """
    most_rows = _MOST_ROWS if traits_of(model).is_plain_attention else 1
    most_tokens = _CPU_CACHE_TOKENS if model.device.type == "cpu" else _GPU_CACHE_TOKENS
    context = context_length(model) or math.inf
    batch: list[int] = []
    for number in sorted(range(len(prompts)), key=lambda one: (limits[one].bit_length(), len(prompts[one].ids))):
        width = max(len(prompts[one].ids) for one in [*batch, number])
        longest = width + max(limits[one] for one in [*batch, number])  # a row that has finished goes on in padding
        if batch and (len(batch) == most_rows or (len(batch) + 1) * width > most_tokens or longest > context):
            yield batch
            batch = []
        batch.append(number)
    if batch:
        yield batch


class _AtLengths(StoppingCriteria):
    def __init__(self, lengths: Tensor) -> None:
        self._lengths = lengths

    def __call__(self, input_ids: Tensor, scores: object, **_: object) -> Any:
        return self._lengths <= input_ids.shape[1]


def _generate(model: PreTrainedModel, prompts: Sequence[list[int]], limits: Sequence[int]) -> list[list[int]]:
    width = max(map(len, prompts))
    filler = prompts[0][0]  # it is masked, or past a row's end
    ids = torch.tensor([[filler] * (width - len(prompt)) + prompt for prompt in prompts], device=model.device)
    starts = torch.tensor([width - len(prompt) for prompt in prompts], device=model.device)
    written = cast(Any, model).generate(
        input_ids=ids,
        attention_mask=(torch.arange(width, device=model.device) >= starts[:, None]).long(),
        max_new_tokens=max(limits),
        pad_token_id=filler,
        stopping_criteria=StoppingCriteriaList([_AtLengths(width + torch.tensor(limits, device=model.device))]),
    )
    return [row[width : width + limit] for row, limit in zip(written.tolist(), limits, strict=True)]
