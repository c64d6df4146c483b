"""A small encoder that tells a chatbot's broken sentences from its sound ones.

A model steered from its usual questions has few good ones left, and its own probabilities do not show it.
"""

from collections.abc import Sequence

import torch
from torch.nn import functional as F

from parlai_nrq.redundancy.classifier import Classifier
from parlai_nrq.zoo import find_weights

KIND = "proofreader"
# If sound sentences cost something too, beams put off ending them.
ALLOWANCE = 0.25


class Proofreader:
    def __init__(self, model: str = "proofreader", device: torch.device | None = None) -> None:
        self.classifier = Classifier.for_inference(find_weights(model, KIND), device)

    @torch.no_grad()
    def __call__(self, sentences: Sequence[str]) -> list[float]:
        """Minus the log-probability that each is sound, less an allowance."""
        costs: list[float] = (F.softplus(self.classifier(sentences)) - ALLOWANCE).relu().tolist()
        return costs
