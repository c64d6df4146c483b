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
# Only a sentence that ends is read, so a beam could put its cost off by running on.
LONGEST_SENTENCE, OVERRUN_COST = 26, 0.25


class Proofreading:
    def __init__(self, backbone: Backbone, proofread: Proofread, weight: float, device: torch.device) -> None:
        self.decode, self.proofread, self.weight = backbone.decode, proofread, weight
        marks, stops = sentence_ends(backbone)
        self.ends = {*marks, *stops}
        self.end_ids = torch.tensor(marks + stops, device=device)
        self.known = {"": 0.0}

    def charge(self, scores: Tensor, written: Tensor) -> Tensor:
        """`scores` [requests, beams], less the cost of each sentence that `written`'s last token ends."""
        ends = (written[..., -LONGEST_SENTENCE - 1 :, None] == self.end_ids).any(-1)
        overruns = ~ends.any(-1) & (written.size(-1) > LONGEST_SENTENCE + 1)
        closing = ends[..., -1] & (scores > BANNED / 2)
        sentences = [self._last_sentence(tokens[1:]) for tokens in written[closing].tolist()]
        if new := [sentence for sentence in dict.fromkeys(sentences) if sentence not in self.known]:
            self.known.update(zip(new, self.proofread(new), strict=True))
        costs = scores.new_tensor([self.known[sentence] for sentence in sentences])
        return scores - self.weight * (OVERRUN_COST * overruns.to(scores)).masked_scatter(closing, costs)

    def _last_sentence(self, tokens: list[int]) -> str:
        """Empty where the token only follows another mark, as the end token mostly does."""
        start = max((at + 1 for at, token in enumerate(tokens[:-1]) if token in self.ends), default=0)
        text = self.decode(tokens[start:]).strip()
        return text if any(map(str.isalnum, text)) else ""
