from math import e, log

import pytest
import torch

from parlai_nrq.objectives import losses

LOGITS = torch.tensor([[0.5, 0.25, 0.25], [0.1, 0.2, 0.7]]).log() + 3
TOKENS = torch.tensor([0, 2])


def test_likelihood():
    assert losses.likelihood(LOGITS, TOKENS).tolist() == pytest.approx([-log(0.5), -log(0.7)])


def test_unlikelihood():
    assert losses.unlikelihood(LOGITS, TOKENS).tolist() == pytest.approx([-log(0.5), -log(0.3)])


def test_unlikelihood_keeps_its_gradient_where_the_model_is_certain():
    logits = torch.tensor([[200.0, 0.0, 0.0]], requires_grad=True)
    loss = losses.unlikelihood(logits, torch.tensor([0]))
    loss.backward()
    assert loss.item() == pytest.approx(200 - log(2))
    assert logits.grad[0].tolist() == pytest.approx([1, -0.5, -0.5])


def test_cringe_against_the_best_rival():
    expected = [-log(0.25 / (0.25 + 0.5)), -log(0.2 / (0.2 + 0.7))]
    assert losses.cringe(LOGITS, TOKENS, top_k=1).tolist() == pytest.approx(expected)


def test_cringe_draws_rivals_from_the_top_k_by_their_probability():
    torch.manual_seed(0)
    logits = torch.tensor([0.4, 0.4, 0.15, 0.05]).log().expand(4000, 4)
    drawn = losses.cringe(logits, torch.zeros(4000, dtype=torch.long), top_k=2)
    first, second = (torch.isclose(drawn, torch.tensor(log((p + 0.4) / p))) for p in (0.4, 0.15))
    assert (first | second).all()
    assert first.float().mean().item() == pytest.approx(0.4 / 0.55, abs=0.03)


@pytest.mark.parametrize(
    ("states", "positives", "expected"),
    [
        ([[1, 0]] * 10, 5, 2 * log(9)),
        ([[1, 0]] * 5 + [[-3, 0]] * 5, 5, 2 * log((4 * e + 5 / e) / e)),
        ([[1, 0], [2, 0], [0, 1]], 2, 2 * log((e + 1) / e)),
        ([[1, 0], [0, 1]], 1, 0),
    ],
)
def test_contrastive(states, positives, expected):
    padded = torch.tensor([[*states, [5, 5]]], dtype=torch.float32)
    at = torch.arange(len(states) + 1)[None]
    assert losses.contrastive(padded, at < positives, at < len(states)).item() == pytest.approx(
        expected, abs=1e-5
    )
