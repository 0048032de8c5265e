"""Fitting new output rows to the hidden states that a forward pass leaves behind.

A row is its starting point plus three things, from the one that needs least text to the one that needs most:

    a blend      of its sub-tokens' rows, with weights that all new tokens share (not in a tied model)
    its traits   such as its log frequency, each times a direction that all new tokens share
    its own      difference, which a penalty keeps small

Logits are linear in all of these, so with the states held, the loss is convex.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import chain

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from hf_dataprep.core.workers import Progress
from hf_dataprep.model.losses import Ids, forward_passes, log_normalizers
from hf_dataprep.vocab.options import CannotCalibrate

_DISCOUNT = 0.75  # taken from the count of each pair, and shared out by the tokens' frequencies

_BATCH = 384
_CONTROL_BATCH = 128
_SHARED_RATE = 0.05
_OWN_RATE = 0.006

# Directions in which the states hardly vary are not stretched fully. A row would have to move far along them to change
# a logit, and a tied row is an input too.
_TIED_DAMPING = 0.015
_UNTIED_DAMPING = 0.002

# The penalty on a row's own difference, for targets that are the text's next tokens and for ones that are smoothed.
_SHARP_PENALTY = 150.0
_SMOOTH_PENALTY = 15.0


@dataclass
class States:
    """Each tensor has a row for each position in some text."""

    hidden: Tensor  # what the head is given, times any factor that the model puts on its logits
    old_mass: Tensor  # the log of the summed exponentials of the old tokens' logits
    old_loss: Tensor  # for choosing the target among the old tokens; 0 where it is a new one
    inputs: Tensor
    targets: Tensor

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, positions: Tensor) -> "States":
        return States(*(getattr(self, field.name)[positions] for field in fields(self)))

    @classmethod
    def joined(cls, parts: Sequence["States"]) -> "States":
        return cls(*(torch.cat([getattr(part, field.name) for part in parts]) for field in fields(cls)))


def logit_cap(model: PreTrainedModel) -> float | None:
    """Gemma 2 and its kin squash logits into this range."""
    return getattr(model.config.get_text_config(), "final_logit_softcapping", None)


def collect_states(model: PreTrainedModel, windows: Sequence[Ids], new_ids: range, progress: Progress) -> States:
    head = model.get_output_embeddings()
    given: list[Tensor] = []
    hook = head.register_forward_pre_hook(lambda _, arguments: given.append(arguments[0]))
    parts = []
    try:
        for batch in forward_passes(model, windows):
            if len(given) != 1 or given[0].shape[:-1] != batch.inputs.shape:
                raise CannotCalibrate(
                    f"A {type(model).__name__} uses its head in a way that calibration cannot follow."
                )
            hidden = given.pop().to(batch.logits.device)[batch.is_real].float()
            if logit_cap(model) is None:
                hidden *= _logit_factor(head, hidden, batch.logits[..., : new_ids.start], batch.is_real)
            batch.logits[..., new_ids.start : new_ids.stop] = -math.inf
            old_mass = log_normalizers(batch.logits)[batch.is_real]
            target_logits = batch.logits.gather(-1, batch.targets[..., None])[..., 0][batch.is_real]
            old_loss = torch.where(target_logits.isinf(), 0, old_mass - target_logits)
            parts.append(States(hidden, old_mass, old_loss, batch.inputs[batch.is_real], batch.targets[batch.is_real]))
            progress.update(len(hidden))
    finally:
        hook.remove()
    return States.joined(parts)


@torch.no_grad()
def _logit_factor(head: torch.nn.Linear, hidden: Tensor, logits: Tensor, is_real: Tensor) -> float:
    """Cohere, Granite and others scale the head's output, each by a setting of its own name. So it is measured."""
    some = slice(0, min(logits.shape[-1], 256))
    plain = hidden @ head.weight[some].to(hidden).T
    if getattr(head, "bias", None) is not None:
        plain += head.bias[some].to(hidden)
    final = logits[..., some][is_real].float()
    return float((plain * final).sum() / plain.square().sum().clamp_min(1e-30))


class Followers:
    """Which new token follows which token, counted over far more text than the model has time to read.

    It is a bigram model with absolute discounting, which tells new tokens apart and lumps the old ones together.
    """

    def __init__(self, windows: Sequence[Ids], new_ids: range, vocab_size: int) -> None:
        inputs = np.fromiter(chain.from_iterable(ids[:-1] for ids in windows), np.int64)
        targets = np.fromiter(chain.from_iterable(ids[1:] for ids in windows), np.int64)
        outcomes = _outcomes_of(torch.from_numpy(targets), new_ids).numpy()
        width = len(new_ids) + 1
        pairs, counts = np.unique(inputs * width + outcomes, return_counts=True)
        firsts = pairs // width

        totals = np.bincount(inputs, minlength=vocab_size)
        kinds = np.bincount(firsts, minlength=vocab_size)
        frequencies = np.bincount(outcomes, minlength=width) + 0.1
        self._frequencies = torch.tensor(frequencies / frequencies.sum(), dtype=torch.float32)
        self._set_aside = torch.tensor(np.where(totals, _DISCOUNT * kinds / np.maximum(totals, 1), 1)).float()
        self._bounds = torch.from_numpy(np.append(0, np.cumsum(kinds)))  # of each input's pairs
        self._outcomes = torch.from_numpy(pairs % width)
        self._shares = torch.tensor((counts - _DISCOUNT) / totals[firsts], dtype=torch.float32)

    def after(self, inputs: Tensor) -> Tensor:
        """For each input id, the probability of each outcome."""
        ids, places = inputs.cpu().unique(return_inverse=True)
        starts = self._bounds[ids]
        lengths = self._bounds[ids + 1] - starts
        rows = torch.repeat_interleave(lengths)
        entries = torch.arange(len(rows)) + (starts - (lengths.cumsum(0) - lengths))[rows]
        table = self._set_aside[ids, None] * self._frequencies
        table[rows, self._outcomes[entries]] += self._shares[entries]
        return table.to(inputs.device)[places.to(inputs.device)]


def _outcomes_of(targets: Tensor, new_ids: range) -> Tensor:
    """A new token's number among the new ones. Every old token is the one outcome after those."""
    is_new = (targets >= new_ids.start) & (targets < new_ids.stop)
    return torch.where(is_new, targets - new_ids.start, len(new_ids))


@dataclass
class NewRows:
    """What is known of the new tokens before the model reads anything. Each tensor has a row for each."""

    ids: range
    is_tied: bool
    blends: list[Tensor]  # such as each token's first sub-token's row
    traits: Tensor
    is_foreign: Tensor  # to the control text
    bias: Tensor  # the head's, which stays
    logit_cap: float | None
    old_variance: float  # the mean square of an entry in the old rows


class HeadFit:
    """It works in coordinates in which the first states are white, where plain gradient steps converge quickly."""

    def __init__(
        self, new: NewRows, start: Tensor, text: States, control: States, followers: Followers, margin: float
    ) -> None:
        self._new = new
        distinctness = max(_share_of_new(text, new.ids) - _share_of_new(control, new.ids), 0)
        self._control = control
        self._margins = margin * distinctness * new.is_foreign
        self._followers = followers
        self._generator = torch.Generator().manual_seed(0)
        self.smoothing = 0.0  # the share of each target that comes from `followers`

        hidden = torch.cat([text.hidden, control.hidden]).cpu().double()
        variances, axes = torch.linalg.eigh(hidden.T @ hidden / len(hidden))
        variances = variances.clamp_min(0)
        damping = _TIED_DAMPING if new.is_tied else _UNTIED_DAMPING
        scales = (variances + damping / new.old_variance).sqrt()
        self._whiten = (axes / scales).to(text.hidden)
        whiten_rows = (axes * scales).to(text.hidden)

        # Each blend is split into its average logit on the text, which is a trait, and the rest.
        white_mean = text.hidden.mean(0) @ self._whiten
        level = white_mean / white_mean.square().sum()  # a row that adds about 1 to a logit everywhere in the text
        self._start = start @ whiten_rows
        blends = torch.stack([(blend - blend.mean(0)) @ whiten_rows for blend in new.blends])
        averages = blends @ white_mean
        self._blends = blends - averages[..., None] * level
        if new.is_tied:  # another blend would gain less as an output than it lost as an input
            self._blends = self._blends[:0]
        self._level = level
        traits = _standardized(torch.cat([new.traits, averages.T], 1))
        self._traits = torch.cat([torch.ones_like(traits[:, :1]), traits], 1)

        # It starts with every new token at its frequency, on average. The first trait is the log of that.
        wanted = new.traits[:, 0] + text.old_mass.mean() - new.bias
        self._start = self._start + (wanted - self._start @ white_mean)[:, None] * level

        self._blend_weights = blends.new_zeros(len(self._blends), requires_grad=True)
        self._trait_levels = blends.new_zeros(self._traits.shape[1], requires_grad=True)
        self._directions = blends.new_zeros(self._traits.shape[1], len(level), requires_grad=True)
        self._own = torch.zeros_like(self._start, requires_grad=True)

    @torch.no_grad()
    def rows(self) -> Tensor:
        return (self._shared_rows() + self._own) @ self._whiten.T

    @torch.enable_grad()
    def fit(self, text: States, steps: int, *, own_rows: bool) -> None:
        """Go on from the last fit, with Adam and a rate that falls to nothing."""
        width = len(self._level)
        groups = [
            {"params": [self._blend_weights, self._trait_levels], "lr": _SHARED_RATE},
            {"params": [self._directions], "lr": _SHARED_RATE * 4 / math.sqrt(width)},
            {"params": [self._own], "lr": _OWN_RATE * 24 / math.sqrt(width)},
        ]
        optimizer = torch.optim.Adam(groups if own_rows else groups[:2], betas=(0.8, 0.99), fused=True)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, steps)
        strength = _SMOOTH_PENALTY + (_SHARP_PENALTY - _SMOOTH_PENALTY) * (1 - self.smoothing)
        penalty = strength * width / 576 / len(text)
        for _ in range(steps):
            optimizer.zero_grad()
            shared = self._shared_rows()
            with torch.no_grad():
                gradient = self._gradient(shared + self._own, text)
                self._own.grad = gradient.add(self._own, alpha=2 * penalty)
            shared.backward(gradient)
            self._directions.grad += 2 * penalty * self._directions.detach()
            optimizer.step()
            schedule.step()

    @torch.no_grad()
    def choose_smoothing(self, unseen: States) -> None:
        """Trust the counts as far as they predict this text better than the model does: their weight in a mixture."""
        by_model = self._probabilities(unseen)
        by_counts = [self._followers.after(batch.inputs).gather(1, self._outcomes(batch)) for batch in _batches(unseen)]
        weights = torch.linspace(0, 0.9, 19, device=by_model.device)
        likelihoods = torch.lerp(by_model, torch.cat(by_counts), weights).log().sum(0)
        self.smoothing = float(weights[likelihoods.argmax()])

    @torch.no_grad()
    def loss(self, text: States) -> float:
        """In nats a token, with the choice among the old tokens included."""
        return float(text.old_loss.mean() - self._probabilities(text).log().mean())

    def _probabilities(self, text: States) -> Tensor:
        """Of the outcome at each position, as a column."""
        rows = self._shared_rows() + self._own
        found = []
        for batch in _batches(text):
            logits = self._logits(batch.hidden @ self._whiten, rows, batch.old_mass)
            found.append(logits.softmax(1).gather(1, self._outcomes(batch)))
        return torch.cat(found)

    def _outcomes(self, states: States) -> Tensor:
        return _outcomes_of(states.targets, self._new.ids)[:, None]

    def _shared_rows(self) -> Tensor:
        directions = self._directions + self._trait_levels[:, None] * self._level
        blend = (self._blend_weights @ self._blends.flatten(1)).view_as(self._start)
        return torch.addmm(self._start + blend, self._traits, directions)

    def _gradient(self, rows: Tensor, text: States) -> Tensor:
        """Of the cross-entropy on a random batch, by the rows: predicted less wanted, times the states."""
        batch = States.joined([self._draw(text, _BATCH), self._draw(self._control, _CONTROL_BATCH)])
        white = batch.hidden @ self._whiten
        logits = self._logits(white, rows, batch.old_mass)
        raised = logits.clone()
        raised[_BATCH:, :-1] += self._margins
        errors = raised.softmax(1)

        sharp_shares = torch.ones_like(batch.old_mass)
        if self.smoothing:
            sharp_shares[:_BATCH] = 1 - self.smoothing
            errors[:_BATCH].sub_(self._followers.after(batch.inputs[:_BATCH]), alpha=self.smoothing)
        errors.scatter_add_(1, self._outcomes(batch), -sharp_shares[:, None])
        if self._new.logit_cap:
            errors *= 1 - (logits / self._new.logit_cap).square()
        white[_BATCH:] *= _BATCH / _CONTROL_BATCH  # the two texts weigh the same
        return errors[:, :-1].T @ (white / _BATCH)

    def _logits(self, white: Tensor, rows: Tensor, old_mass: Tensor) -> Tensor:
        """Of each new token, and then of the old ones together."""
        logits = torch.addmm(self._new.bias, white, rows.T)
        if cap := self._new.logit_cap:
            logits = cap * torch.tanh(logits / cap)
        logits = torch.cat([logits, old_mass[:, None]], 1)
        # Far smaller probabilities would be denormal numbers, with which a processor is many times slower.
        return logits.clamp_(min=logits.amax(1, keepdim=True) - 30)

    def _draw(self, states: States, count: int) -> States:
        return states[torch.randint(len(states), (count,), generator=self._generator)]


def _share_of_new(states: States, new_ids: range) -> float:
    return float((_outcomes_of(states.targets, new_ids) < len(new_ids)).float().mean())


def _batches(states: States) -> list[States]:
    return [states[positions] for positions in torch.arange(len(states)).split(_BATCH)]


def _standardized(traits: Tensor) -> Tensor:
    centred = traits - traits.mean(0)
    return centred / centred.square().mean(0).sqrt().clamp_min(1e-3)
