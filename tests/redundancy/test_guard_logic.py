"""The guard's own logic, with keyword rules or random weights in place of the shipped models."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from parlai_nrq import Guard
from parlai_nrq.chats import chat_from_messages
from parlai_nrq.errors import NrqError
from parlai_nrq.redundancy import embedder, encoder
from parlai_nrq.redundancy.embedder import Embedder
from parlai_nrq.redundancy.text import Ask, Statement, asks_in, pieces_of, statements_in
from parlai_nrq.redundancy.verdict import Evidence, Verdict


def chat(*texts):
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]


@pytest.fixture
def guard(keyword_models):
    return Guard()


def test_a_verdict_names_the_question_and_the_message(guard):
    messages = [{"role": "system", "content": "Be kind."}, *chat("Hi.", "Hello.", "I have a dog.")]
    verdict = guard.check(messages, "Where do you live? Any pets? How old are you?")
    assert verdict == Verdict(True, "Any pets?", 0.95, (Evidence(3, "I have a dog."),))


@pytest.mark.parametrize(
    ("messages", "reply", "question"),
    [
        (chat("Hi.", "I have a dog.", "Nice."), "Any pets?", "Any pets?"),
        (chat("I have a dog."), "I like your dog.", None),
        ([], "Any pets?", "Any pets?"),
        (chat("I have a dog."), " ", None),
    ],
)
def test_what_is_not_redundant(guard, messages, reply, question):
    verdict = guard.check(messages, reply)
    assert (verdict.redundant, verdict.question, verdict.evidence) == (False, question, ())


def test_a_fact_far_back_is_found_with_a_few_classifier_calls(guard, keyword_models):
    messages = chat("I have a dog.", *(f"Turn {number}." for number in range(400)))
    assert guard.check(messages, "Any pets?").evidence[0].turn == 0
    assert len(keyword_models.classifier.seen) <= guard.nearest


def test_a_review_sees_only_the_past_and_only_the_other_speaker(guard):
    turns = chat_from_messages(chat("Hi.", "Any pets?", "I have a dog.", "Any pets?", "Any cats?"))
    assert [verdict.redundant for verdict in guard.review(turns, [3, 1, 0])] == [True, False, False]


def test_threads_share_a_guard(guard):
    chats = [chat(text) for text in ("I have a dog.", "I teach.")] * 8
    with ThreadPoolExecutor(4) as pool:
        assert (
            list(pool.map(lambda messages: guard.check(messages, "Any pets?").redundant, chats))
            == [True, False] * 8
        )


def test_the_threshold(keyword_models):
    assert not Guard(threshold=0.99).check(chat("I have a dog."), "Any pets?").redundant
    with pytest.raises(NrqError, match="between 0 and 1"):
        Guard(threshold=50)


def test_the_texts_that_trained_classifiers_depend_on():
    assert [str(ask) for ask in asks_in("I see. Any pets?", "Hello.")] == ["Hello. >> I see. [Any pets?]"]
    assert str(Ask("Any pets?")) == ">> [Any pets?]"
    assert statements_in("Two.", "Any pets? Tell me.", 4)[0].turn == 4
    assert [str(said) for said in statements_in("Two.", "Any pets? I wonder.")] == ["Any pets? >> Two."]
    assert statements_in("I have two cats and a very old dog.", "Hello.") == (
        Statement("I have two cats and a very old dog."),
    )


@given(st.lists(st.sampled_from(["word " * 50, "end.", "why?", "\n", "a"]), max_size=12).map(" ".join))
def test_pieces_keep_every_word(text):
    pieces = pieces_of(text)
    assert " ".join(pieces).split() == text.split()
    assert all(0 < len(piece.split()) <= 60 for piece in pieces)


def test_embeddings_do_not_depend_on_the_batch_or_the_cache(tiny_folder, monkeypatch):
    monkeypatch.setattr(embedder, "_REMEMBERED_TEXTS", 2)
    monkeypatch.setitem(encoder._BATCH_TOKENS, "cpu", 24)
    embed = Embedder(str(tiny_folder("roberta")), torch.device("cpu"))
    texts = ["Hi.", "word " * 900, "I have a dog.", "Hi.", "</s>", "A longer line than the others are."]
    together = embed(texts)
    torch.testing.assert_close(together, torch.cat([embed([text]) for text in texts]))
    torch.testing.assert_close(together.norm(dim=1), torch.ones(len(texts)))
    assert len(embed._known) == 2
