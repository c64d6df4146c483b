"""What a critic's doubt costs a reply, in a search and in its perplexity.

Each sentence costs the odds that it is a redundant question, in nats, less an allowance. A sentence under way
is charged at its present odds, so a beam can leave it early, and is refunded if they fall.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from parlai_nrq.generation.critic import Critic, Facts, Past, Told
from parlai_nrq.generation.forced_question import SentenceEnds
from parlai_nrq.generation.layout import padded, upload
from parlai_nrq.generation.selection import Choice

MAX_ODDS = 99
# Among questions that are all safe, the generator should choose, or the chat drifts to the vaguest.
ALLOWANCE = 0.2
# Beside dozens of facts, "What do you" always fits one. Charged in full, beams would put off asking.
TELLING_TOKENS = 7


def charges(doubt: Tensor, tokens: Tensor, ends: SentenceEnds) -> Tensor:
    """What each of `tokens` [..., tokens] adds to its reply's cost, given the highest doubt at each."""
    marks, stops = (torch.isin(tokens, tokens.new_tensor(ids)) for ids in ends)
    steps = torch.arange(1, tokens.size(-1) + 1, device=tokens.device)
    lengths = steps - F.pad((steps * (marks | stops)).cummax(-1).values[..., :-1], (1, 0))
    trust = (lengths / TELLING_TOKENS).clamp(max=1).masked_fill(marks, 1) ** 3
    cost = (trust * doubt.clamp(max=math.log(MAX_ODDS)).exp() - ALLOWANCE).relu()
    # A full stop earns no refund, or a question could dodge its cost by dropping its mark.
    cost = cost.masked_fill(stops, 0)
    refund = F.pad((cost * ~marks)[..., :-1], (1, 0))
    return cost - refund * ~stops


@torch.no_grad()
def costs(
    critic: Critic, replies: Sequence[Sequence[int]], told: Sequence[Told], ends: SentenceEnds
) -> Tensor:
    """The charge for each token of whole replies: [replies, tokens], and 0 past a reply's end."""
    tokens = upload(padded(replies, -1), critic.device)
    doubt = critic(tokens.clamp(min=0), told).amax(-1)
    return charges(doubt, tokens, ends) * (tokens >= 0)


class Critique:
    """Follows each hypothesis of a search, [requests, hypotheses]."""

    def __init__(self, critic: Critic, told: Sequence[Told], ends: SentenceEnds, weight: float) -> None:
        self.critic, self.ends, self.weight, self.facts = critic, ends, weight, critic.read(told)
        self.past: Past | None = None
        self.doubt: Tensor | None = None

    def follow(self, choice: Choice, written: Tensor) -> Tensor:
        """What the chosen tokens cost. `written` has the start token first, and them last."""
        if choice.parents is not None:
            self.keep((torch.arange(len(written), device=written.device)[:, None], choice.parents))
        doubt, self.past = self.critic.follow(written[..., -1:], self.facts, self.past)
        self.doubt = doubt.amax(-1) if self.doubt is None else torch.cat([self.doubt, doubt.amax(-1)], -1)
        return self.weight * charges(self.doubt, written[..., 1:], self.ends)[..., -1]

    def keep(self, index: Tensor | tuple[Tensor, Tensor]) -> None:
        """Keep these requests, or these hypotheses of each."""
        if isinstance(index, Tensor):
            self.facts = Facts(*(part[index] for part in self.facts))
        if self.past is not None and self.doubt is not None:
            self.past, self.doubt = Past(*(part[index] for part in self.past)), self.doubt[index]
