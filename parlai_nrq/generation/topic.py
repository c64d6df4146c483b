"""Preferring the question that stays on topic.

The easiest way past a critic is to change the subject, since what was just talked about is what is known.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from parlai_nrq.chats import find_questions

WEIGHT = 4.0
"""For a model that has a critic."""
TURNS = 2
Candidates = list[tuple[str, float]]


@torch.no_grad()
def on_topic_first(
    candidates: Candidates,
    turns: Sequence[str],
    encode: Callable[[str], Sequence[int]],
    embeddings: nn.Module,
    weight: float,
) -> Candidates:
    """Reorder replies by their score plus `weight` times their questions' nearness to the last turns.

    Nearness is the cosine of summed word embeddings. Replies that ask change places only among themselves,
    so the generator alone decides whether to ask.
    """
    questions = {at: found for at, (text, _) in enumerate(candidates) if (found := find_questions(text))}
    if len(questions) < 2 or not turns:
        return candidates
    device = next(embeddings.parameters()).device

    def bag(text: str) -> Tensor:
        words: Tensor = embeddings(torch.tensor(encode(text), dtype=torch.long, device=device))
        return F.normalize(words.float().sum(0), dim=0)

    topic = bag(" ".join(turns[-TURNS:]))
    bags = torch.stack([torch.stack([bag(q.text) for q in found]).mean(0) for found in questions.values()])
    nearness = dict(zip(questions, (bags @ topic).tolist(), strict=True))
    ranked = iter(sorted(questions, key=lambda at: -(candidates[at][1] + weight * nearness[at])))
    return [candidates[next(ranked) if at in questions else at] for at in range(len(candidates))]
