from collections import Counter
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from parlai_nrq.errors import NrqError
from parlai_nrq.generation.blocking import Blocker
from parlai_nrq.generation.lora import add_lora
from parlai_nrq.generation.search import Request, SearchOptions, represent_turns, run_search, search
from parlai_nrq.generation.selection import top
from parlai_nrq.generation.speed import prepare_for_inference

METHODS = ["greedy", "beam", "topk", "nucleus", "contrastive"]
END = 2


def assert_same(found, expected):
    assert [[h.tokens for h in each] for each in found] == [[h.tokens for h in each] for each in expected]
    scores = [[h.score for each in result for h in each] for result in (found, expected)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)


class Fixed:
    """A decoder whose next token never depends on the last."""

    def __init__(self, probabilities, rows):
        self.logits = torch.tensor(probabilities).log().repeat(rows, 1)

    def step(self, tokens):
        return self.logits

    def reorder(self, rows):
        self.logits = self.logits[rows]


@pytest.mark.parametrize("name", ["t5", "flan", "bart", "blenderbot", "llama", "windowed", "gpt2"])
def test_beam_scores_are_the_models_own(tiny, requests, reference, name):
    generator = tiny(name, eager_to_end=4)
    options = SearchOptions("beam", beam_size=3, min_length=4, max_length=40, block_ngram=1)
    for request, hypotheses in zip(requests, search(generator, requests, options), strict=True):
        assert len(hypotheses) >= 3
        for tokens, score in hypotheses:
            target = (*tokens, END)
            logprob = -F.cross_entropy(
                reference(generator, request.prompt, target)[0], torch.tensor(target), reduction="sum"
            )
            assert len(tokens) >= 4
            assert score == pytest.approx(logprob.item() / ((len(tokens) + 3) / 6) ** 0.65, abs=1e-3)


@pytest.mark.parametrize("name", ["flan", "bart", "llama", "windowed"])
@pytest.mark.parametrize("method", METHODS)
def test_a_result_does_not_depend_on_its_batch(tiny, requests, name, method):
    generator = tiny(name, eager_to_end=3)
    options = SearchOptions(method, beam_size=3, max_length=20, block_ngram=2, context_block_ngram=2, top_k=4)
    together = search(generator, requests, options)
    assert len({len(h.tokens) for each in together for h in each}) > 1  # Some end before others.
    assert_same(together, [search(generator, [request], options)[0] for request in requests])


@pytest.mark.parametrize("name", ["flan", "bart"])
@pytest.mark.parametrize("method", ["greedy", "beam", "contrastive"])
def test_static_shapes_and_reused_buffers_change_nothing(tiny, requests, name, method):
    generator = tiny(name, eager_to_end=4)
    options = SearchOptions(method, beam_size=3, min_length=33, max_length=50, block_ngram=2, top_k=4)
    expected = search(generator, requests, options)
    prepare_for_inference(generator)
    generator.static_shapes = True
    for part in (slice(0, 2), slice(None), slice(3, 4), slice(1, None)):
        assert_same(search(generator, requests[part], options), expected[part])


def test_scoring_and_search_share_one_encoding(tiny, requests, tokens):
    generator, options = tiny("flan"), SearchOptions("beam", beam_size=2, max_length=6)
    prompts = [(tokens(9),), *(request.prompt for request in requests)]
    targets = [tokens(4) for _ in prompts]
    expected, logits = search(generator, requests, options), generator(prompts, targets).logits
    encoding = generator.encode(prompts)
    generator.model.encoder.final_layer_norm.weight.data.zero_()  # Encoding again would show.
    assert_same(search(generator, requests, options, encoding), expected)
    torch.testing.assert_close(generator(prompts, targets, encoding=encoding).logits, logits)


@pytest.mark.parametrize("name", ["flan", "llama"])
def test_search_in_the_middle_of_training_sees_the_latest_weights(tiny, requests, name):
    generator = tiny(name, dropout_rate=0.1)
    add_lora(generator.model, rank=4, dropout=0.1)
    optimizer = torch.optim.Adam([p for p in generator.train().parameters() if p.requires_grad], 0.03)
    reply = (40, 50, 60)
    for _ in range(40):
        with torch.autocast("cpu", torch.bfloat16):
            found = search(generator, requests[:1], SearchOptions(max_length=5))[0][0].tokens
            scored = generator([requests[0].prompt], [(*reply, END)])
        if found == reply:
            break
        optimizer.zero_grad()
        F.cross_entropy(scored.logits, scored.tokens).backward()
        optimizer.step()
    assert found == reply
    assert generator.model.training


@pytest.mark.parametrize("name", ["flan", "bart", "llama", "windowed"])
def test_contrastive_search_equals_the_formula(tiny, tokens, reference, name):
    generator, alpha, k = tiny(name), 0.6, 4
    turns = [tokens(4, 8) for _ in range(4)]
    contexts = [(sum(turns[:count], ()),) for count in range(1, 5)]
    state_after = lambda prompt, read: reference(generator, prompt, (*read, END))[1][-1]  # noqa: E731
    history = [
        state_after(context, turn[: j + 1])
        for context, turn in zip(contexts, turns[1:], strict=False)
        for j in range(len(turn))
    ]
    reply = ()
    for _ in range(8):
        p = reference(generator, contexts[-1], (*reply, END))[0][-1].softmax(0)
        p[END] = 0
        merits = {}
        for v in p.topk(k).indices.tolist():
            h_v = state_after(contexts[-1], (*reply, v))
            merits[v] = (1 - alpha) * p[v] - alpha * max(F.cosine_similarity(h_v, h, 0) for h in history)
        reply += (max(merits, key=merits.get),)

    request = Request(contexts[-1], history=represent_turns(generator, contexts[:-1], turns[1:]))
    options = SearchOptions("contrastive", min_length=8, max_length=9, top_k=k, alpha=alpha)
    assert search(generator, [request], options)[0][0].tokens == reply
    greedy = search(generator, [request], replace(options, method="greedy"))[0][0].tokens
    assert greedy != reply
    assert search(generator, [replace(request, history=())], options)[0][0].tokens == greedy


@pytest.mark.parametrize("name", ["flan", "llama"])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("eager_to_end", "max_length"), [(6, 30), (0, 16), (0, 3)])
def test_a_forced_reply_always_asks(tiny, requests, name, method, eager_to_end, max_length):
    generator = tiny(name, eager_to_end)
    options = SearchOptions(method, beam_size=3, max_length=max_length, block_ngram=2, force_question=True)
    replies = [h.tokens for each in search(generator, requests, options) for h in each]
    assert len(replies) >= len(requests)
    assert all("?" in generator.backbone.decode(reply) for reply in replies)


def test_the_likeliest_question_word_replaces_the_end_token(tiny, requests, reference):
    generator, request = tiny("flan", eager_to_end=9), requests[0]
    options = SearchOptions(min_length=3, max_length=40)
    plain = search(generator, [request], options)[0][0].tokens
    forced = search(generator, [request], replace(options, force_question=True))[0][0].tokens
    logits = reference(generator, request.prompt, (*plain, END))[0][-1]
    words = [generator.backbone.encode(word)[0] for word in (" What", " How", " Where", " Why")]
    assert forced[: len(plain) + 1] == (*plain, max(words, key=lambda word: logits[word]))
    assert generator.backbone.decode(forced).endswith("?")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"method": "topk", "top_k": 2}, {0: 5 / 8, 1: 3 / 8}),
        ({"method": "topk", "top_k": 2, "temperature": 0.5}, {0: 25 / 34, 1: 9 / 34}),
        ({"method": "nucleus", "top_p": 0.85}, {0: 50 / 95, 1: 30 / 95, 3: 15 / 95}),
    ],
)
def test_samples_follow_the_truncated_distribution(settings, expected):
    options = SearchOptions(beam_size=40, min_length=1, max_length=2, **settings)
    decoder = Fixed([0.5, 0.3, 0.0, 0.15, 0.05], 100 * 40)
    found = run_search(decoder, [Request((), seed=seed) for seed in range(100)], options, END)
    assert {len(samples) for samples in found} == {40}
    counts = Counter(sample.tokens[0] for samples in found for sample in samples)
    assert {token: count / 4000 for token, count in counts.items()} == pytest.approx(expected, abs=0.025)


def test_a_nucleus_can_be_most_of_the_vocabulary():
    options = SearchOptions("nucleus", beam_size=200, min_length=9, max_length=10)
    (samples,) = run_search(Fixed([1.0] * 1000, 200), [Request(())], options, END)
    assert len({token for sample in samples for token in sample.tokens}) > 700


short = st.lists(st.integers(0, 3), max_size=7)


@given(
    st.lists(st.tuples(short, st.lists(short, max_size=3)), min_size=1, max_size=3), short, st.integers(1, 4)
)
def test_blocking_bans_what_a_plain_loop_bans(contexts_and_lists, written, size):
    requests = [Request((), context, blocked) for context, blocked in contexts_and_lists]
    written = [-1, *written]
    logprobs = torch.zeros(len(requests), 2, 4)
    options = SearchOptions(block_ngram=size + 1, context_block_ngram=size)
    Blocker(requests, options, logprobs.device).apply(
        logprobs, torch.tensor(written).expand(len(requests), 2, -1)
    )
    ngrams = lambda ids, n: [ids[i : i + n] for i in range(len(ids) - n + 1)]  # noqa: E731
    for request, row in zip(requests, logprobs, strict=True):
        phrases = [*ngrams(written, size + 1), *ngrams(request.context, size), *filter(None, request.blocked)]
        banned = [
            any([*written, token][-len(phrase) :] == phrase for phrase in phrases) for token in range(4)
        ]
        assert (row < 0).tolist() == [banned, banned]


@given(st.integers(1, 6000), st.integers(1, 10))
def test_top_is_topk(length, count):
    values = torch.randperm(2 * (length + count), generator=torch.Generator().manual_seed(length))
    values = -values.float().view(2, -1)
    torch.testing.assert_close(tuple(top(values, count)), tuple(values.topk(count)))


def test_a_long_prompt_shortens_only_its_own_reply(tiny, tokens):
    generator, options = tiny("gpt2", n_positions=40), SearchOptions(min_length=20, max_length=20)
    found = search(generator, [Request((tokens(35),)), Request((tokens(5),))], options)
    assert [len(each[0].tokens) for each in found] == [5, 19]
    with pytest.raises(NrqError, match="no room for a reply in 40 positions"):
        search(generator, [Request((tokens(41),))], options)


@pytest.mark.parametrize("setting", [{"method": "delayedbeam"}, {"top_p": 0}, {"beam_size": 0}, {"alpha": 2}])
def test_bad_options_are_named(setting):
    with pytest.raises(NrqError, match=next(iter(setting))):
        SearchOptions(**setting)
