"""Contrastive search (Su et al. 2022), against the dialogue's earlier turns.

Among the `top_k` likeliest tokens v, take the one with the highest

    (1 - alpha) * p(v) - alpha * max_j cos(h_v, h_j)

where h_v is the last layer's state once it has read v, and h_j is that of each token of each earlier turn.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from parlai_nrq.generation.generator import Generator, HiddenStateDecoder, Prompt
from parlai_nrq.generation.options import BANNED, Request, SearchOptions
from parlai_nrq.generation.selection import Choice, Greedy, top


def represent_turns(
    generator: Generator, prompts: Sequence[Prompt], turns: Sequence[Sequence[int]]
) -> list[Tensor]:
    """For `Request.history`: each turn's states, [tokens, width], given the prompt of what came before it.

    A turn has no end token. Its states never change, so compute them once and keep them.
    """
    if not turns:
        return []
    # The state that has read a token is the one that predicts the next.
    targets = [[*turn, generator.backbone.end_id] for turn in turns]
    keep = [[False] + [True] * len(turn) for turn in turns]
    with generator.inferring():
        return list(generator(prompts, targets, keep).hidden.split([len(turn) for turn in turns]))


class Contrastive(Greedy):
    """Runs all the candidates in one step. To the search loop it is also a decoder of one row a request."""

    def __init__(
        self, decoder: HiddenStateDecoder, requests: Sequence[Request], options: SearchOptions
    ) -> None:
        self.decoder, self.alpha, self.width = decoder, options.alpha, options.top_k
        self.logits = decoder.step(None)
        self.winners = torch.arange(len(requests), device=self.logits.device) * self.width
        nothing = decoder.hidden.new_zeros((0, decoder.hidden.shape[-1]), dtype=torch.float32)
        histories = [torch.cat([nothing, *(turn.to(nothing) for turn in r.history)]) for r in requests]
        # Repeating a state leaves the maximum as it is; a zero state gives an empty history no penalty.
        histories = [states if len(states) else F.pad(nothing, (0, 0, 0, 1)) for states in histories]
        lengths = torch.tensor([len(states) for states in histories], device=nothing.device)
        states = F.normalize(pad_sequence(histories, batch_first=True), dim=-1)
        is_real = torch.arange(states.shape[1], device=nothing.device) < lengths[:, None]
        self.history = torch.where(is_real[..., None], states, states[:, :1])  # [requests, tokens, width]

    def step(self, tokens: Tensor | None) -> Tensor:
        return self.logits[self.winners]

    def reorder(self, rows: Tensor) -> None:
        self.winners = self.winners[rows]

    def keep(self, requests: Tensor) -> None:
        self.history = self.history[requests]

    def choose(self, logprobs: Tensor, scores: Tensor, step: int) -> Choice:
        values, candidates = top(logprobs[:, 0], self.width)
        self.decoder.reorder(self.winners.repeat_interleave(self.width))
        self.logits = self.decoder.step(candidates.flatten())
        states = F.normalize(self.decoder.hidden.float(), dim=-1).unflatten(0, candidates.shape)
        penalty = (states @ self.history.mT).amax(-1)
        merit = (1 - self.alpha) * values.exp() - self.alpha * penalty
        best = merit.masked_fill(values < BANNED / 2, -torch.inf).argmax(-1, keepdim=True)
        self.winners = torch.arange(len(best), device=best.device) * self.width + best[:, 0]
        return Choice(candidates.gather(1, best), scores + values.gather(1, best))
