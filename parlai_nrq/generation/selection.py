"""The ways to choose the next tokens. Log-probabilities are [requests, hypotheses, vocabulary]."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from parlai_nrq.generation.layout import upload
from parlai_nrq.generation.options import BANNED, Request, SearchOptions

NUCLEUS_SHORTLIST = 512


class Choice(NamedTuple):
    """Each is [requests, hypotheses]."""

    tokens: Tensor
    scores: Tensor
    parents: Tensor | None = None  # None if each hypothesis continues itself.


class Greedy:
    def choose(self, logprobs: Tensor, scores: Tensor, step: int) -> Choice:
        best, tokens = top(logprobs, 1)
        return Choice(tokens[..., 0], scores + best[..., 0])

    def keep(self, requests: Tensor) -> None:
        """Forget every request but these."""


class Beam(Greedy):
    def choose(self, logprobs: Tensor, scores: Tensor, step: int) -> Choice:
        _, beams, vocabulary = logprobs.shape
        if step == 0:
            logprobs[:, 1:] = BANNED  # The beams are still all the same.
        best, index = top((logprobs + scores[..., None]).flatten(1), beams)
        return Choice(index % vocabulary, best, index // vocabulary)


class Sampler(Greedy):
    """Top-k or nucleus sampling. Each request's random numbers come from its own seed."""

    def __init__(self, requests: Sequence[Request], options: SearchOptions, device: torch.device) -> None:
        self.options = options
        shape = (options.max_length, options.beam_size, 1)
        draws = [
            np.random.default_rng(request.seed % 2**64).random(shape, np.float32) for request in requests
        ]
        self.draws = upload(np.stack(draws), device)

    def choose(self, logprobs: Tensor, scores: Tensor, step: int) -> Choice:
        if self.options.method == "topk":
            values, candidates = top(logprobs, min(self.options.top_k, logprobs.shape[-1]))
            weights = values.softmax(-1)
        else:
            weights, candidates = self._nucleus(logprobs.softmax(-1))
            values = (weights / weights.sum(-1, keepdim=True)).log()  # ParlAI scores within the nucleus.
        cumulative = weights.cumsum(-1)
        picks = (cumulative < self.draws[:, step] * cumulative[..., -1:]).sum(-1, keepdim=True)
        return Choice(candidates.gather(-1, picks)[..., 0], scores + values.gather(-1, picks)[..., 0])

    def keep(self, requests: Tensor) -> None:
        self.draws = self.draws[requests]

    def _nucleus(self, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        # Sorting the vocabulary takes a small model longer than its step, and is seldom needed.
        weights, candidates = probabilities.topk(min(NUCLEUS_SHORTLIST, probabilities.shape[-1]))
        if weights.sum(-1).min() < self.options.top_p:
            weights, candidates = probabilities.sort(descending=True)
        return weights.masked_fill(weights.cumsum(-1) - weights >= self.options.top_p, 0), candidates


def top(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`values.topk(count)`, several times faster on long rows.

    The best `count` values lie in the `count` chunks with the best maxima, and taking maxima is vectorised.
    """
    chunk = 128
    if values.shape[-1] < 4 * chunk * count:
        return values.topk(count)
    if spare := -values.shape[-1] % chunk:
        values = F.pad(values, (0, spare), value=-torch.inf)
    chunks = values.unflatten(-1, (-1, chunk))
    best_chunks = chunks.amax(-1).topk(count).indices
    shortlist = chunks.gather(-2, best_chunks[..., None].expand(*best_chunks.shape, chunk))
    best, index = shortlist.flatten(-2).topk(count)
    return best, best_chunks.gather(-1, index // chunk) * chunk + index % chunk
