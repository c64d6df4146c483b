"""The loss of a batch under each objective, from one forward pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from parlai_nrq.errors import NrqError
from parlai_nrq.generation.generator import Prompt
from parlai_nrq.generation.passages import Ids
from parlai_nrq.objectives import losses
from parlai_nrq.objectives.examples import Example

OBJECTIVES = ("mle", "unlikelihood", "unlikelihood_aug", "contrastive", "cringe")
CRITIC = "critic"
"""The objective that teaches a critic, and leaves the generator as it is."""


@dataclass(frozen=True)
class Objective:
    name: str = "unlikelihood"
    weight: float = 1.0
    """Of the loss on negatives, against the likelihood."""
    siblings: int = 4
    cringe_top_k: int = 5
    veto_weight: float = 0.0
    """Of the veto's loss. It is 0 for a model that has none."""

    def __post_init__(self) -> None:
        if self.name not in (*OBJECTIVES, CRITIC):
            raise NrqError(
                f"the objective must be one of {', '.join(OBJECTIVES)} or {CRITIC}, not {self.name}"
            )
        if not (self.weight >= 0 and self.veto_weight >= 0 and self.siblings >= 0 and self.cringe_top_k >= 1):
            raise NrqError(
                "--negative-weight, --veto-weight and --siblings must be at least 0, "
                "and --cringe-topk at least 1"
            )

    @property
    def uses_negatives(self) -> bool:
        return self.name != "mle" or self.veto_weight > 0

    @property
    def uses_siblings(self) -> bool:
        return self.name in ("unlikelihood_aug", "contrastive", CRITIC)


class Statistics(NamedTuple):
    """Sums for each example, on its first positive and first negative input."""

    reply_nll: list[float]
    reply_correct: list[float]
    positive_nll: list[float]
    negative_nll: list[float]
    loss: list[float]


class _Tokens(NamedTuple):
    """What each scored token counts toward. Every field is [tokens]."""

    example: Tensor
    sample: Tensor  # the input's number within its example, positives first
    positive: Tensor
    first: Tensor  # of its example's positives, or of its negatives
    reward: Tensor  # the weight of its likelihood
    penalty: Tensor  # the weight of the loss against it
    asks: Tensor  # it belongs to the question


class _Rows:
    """Each input of each example, as a row of the forward pass."""

    def __init__(self, examples: Sequence[Example], objective: Objective) -> None:
        self.prompts: list[Prompt] = []
        self.targets: list[Ids] = []
        self.keep: list[list[bool]] = []
        self._roles: list[tuple[float, ...]] = []
        self._asks: list[bool] = []
        self._penalised: list[int] = []
        for number, example in enumerate(examples):
            # The contrastive objective learns the reply from the first positive; siblings only lend states.
            learners = 1 if objective.name == "contrastive" else len(example.positives)
            for at, prompt in enumerate(example.positives):
                learns = at < learners
                kept = range(len(example.target)) if learns else example.question
                self._add(example, prompt, kept, (number, at, True, at == 0, learns / learners, 0))
            for at, prompt in enumerate(example.negatives):
                sample, share = len(example.positives) + at, 1 / len(example.negatives)
                self._add(example, prompt, example.question, (number, sample, False, at == 0, 0, share))
                self._penalised += range(len(self._asks) - len(example.penalised), len(self._asks))

    def _add(self, example: Example, prompt: Prompt, kept: range, role: tuple[float, ...]) -> None:
        """`role` holds the fields of `_Tokens` that all of the row's `kept` tokens share."""
        self.prompts.append(prompt)
        self.targets.append(example.target)
        self.keep.append(_mask(kept, len(example.target)))
        self._roles.append((len(kept), *role))
        self._asks += _mask(example.question, len(example.target))[kept.start : kept.stop]

    def tokens(self, device: torch.device) -> _Tokens:
        roles = np.array(self._roles, np.float32)
        table = np.column_stack([roles[:, 1:].repeat(roles[:, 0].astype(int), axis=0), self._asks])
        return _Tokens(*torch.from_numpy(table).to(device, torch.float32).unbind(1))

    def penalised(self, device: torch.device) -> Tensor:
        """The positions of the tokens to push down. Picking them on the device would make the host wait."""
        return torch.tensor(self._penalised, dtype=torch.long, device=device)


def _mask(span: range, length: int) -> list[bool]:
    return [False] * span.start + [True] * len(span) + [False] * (length - span.stop)


def batch_loss(
    model: Callable[..., Any], examples: Sequence[Example], objective: Objective
) -> tuple[Tensor, Statistics]:
    """For each example, with P and N its positive and negative inputs (sections 4.1 and 4.5):

        1/|P| sum of likelihood(reply | p) + weight/|N| sum of unlikelihood(question less two tokens | n)

    These are summed and divided by the replies' tokens. `cringe` swaps the second loss; `contrastive`
    replaces it with its own, counted once for each of the reply's tokens to keep the two in proportion.
    A veto adds its own loss under any objective: to doubt the penalised tokens, and no rewarded one.
    """
    rows = _Rows(examples, objective)
    scored = model(rows.prompts, rows.targets, rows.keep)
    device = scored.logits.device
    owner, sample, positive, first, reward, penalty, asks = rows.tokens(device)
    owner = owner.long()

    def by_example(values: Tensor, owners: Tensor = owner) -> Tensor:
        return values.new_zeros(len(examples)).index_add(0, owners, values)

    nll = losses.likelihood(scored.logits, scored.tokens)
    loss = by_example(nll * reward)
    lengths = [len(example.target) for example in examples]
    at = rows.penalised(device)
    if scored.doubt is not None:
        redundant = torch.zeros_like(nll).index_fill(0, at, 1)
        doubts = losses.veto(scored.doubt, redundant) * (reward + penalty * redundant)
        loss = loss + objective.veto_weight * by_example(doubts)
    if objective.name == "contrastive":
        samples = max(len(example.positives) + len(example.negatives) for example in examples)
        places = owner * samples + sample.long()
        hidden = scored.hidden.float() * asks[:, None]
        # Summed, not averaged: the cosine is the same.
        states = hidden.new_zeros(len(examples) * samples, hidden.size(1)).index_add(0, places, hidden)
        counts = asks.new_zeros(len(states), 2).index_add(0, places, torch.stack([asks * positive, asks], 1))
        is_positive, present = (counts > 0).view(len(examples), samples, 2).unbind(2)
        apart = losses.contrastive(states.view(len(examples), samples, -1), is_positive, present)
        loss = loss + objective.weight * apart * torch.tensor(lengths, device=device)
    elif objective.name not in ("mle", CRITIC):
        logits, tokens = scored.logits[at], scored.tokens[at]
        if objective.name == "cringe":
            against = losses.cringe(logits, tokens, objective.cringe_top_k)
        else:
            against = losses.unlikelihood(logits, tokens)
        loss = loss + objective.weight * by_example(against * penalty[at], owner[at])

    with torch.no_grad():
        correct = scored.logits.argmax(1) == scored.tokens
        nll = nll + scored.penalty
        main, contrary = first * positive, first * (1 - positive)
        sums = [by_example(x) for x in (nll * main, correct * main, nll * main * asks, nll * contrary)]
        statistics = Statistics(*torch.stack([*sums, loss]).tolist())
    return loss.sum() / mean_over_workers(sum(lengths), device), statistics


def mean_over_workers(count: float, device: torch.device) -> float:
    """Dividing by this makes the gradients of several training processes equal those of one."""
    if not (torch.is_grad_enabled() and dist.is_initialized()):
        return count
    total = torch.tensor(count, device=device)
    dist.all_reduce(total)
    return total.item() / dist.get_world_size()
