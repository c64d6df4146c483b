"""Bans on repeated n-grams and listed phrases, for all requests and beams at once."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from parlai_nrq.generation.layout import padded, upload
from parlai_nrq.generation.options import BANNED, Request, SearchOptions

# Stand-ins for token ids. A phrase's ANY matches every token; NOTHING and BEFORE_START match none.
ANY, NOTHING, BEFORE_START = -2, -3, -4


class Blocker:
    """Bans each token that would complete a forbidden phrase."""

    def __init__(self, requests: Sequence[Request], options: SearchOptions, device: torch.device) -> None:
        self.block_ngram = options.block_ngram
        self.tables: list[Tensor] = []  # Each is [requests, phrases, length].
        size = options.context_block_ngram
        if size > 0 and any(len(request.context) >= size for request in requests):
            contexts = padded([request.context for request in requests], NOTHING)
            self.tables.append(upload(contexts, device).unfold(1, size, 1))
        lists = [[phrase for phrase in request.blocked if phrase] for request in requests]
        if count := max(map(len, lists)):
            filled = [
                phrase for phrases in lists for phrase in phrases + [[NOTHING]] * (count - len(phrases))
            ]
            table: np.ndarray = padded(filled, ANY, left=True)
            self.tables.append(upload(table, device).view(len(requests), count, -1))

    def apply(self, logprobs: Tensor, written: Tensor) -> None:
        """Change `logprobs` [requests, beams, vocabulary], given `written` [requests, beams, steps]."""
        if 0 < self.block_ngram <= written.shape[2]:
            _ban(logprobs, written, written.unfold(2, self.block_ngram, 1))
        for table in self.tables:
            _ban(logprobs, written, table[:, None])

    def keep(self, requests: Tensor) -> None:
        self.tables = [table[requests] for table in self.tables]


def _ban(logprobs: Tensor, written: Tensor, phrases: Tensor) -> None:
    heads, last = phrases[..., :-1], phrases[..., -1]  # [requests, beams or 1, phrases, ...]
    # Negative padding crops: this is the last so many tokens.
    tail = F.pad(written, (heads.shape[-1] - written.shape[-1], 0), value=BEFORE_START)
    completes = ((heads == tail[:, :, None]) | (heads == ANY)).all(-1) & (last >= 0)
    logprobs.scatter_add_(2, last.clamp(min=0).expand_as(completes), completes * BANNED)
