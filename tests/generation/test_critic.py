import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from parlai_nrq.generation.critic import NEVER, Critic
from parlai_nrq.generation.critique import charges, costs
from parlai_nrq.generation.forced_question import SentenceEnds, sentence_ends
from parlai_nrq.generation.search import SearchOptions, search

END = 2
WORD, MARK, STOP = 5, 6, 7
ENDS = SentenceEnds((MARK,), (STOP, END))


def critic_over(embeddings):
    torch.manual_seed(0)
    critic = Critic(embeddings).requires_grad_(False)
    critic.doubt[-1].weight *= 10  # An untrained critic doubts everything alike.
    critic.doubt[-1].bias += 2
    return critic


@pytest.fixture(scope="module")
def critic():
    return critic_over(torch.nn.Embedding(20, 8))


@pytest.mark.parametrize(
    ("tokens", "odds", "charged"),
    [
        ([WORD, WORD, MARK], [5, 5, 0.1], [0, 0, 0]),
        ([WORD] * 7 + [MARK], [0] * 6 + [5.2, 2.2], [0] * 6 + [5, -3]),
        ([WORD, MARK, WORD, MARK], [1, 3.2, 50, 1.2], [0, 3, 0, 1]),
        ([WORD] * 7 + [STOP, WORD, END], [0] * 6 + [4.2, 0, 9, 9], [0] * 6 + [4, 0, 0, 0]),
        ([MARK], [1e9], [98.8]),
    ],
)
def test_each_sentence_costs_its_last_odds(tokens, odds, charged):
    found = charges(torch.tensor(odds).log(), torch.tensor(tokens), ENDS)
    assert found.tolist() == pytest.approx(charged, abs=1e-4)


@given(st.lists(st.tuples(st.sampled_from([WORD, MARK, STOP]), st.floats(-9, 9)), min_size=1, max_size=12))
def test_charges_add_up_to_the_literal_cost(reply):
    settled = under_way = length = 0
    for token, doubt in reply:
        length += 1
        if token != STOP:
            trust = 1 if token == MARK else min(1, length / 7) ** 3
            under_way = max(0, trust * min(math.exp(doubt), 99) - 0.2)
        if token != WORD:
            settled, under_way, length = settled + under_way, 0, 0
    tokens, doubts = map(torch.tensor, zip(*reply, strict=True))
    assert charges(doubts, tokens, ENDS).sum().item() == pytest.approx(settled + under_way, abs=1e-3)


texts = st.lists(st.integers(0, 19), min_size=1, max_size=6)


@given(texts, st.lists(texts, max_size=3), st.lists(texts, max_size=3))
def test_a_doubt_depends_on_its_own_fact_and_the_tokens_so_far(critic, reply, facts, others):
    together = critic(torch.tensor([reply, reply[::-1]]), [facts, others])[0]
    for at, fact in enumerate(facts):
        for length in range(1, len(reply) + 1):
            alone = critic(torch.tensor([reply[:length]]), [[fact]])[0, -1, 0]
            assert together[length - 1, at].item() == pytest.approx(alone.item(), abs=1e-4)
    assert (together[:, len(facts) :] == NEVER).all()


@pytest.fixture
def criticised(tiny):
    def build(name):
        generator = tiny(name, eager_to_end=6)
        generator.critic = critic_over(generator.model.get_input_embeddings())
        return generator

    return build


@pytest.fixture
def told_requests(requests, tokens):
    return [replace(each, told=[tokens(1, 9) for _ in range(at)]) for at, each in enumerate(requests)]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("name", ["flan", "bart", "llama"])
@pytest.mark.parametrize("method", ["beam", "topk"])
def test_search_scores_what_teacher_forcing_scores(criticised, told_requests, name, method, device):
    generator = criticised(name).to(device)
    options = SearchOptions(method, 3, 3, 60, block_ngram=1, length_penalty=0, critic_weight=2)
    charged = 0
    for request, hypotheses in zip(told_requests, search(generator, told_requests, options), strict=True):
        for tokens, score in hypotheses:
            reply = [(*tokens, END)]
            scored = generator([request.prompt], reply)
            cost = costs(generator.critic, reply, [request.told], sentence_ends(generator.backbone)).sum()
            nll = F.cross_entropy(scored.logits, scored.tokens, reduction="sum")
            assert score == pytest.approx(-(nll + 2 * cost).item(), abs=2e-2)
            charged += cost.item()
    assert charged > 1


def test_a_weight_of_0_searches_as_if_there_were_no_critic(criticised, told_requests):
    generator, options = criticised("flan"), SearchOptions("beam", 3, 3, 20)
    steered, off = (search(generator, told_requests, replace(options, critic_weight=w)) for w in (4, 0))
    generator.critic = None
    assert off == search(generator, told_requests, options) != steered
