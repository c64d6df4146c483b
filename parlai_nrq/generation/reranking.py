"""Ranking finished replies again, to close the two easy ways past a critic.

One is to ask nothing. The other is to change the subject, since what was just talked about is what is known.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from parlai_nrq.chats import find_questions

UNDER_A_CRITIC = {"question_bonus": 1.5, "topic_weight": 4.0}
"""The defaults of these options. Without a critic they are 0."""
TURNS = 2
Candidates = list[tuple[str, float]]


def asking_first(candidates: Candidates, bonus: float) -> Candidates:
    """Reorder replies by their score, plus `bonus` for those that ask."""
    return sorted(candidates, key=lambda reply: -(reply[1] + bonus * bool(find_questions(reply[0]))))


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
    so this never decides whether to ask.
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
