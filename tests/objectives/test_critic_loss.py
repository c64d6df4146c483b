import math

import pytest
import torch

from parlai_nrq.objectives.critic import critic_loss
from parlai_nrq.objectives.examples import Example

CPU, PROMPT = torch.device("cpu"), ((9,),)
# A fact's one token says how much it is doubted.
DOUBTS = {1: -1.0, 2: 0.0, 3: 2.0, 4: -3.0}


def critic(tokens, told):
    widest = max(1, *map(len, told))
    rows = [[DOUBTS[fact[0]] for fact in facts] + [0.0] * (widest - len(facts)) for facts in told]
    return torch.tensor(rows)[:, None].expand(-1, tokens.size(1), -1)


def literal(example, answers, others):
    loss = weight = 0
    for at in range(len(example.target)):
        read = (at + 1 - example.question.start) / len(example.question) if at in example.question else 0
        for fact in answers + others:
            chance = 1 / (1 + math.exp(-DOUBTS[fact]))
            redundant = fact in answers and at in example.question
            share = read**3 + (0 if redundant else 0.15)
            loss, weight = loss - share * math.log(chance if redundant else 1 - chance), weight + share
    return loss, weight


def check(examples, expected):
    found = torch.stack(critic_loss(critic, examples, CPU, borrows=True), 1).tolist()
    assert found == [pytest.approx(each, rel=1e-5) for each in expected]


def test_answers_count_late_in_the_question_and_other_facts_everywhere():
    example = Example((5, 5, 5, 5, 5), (PROMPT,), (PROMPT,), range(1, 4), ((1,),), ((2,),), ((3,),))
    check([example], [literal(example, [3], [1, 2])])


def test_a_self_play_row_blames_its_most_doubted_fact():
    example = Example((5, 5, 5), (), (PROMPT,), range(3), ((1,), (3,), (2,)))
    check([example], [literal(example, [3], [])])


def test_another_rows_answer_is_borrowed_unless_it_may_answer_too():
    first = Example((5, 5), (PROMPT,), (PROMPT,), range(2), answers=((3,),))
    second = Example((5, 5, 5, 5), (PROMPT,), (PROMPT,), range(1, 3), answers=((4,),))
    check([first, second], [literal(first, [3], [4]), literal(second, [4], [])])


def test_an_ordinary_row_teaches_nothing():
    check([Example((5, 5), (PROMPT,), told=((1,),))], [(0, 0)])
