import math

import pytest
import torch
from torch.nn import functional as F

from parlai_nrq.generation.search import Request, SearchOptions, run_search, search
from parlai_nrq.generation.veto import Veto, add_veto

END = 2


@pytest.mark.parametrize(
    ("threshold", "doubt", "penalty"),
    [
        (0.5, 0.0, math.log(2)),
        (0.5, 2.0, 32.0),
        (0.5, -2.0, 0.0),
        (0.8, math.log(4) + 1, 16.0),
        (1, 50.0, 0.0),
    ],
)
def test_the_penalty_by_hand(threshold, doubt, penalty):
    veto = Veto(1)
    veto.threshold = threshold
    assert veto.penalty(torch.tensor(doubt)).item() == pytest.approx(penalty, abs=1e-3)


class Script:
    """Likes token 3 better than 4, and then ends. Its state is doubtful after a 3."""

    def step(self, tokens):
        if tokens is None:
            self.hidden = -torch.ones(2, 1)
            return torch.tensor([[0, 0, 0, 0.9, 0.1]] * 2).log()
        self.hidden = torch.where(tokens == 3, 1.0, -1.0)[:, None]
        return torch.tensor([[0, 0, 1.0, 0, 0]] * 2).log()

    def reorder(self, rows):
        pass


def test_a_vetoed_hypothesis_loses_its_place_but_keeps_its_words():
    veto = Veto(1)
    torch.nn.init.constant_(veto.direction, 3)
    options = SearchOptions("beam", beam_size=2)
    plain, vetoed = (run_search(Script(), [Request(())], options, END, veto=each)[0] for each in (None, veto))
    assert [each.tokens for each in plain] == [(3,), (4,)]
    assert [each.tokens for each in vetoed] == [(4,), (3,)]


@pytest.mark.parametrize("name", ["flan", "bart", "llama"])
@pytest.mark.parametrize("method", ["beam", "topk"])
def test_search_scores_what_teacher_forcing_scores(tiny, requests, name, method):
    generator = tiny(name, eager_to_end=6)
    add_veto(generator.model)
    torch.nn.init.normal_(generator.veto.direction, std=0.05)
    generator.veto.threshold = 0.5
    options = SearchOptions(method, beam_size=3, min_length=3, max_length=60, length_penalty=0, block_ngram=1)
    penalties = 0
    for request, hypotheses in zip(requests, search(generator, requests, options), strict=True):
        for tokens, score in hypotheses:
            scored = generator([request.prompt], [(*tokens, END)])
            penalties += scored.penalty.sum().item()
            nll = F.cross_entropy(scored.logits, scored.tokens, reduction="sum") + scored.penalty.sum()
            assert score == pytest.approx(-nll.item(), abs=1e-2)
    assert penalties > 1
