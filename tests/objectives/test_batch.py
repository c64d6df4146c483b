from itertools import permutations
from math import comb

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from parlai_nrq.errors import NrqError
from parlai_nrq.generation.generator import Scored
from parlai_nrq.objectives.batch import OBJECTIVES, Objective, batch_loss
from parlai_nrq.objectives.examples import Example

VOCABULARY, LONGEST, PROMPTS = 6, 7, 9


class TableModel:
    """Looks its logits and states up by prompt and position."""

    def __init__(self):
        seeded = torch.Generator().manual_seed(0)
        self.states = torch.randn(PROMPTS, LONGEST, VOCABULARY, generator=seeded, requires_grad=True)

    def __call__(self, prompts, targets, keep):
        kept = [
            (p[0][0], at, t[at])
            for p, t, k in zip(prompts, targets, keep, strict=True)
            for at in range(len(t))
            if k[at]
        ]
        prompt, at, tokens = torch.tensor(kept, dtype=torch.long).reshape(-1, 3).T
        return Scored(2 * self.states[prompt, at], self.states[prompt, at], tokens, None)

    def p(self, prompt, at):
        return (2 * self.states[prompt[0][0], at]).softmax(0)


@st.composite
def examples(draw):
    prompts = st.lists(st.integers(0, PROMPTS - 1).map(lambda number: ((number,),)), max_size=3).map(tuple)
    target = tuple(draw(st.lists(st.integers(0, VOCABULARY - 1), min_size=1, max_size=LONGEST)))
    start = draw(st.integers(0, len(target)))
    positives = draw(prompts)
    negatives = draw(prompts.filter(lambda drawn: drawn or positives))
    return Example(target, positives, negatives, range(start, draw(st.integers(start, len(target)))))


def nll(model, prompt, example, positions):
    return sum(-model.p(prompt, at)[example.target[at]].log() for at in positions)


def against(model, prompt, example, name):
    total = 0
    for at, token in enumerate(example.target):
        beta = at in example.question and at - example.question.start >= 2
        p = model.p(prompt, at)
        rival = max(p[other] for other in range(VOCABULARY) if other != token)
        total += -beta * (rival / (rival + p[token]) if name == "cringe" else 1 - p[token]).log()
    return total


def contrastive(model, example):
    size = len(example.positives)
    if size < 2 or not example.question:
        return 0
    h = [model.states[p[0][0], list(example.question)].mean(0) for p in example.positives + example.negatives]
    score = lambda i, j: torch.cosine_similarity(h[i], h[j], dim=0).exp()  # noqa: E731
    shares = (
        score(i, j) / sum(score(i, k) for k in range(len(h)) if k != i)
        for i, j in permutations(range(size), 2)
    )
    return -sum(share.log() for share in shares) / comb(size, 2)


def literal(model, example, name, weight):
    """Sections 3.2, 4.1, 4.4 and 4.5, one token at a time."""
    reply = range(len(example.target))
    if name == "contrastive":
        likelihood = sum(nll(model, prompt, example, reply) for prompt in example.positives[:1])
        return likelihood + weight * len(reply) * contrastive(model, example)
    likelihood = sum(nll(model, p, example, reply) / len(example.positives) for p in example.positives)
    penalty = sum(against(model, n, example, name) / len(example.negatives) for n in example.negatives)
    return likelihood + (name != "mle") * weight * penalty


@pytest.mark.parametrize("name", OBJECTIVES)
@given(batch=st.lists(examples(), min_size=1, max_size=3), weight=st.sampled_from([1.0, 4.0]))
def test_loss_and_gradient_equal_the_formula(name, batch, weight):
    model = TableModel()
    loss, statistics = batch_loss(model, batch, Objective(name, weight, cringe_top_k=1))
    each = [literal(model, example, name, weight) + 0 * model.states.sum() for example in batch]
    expected = sum(each) / sum(len(example.target) for example in batch)
    close = {"atol": 1e-4, "rtol": 1e-3}
    torch.testing.assert_close(loss, expected, **close)
    torch.testing.assert_close(*(torch.autograd.grad(x, model.states) for x in (loss, expected)), **close)
    torch.testing.assert_close(torch.tensor(statistics.loss), torch.stack(each).detach(), **close)


@given(batch=st.lists(examples(), min_size=1, max_size=3))
@torch.no_grad()
def test_a_vetos_loss_and_penalty_equal_the_formula(batch):
    model = TableModel()

    def doubting(*inputs):
        scored = model(*inputs)
        return scored._replace(doubt=scored.hidden[:, 0], penalty=torch.ones(len(scored.tokens)))

    _, plain = batch_loss(model, batch, Objective("unlikelihood_aug"))
    _, found = batch_loss(doubting, batch, Objective("unlikelihood_aug", veto_weight=3))
    for row, each in enumerate(batch):
        s = lambda prompt, at: model.states[prompt[0][0], at, 0].sigmoid()  # noqa: E731
        expected = sum(
            -(1 - s(p, at)).log() / len(each.positives)
            for p in each.positives
            for at in range(len(each.target))
        ) + sum(-s(n, at).log() / len(each.negatives) for n in each.negatives for at in each.question[2:])
        assert found.loss[row] - plain.loss[row] == pytest.approx(3 * float(expected), abs=1e-3)
        penalty = found.negative_nll[row] - plain.negative_nll[row]
        assert penalty == pytest.approx(len(each.question) * bool(each.negatives), abs=1e-3)


@pytest.mark.parametrize("name", ["unlikelihood_aug", "contrastive"])
@given(batch=st.lists(examples(), min_size=1, max_size=3))
@torch.no_grad()
def test_perplexities_count_only_the_first_positive_and_negative(name, batch):
    model = TableModel()
    _, statistics = batch_loss(model, batch, Objective(name))
    for row, each in enumerate(batch):
        for found, prompts, positions in (
            (statistics.reply_nll, each.positives, range(len(each.target))),
            (statistics.positive_nll, each.positives, each.question),
            (statistics.negative_nll, each.negatives, each.question),
        ):
            expected = sum(nll(model, prompt, each, positions) for prompt in prompts[:1])
            assert found[row] == pytest.approx(float(expected), abs=1e-3)


@pytest.mark.parametrize("settings", [{"name": "ul"}, {"weight": -1}, {"siblings": -1}, {"cringe_top_k": 0}])
def test_impossible_settings_are_refused(settings):
    with pytest.raises(NrqError, match="must be"):
        Objective(**settings)
