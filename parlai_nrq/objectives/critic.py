"""Teaching a critic, and its share of the perplexities."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from parlai_nrq.generation.critic import NEVER, Critic, Told
from parlai_nrq.generation.critique import costs
from parlai_nrq.generation.forced_question import SentenceEnds
from parlai_nrq.generation.layout import padded, upload
from parlai_nrq.generation.passages import Ids
from parlai_nrq.objectives.batch import Statistics
from parlai_nrq.objectives.examples import Example

# Of a long reply, only the tokens around its question are learned from.
_WINDOW, _TOKENS_AFTER = 28, 4
# Without other rows' answers, whatever sounds like an answer would be taken for one.
_BORROWED = 3
# A borrowed answer that the critic doubts this much may well answer this question too.
_PLAUSIBLE = 0.5
_AT_EVERY_TOKEN = 0.15
_NO, _YES, _PROBABLY_NOT, _ONE_OF = range(1, 5)


def critic_loss(
    critic: Callable[[Tensor, Sequence[Told]], Tensor],
    examples: Sequence[Example],
    device: torch.device,
    borrows: bool,
) -> tuple[Tensor, Tensor]:
    """Each example's weighted cross-entropy over its tokens and facts, and the sum of those weights.

    With r the share of the question read so far, and 0 outside it, an answer's weight is r^3, as the
    first words cannot know it. Any other fact's is r^3 + 0.15. In a self-play row, the most doubted fact is
    taken for the answer. With `borrows`, other rows' answers are among the other facts.
    """
    answers = [example.answers[0] for example in examples if example.answers and borrows]
    lessons = [_lesson(example, answers, at) for at, example in enumerate(examples)]
    windows = [_window(example) for example in examples]
    tokens = upload(padded([ids for ids, _ in windows], 0), device)
    places = upload(padded([places for _, places in windows], -1), device)[..., None]
    read = places / tokens.new_tensor([max(1, len(example.question)) for example in examples])[:, None, None]
    roles = upload(padded([[role for _, role in lesson] for lesson in lessons], 0, length=1), device)[:, None]
    doubt = critic(tokens, [[fact for fact, _ in lesson] for lesson in lessons])

    final = doubt.detach().masked_fill(read != 1, NEVER).amax(1, keepdim=True)
    likeliest = F.one_hot(final.argmax(2), final.size(2)).bool()
    yes = (roles == _YES) | ((roles == _ONE_OF) & likeliest)
    no = (roles == _NO) | ((roles == _PROBABLY_NOT) & (final < _PLAUSIBLE))
    redundant = yes & (places > 0)
    weights = (read**3 + _AT_EVERY_TOKEN * ~redundant) * ((yes | no) & (places >= 0))
    losses = F.binary_cross_entropy_with_logits(doubt, redundant.float(), reduction="none")
    return (losses * weights).sum((1, 2)), weights.sum((1, 2))


def _lesson(example: Example, answers: list[Ids], at: int) -> list[tuple[Ids, int]]:
    if not example.question:  # Nobody has checked the questions of an ordinary row.
        return []
    if not example.positives:
        return [(fact, _ONE_OF) for fact in example.told]
    borrowed = (answers[(at + step) % len(answers)] for step in range(1, min(_BORROWED, len(answers)) + 1))
    return [
        *((fact, _YES) for fact in example.answers),
        *((fact, _NO) for fact in (*example.harmless, *example.told)),
        *((fact, _PROBABLY_NOT) for fact in borrowed if fact not in example.answers),
    ]


def _window(example: Example) -> tuple[Ids, list[int]]:
    """The tokens to learn from, and each one's place in the question: from 1, and 0 outside it."""
    question = example.question
    stop = min(len(example.target), question.stop + _TOKENS_AFTER)
    places = range(max(0, stop - _WINDOW), stop)
    return example.target[places.start : stop], [
        (at + 1 - question.start) * (at in question) for at in places
    ]


def with_costs(
    sums: Statistics, critic: Critic, examples: Sequence[Example], ends: SentenceEnds
) -> Statistics:
    """`sums`, with what the critic charges added to each negative log-likelihood."""
    told = [(*e.told, *e.harmless[:1]) for e in examples] + [(*e.told, *e.answers[:1]) for e in examples]
    charged = costs(critic, [example.target for example in examples] * 2, told, ends).cpu().double().numpy()
    positive, negative = np.split(charged, 2)
    asks = np.array([[at in example.question for at in range(charged.shape[1])] for example in examples])
    return sums._replace(
        reply_nll=(positive.sum(1) + sums.reply_nll).tolist(),
        positive_nll=((positive * asks).sum(1) + sums.positive_nll).tolist(),
        negative_nll=((negative * asks).sum(1) + sums.negative_nll).tolist(),
    )
