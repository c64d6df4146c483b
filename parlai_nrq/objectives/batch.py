"""The loss of a batch under each objective, from one forward pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from parlai_nrq.objectives import losses
from parlai_nrq.objectives.examples import Example

OBJECTIVES = ("mle", "unlikelihood", "unlikelihood_aug", "contrastive", "cringe")


@dataclass(frozen=True)
class Objective:
    name: str = "unlikelihood"
    weight: float = 1.0
    """Of the loss on negatives, against the likelihood."""
    siblings: int = 4
    cringe_top_k: int = 5

    @property
    def uses_siblings(self) -> bool:
        return self.name in ("unlikelihood_aug", "contrastive")


class Statistics(NamedTuple):
    """Sums for each example, on its first positive and first negative input."""

    reply_nll: list[float]
    reply_correct: list[float]
    positive_nll: list[float]
    negative_nll: list[float]
    loss: list[float]


class _Rows:
    """The examples as rows of the forward pass, and what each kept token counts toward."""

    def __init__(self, examples: Sequence[Example], objective: Objective) -> None:
        self.prompts, self.targets, self.keep = [], [], []
        table = []
        for number, example in enumerate(examples):
            question, penalised = example.question, example.penalised
            for sample, prompt in enumerate(example.positives + example.negatives):
                positive = sample < len(example.positives)
                first = sample in (0, len(example.positives))
                # The contrastive objective learns the reply from the first positive; siblings only lend states.
                learns = positive and (first or objective.name != "contrastive")
                kept = range(len(example.target)) if learns else question
                shared_by = 1 if objective.name == "contrastive" else len(example.positives)
                self.prompts.append(prompt)
                self.targets.append(example.target)
                self.keep.append([at in kept for at in range(len(example.target))])
                table.append(
                    (
                        *(number, sample, positive, first),
                        *(1 / shared_by if learns else 0, 0 if positive else 1 / len(example.negatives)),
                        *(kept.start, len(kept), question.start, question.stop, penalised.start),
                    )
                )
        rows = torch.tensor(table, dtype=torch.float64).float()
        lengths = rows[:, 7].long()
        tokens = rows.repeat_interleave(lengths, dim=0)
        at = (
            torch.arange(len(tokens))
            - (lengths.cumsum(0) - lengths).repeat_interleave(lengths)
            + tokens[:, 6]
        )
        asks = (at >= tokens[:, 8]) & (at < tokens[:, 9])
        self.samples = int(rows[:, 1].max()) + 1
        self.penalised = ((tokens[:, 2] == 0) & (at >= tokens[:, 10])).nonzero()[:, 0]
        self.columns = torch.cat([tokens[:, :6], asks[:, None]], dim=1)


def batch_loss(
    model: Callable[..., Any], examples: Sequence[Example], objective: Objective
) -> tuple[Tensor, Statistics]:
    """For each example, with P and N its positive and negative inputs (sections 4.1 and 4.5):

        1/|P| sum of likelihood(reply | p) + weight/|N| sum of unlikelihood(question less two tokens | n)

    These are summed and divided by the replies' tokens. `cringe` swaps the second loss; `contrastive`
    replaces it with its own, counted once for each of the reply's tokens to keep the two in proportion.
    """
    rows = _Rows(examples, objective)
    scored = model(rows.prompts, rows.targets, rows.keep)
    device = scored.logits.device
    owner, sample, positive, first, reward, penalty, asks = rows.columns.to(device).unbind(1)
    owner = owner.long()

    def by_example(values: Tensor, owners: Tensor = owner) -> Tensor:
        return values.new_zeros(len(examples)).index_add(0, owners, values)

    nll = losses.likelihood(scored.logits, scored.tokens)
    loss = by_example(nll * reward)
    lengths = [len(example.target) for example in examples]
    if objective.name == "contrastive":
        places = owner * rows.samples + sample.long()
        hidden = scored.hidden.float() * asks[:, None]
        # Summed, not averaged: the cosine is the same.
        states = hidden.new_zeros(len(examples) * rows.samples, hidden.size(1)).index_add(0, places, hidden)
        counts = asks.new_zeros(len(states), 2).index_add(0, places, torch.stack([asks * positive, asks], 1))
        is_positive, present = (counts > 0).view(len(examples), rows.samples, 2).unbind(2)
        apart = losses.contrastive(states.view(len(examples), rows.samples, -1), is_positive, present)
        loss = loss + objective.weight * apart * torch.tensor(lengths, device=device)
    elif objective.name != "mle":
        at = rows.penalised.to(device)
        logits, tokens = scored.logits[at], scored.tokens[at]
        if objective.name == "cringe":
            against = losses.cringe(logits, tokens, objective.cringe_top_k)
        else:
            against = losses.unlikelihood(logits, tokens)
        loss = loss + objective.weight * by_example(against * penalty[at], owner[at])

    with torch.no_grad():
        correct = scored.logits.argmax(1) == scored.tokens
        main, contrary = first * positive, first * (1 - positive)
        sums = [by_example(x) for x in (nll * main, correct * main, nll * main * asks, nll * contrary)]
        statistics = Statistics(*torch.stack([*sums, loss]).tolist())
    return loss.sum() / mean_over_workers(sum(lengths), device), statistics


def mean_over_workers(count: int, device: torch.device) -> float:
    """Dividing by this makes the gradients of several training processes equal those of one."""
    if not (torch.is_grad_enabled() and dist.is_initialized()):
        return count
    total = torch.tensor(count, device=device)
    dist.all_reduce(total)
    return total.item() / dist.get_world_size()
