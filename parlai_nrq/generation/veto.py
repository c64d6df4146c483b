"""A generator's own doubt about the question that it is writing.

Unlikelihood must hand a token's probability to other tokens. By the time that a question shows itself to be
redundant, no good token is left, and a small model writes "How old are your garden?". A veto gives the
probability to nobody: the hypothesis loses score, its words stay fluent, and beam search takes another.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

NAME = "veto"
THRESHOLD = 0.75
_SHARPNESS = 16.0


class Veto(nn.Module):
    """One logit z from the decoder's last state: the facts answer the question written so far.

    At each step, every token's log-probability falls by softplus(16 (z - logit(threshold))).
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.direction = nn.Parameter(torch.zeros(width))
        self.bias = nn.Parameter(torch.zeros(()))
        self.threshold = THRESHOLD

    def forward(self, hidden: Tensor) -> Tensor:
        return (F.rms_norm(hidden.float(), self.direction.shape) * self.direction).sum(-1) + self.bias

    def penalty(self, doubt: Tensor) -> Tensor:
        limit = math.log(self.threshold / (1 - self.threshold)) if self.threshold < 1 else math.inf
        return F.softplus(_SHARPNESS * (doubt - limit))


def add_veto(model: Any) -> None:
    """As a part of the transformers model, it is saved, loaded and moved with the other weights."""
    if not hasattr(model, NAME):
        head = model.get_output_embeddings().weight
        model.add_module(NAME, Veto(head.shape[1]).to(head.device))


def holds_veto(tensors: dict[str, Tensor]) -> bool:
    return f"{NAME}.direction" in tensors
