"""Fit the new output rows to held hidden states.

A row is its starting point plus three things, from the one that needs least text to the one that needs most:

    a blend      of its sub-tokens' rows, with weights that all new tokens share (not in a tied model)
    its traits   such as its log frequency, each times a direction that all new tokens share
    its own      difference, which a penalty keeps small

Logits are linear in all of these, so the loss is convex.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from hf_dataprep.bpe.calibration.followers import Followers, outcomes_of
from hf_dataprep.bpe.calibration.states import States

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
        return outcomes_of(states.targets, self._new.ids)[:, None]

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
    return float((outcomes_of(states.targets, new_ids) < len(new_ids)).float().mean())


def _batches(states: States) -> list[States]:
    return [states[positions] for positions in torch.arange(len(states)).split(_BATCH)]


def _standardized(traits: Tensor) -> Tensor:
    centred = traits - traits.mean(0)
    return centred / centred.square().mean(0).sqrt().clamp_min(1e-3)
