"""What a search charges for a repeated word and for a broken sentence."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from parlai_nrq.generation.forced_question import sentence_ends
from parlai_nrq.generation.options import BANNED
from parlai_nrq.generation.proofreading import LONG, MAX_COST, Proofreading
from parlai_nrq.generation.repetition import Repetition, content_words
from parlai_nrq.generation.search import SearchOptions, search

END, CPU = 2, torch.device("cpu")


def written(backbone, *texts):
    rows = [backbone.encode(text) for text in texts]
    return torch.tensor([[[-1] + [0] * (max(map(len, rows)) - len(row)) + list(row) for row in rows]])


def sentences_of(backbone, tokens):
    ends, sentences = {token for kind in sentence_ends(backbone) for token in kind}, [[]]
    for token in tokens:
        sentences[-1].append(token)
        if token in ends:
            sentences.append([])
    return sentences


def by_length(sentences):
    return [min(len(sentence) / 10, MAX_COST) for sentence in sentences]


@pytest.mark.parametrize(
    ("text", "costs"),
    [
        ("", {}),
        ("I like cats and", {"like": 3, "cats": 3}),
        ("I like cats, cats and", {"like": 3, "cats": 6}),
        ("I like cats. You have two", {"two": 3}),
        ("I like cats?", {}),
    ],
)
def test_a_word_costs_for_each_use_in_its_own_sentence(tiny, text, costs):
    backbone = tiny("flan").backbone
    logprobs = torch.zeros(1, 1, len(backbone.tokenizer))
    Repetition(backbone, 3, CPU).apply(logprobs, written(backbone, text))
    charged = {
        backbone.decode([at]).strip(): -cost for at, cost in enumerate(logprobs[0, 0].tolist()) if cost
    }
    assert charged == costs


def test_a_sentence_is_read_once_as_it_ends_and_a_dead_beam_never(tiny):
    backbone, read = tiny("flan").backbone, []
    proofreading = Proofreading(backbone, lambda new: read.extend(new) or by_length(new), 2, CPU)
    beams = written(backbone, "Yes. Why not?", "I teach. Why not?", "I teach. I like", "Why not?!", "I cook.")
    for _ in range(2):
        scores = proofreading.charge(torch.tensor([[-1, -2, -3, -4, BANNED]]), beams)
        assert scores[0].tolist() == pytest.approx([-2.6, -3.6, -3, -4, BANNED])
    assert read == ["Why not?"]


@pytest.mark.parametrize("before", ["", "Yes."])
@pytest.mark.parametrize("cost", [0, 1, 99])
def test_ending_a_long_sentence_never_costs_more_than_running_on(tiny, before, cost):
    backbone = tiny("flan").backbone
    beams = written(backbone, *(before + " cats" * LONG + last for last in (" cats", ".")))
    scores = Proofreading(backbone, lambda _: [cost], 4, CPU).charge(torch.zeros(1, 2), beams)
    assert scores.tolist() == [[0, 4 * max(0, MAX_COST - cost)]]


def test_every_sentence_of_a_reply_is_charged_once(tiny):
    backbone = tiny("flan").backbone

    @given(
        st.lists(
            st.tuples(
                st.sampled_from(["I teach", "Yes", "I like" + " cats" * 15, "Yes" + " cats" * 40]),
                st.sampled_from(".?!"),
            )
        )
    )
    def check(parts):
        sentences = [words + mark for words, mark in parts]
        reply = torch.tensor([[[-1, *backbone.encode(" ".join(sentences)), END]]])
        proofreading, scores = Proofreading(backbone, by_length, 1, CPU), torch.zeros(1, 1)
        for length in range(2, reply.size(2) + 1):
            scores = proofreading.charge(scores, reply[..., :length])
        assert -scores.item() == pytest.approx(sum(by_length(sentences)), abs=1e-3)

    check()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("name", ["flan", "llama"])
@pytest.mark.parametrize("method", ["beam", "topk"])
def test_a_search_scores_the_models_own_less_both_costs(tiny, requests, name, method, device):
    generator = tiny(name, eager_to_end=6).to(device)
    backbone, words = generator.backbone, content_words(generator.backbone)
    generator.model.lm_head.bias.data[[*words[:2], *sentence_ends(backbone).marks]] = 5.5
    options = SearchOptions(method, 3, 60, 200, length_penalty=0, repeat_cost=0.25, proofreader_weight=0.5)
    all_repeats = 0
    for request, found in zip(requests, search(generator, requests, options, None, by_length), strict=True):
        for tokens, score in found:
            scored = generator([request.prompt], [(*tokens, END)])
            nll = F.cross_entropy(scored.logits, scored.tokens, reduction="sum").item()
            parts = sentences_of(backbone, tokens)
            repeats = sum(part[:at].count(t) for part in parts for at, t in enumerate(part) if t in words)
            texts = [backbone.decode(part).strip() for part in parts]
            broken = sum(by_length([text for text in texts if any(map(str.isalnum, text))]))
            assert score == pytest.approx(-(nll + 0.25 * repeats + 0.5 * broken), abs=2e-2)
            all_repeats += repeats
    assert all_repeats


@pytest.mark.parametrize("change", [{"method": "greedy"}, {"proofreader_weight": 0}])
def test_no_proofreader_runs_where_it_can_change_nothing(tiny, requests, change):
    generator, options = tiny("flan", eager_to_end=4), replace(SearchOptions("beam", 3, 3, 20), **change)
    assert search(generator, requests, options, None, pytest.fail) == search(generator, requests, options)
