"""Charging each sentence of a search for nonsense, as it ends.

Finished beams mostly differ in their last words alone, so ranking them could not mend an earlier sentence.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from parlai_nrq.generation.backbone import Backbone
from parlai_nrq.generation.forced_question import sentence_ends
from parlai_nrq.generation.options import BANNED

Proofread = Callable[[Sequence[str]], Sequence[float]]
"""What each sentence costs, in nats."""
MAX_COST = 1.5
# Only a sentence that ends is read, so a beam could put its cost off by running on. Between these lengths
# in tokens it therefore pays a deposit, which grows to the most that it could owe.
SHORT, LONG = 12, 24


def deposit(tokens: Tensor) -> Tensor:
    return MAX_COST * ((tokens - SHORT) / (LONG - SHORT)).clamp(0, 1)


class Proofreading:
    def __init__(self, backbone: Backbone, proofread: Proofread, weight: float, device: torch.device) -> None:
        self.decode, self.proofread, self.weight = backbone.decode, proofread, weight
        marks, stops = sentence_ends(backbone)
        self.ends = {*marks, *stops}
        self.end_ids = torch.tensor(marks + stops, device=device)
        self.known = {"": 0.0}

    def charge(self, scores: Tensor, written: Tensor) -> Tensor:
        """`scores` [requests, beams], less what `written`'s last token adds to its sentence's cost."""
        ends = (written[..., 1:, None] == self.end_ids).any(-1)
        earlier = (ends[..., :-1].flip(-1).cumsum(-1) == 0).sum(-1)
        closing = ends[..., -1] & (scores > BANNED / 2)
        sentences = [self._last_sentence(tokens[1:]) for tokens in written[closing].tolist()]
        if new := [sentence for sentence in dict.fromkeys(sentences) if sentence not in self.known]:
            self.known.update(zip(new, self.proofread(new), strict=True))
        costs = scores.new_tensor([self.known[sentence] for sentence in sentences]).clamp(max=MAX_COST)
        return scores - self.weight * (deposit(earlier + 1).masked_scatter(closing, costs) - deposit(earlier))

    def _last_sentence(self, tokens: list[int]) -> str:
        """Empty where the token only follows another mark, as the end token mostly does."""
        start = max((at + 1 for at, token in enumerate(tokens[:-1]) if token in self.ends), default=0)
        text = self.decode(tokens[start:]).strip()
        return text if any(map(str.isalnum, text)) else ""
