import re

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from parlai_nrq.generation.reranking import asking_first, on_topic_first

WORDS = ["dog", "jazz", "rain"]
DOG, JAZZ = "Is your dog old?", "My dog is fine. Do you like jazz?"


def ordered(candidates, turns, weight):
    def encode(text):
        return [WORDS.index(word) for word in re.findall("|".join(WORDS), text)]

    return on_topic_first(candidates, turns, encode, torch.nn.Embedding.from_pretrained(torch.eye(3)), weight)


@pytest.mark.parametrize(
    ("turns", "weight", "best"),
    [
        (["I have a dog."], 1.1, DOG),
        (["I have a dog."], 0.9, JAZZ),
        (["I have a dog.", "I hate rain."], 1.5, DOG),
        (["I have a dog.", "I hate rain."], 1.4, JAZZ),
        (["I have a dog.", "Nice.", "I hate rain."], 99, JAZZ),
        ([], 99, JAZZ),
    ],
)
def test_a_question_gains_its_cosine_with_the_last_two_turns(turns, weight, best):
    assert ordered([(JAZZ, -1), (DOG, -2)], turns, weight)[0][0] == best


@given(st.lists(st.tuples(st.sampled_from([DOG, JAZZ, "I love my dog.", ""]), st.floats(-9, 0)), max_size=8))
def test_it_loses_no_reply_and_never_decides_whether_to_ask(candidates):
    found = ordered(candidates, ["I have a dog."], 4)
    assert sorted(found) == sorted(candidates)
    assert ["?" in text for text, _ in found] == ["?" in text for text, _ in candidates]


@pytest.mark.parametrize(("bonus", "best"), [(0, "I love my dog."), (0.9, "I love my dog."), (1.1, DOG)])
def test_a_reply_that_asks_gains_the_bonus(bonus, best):
    assert asking_first([("I love my dog.", -1), (DOG, -2), (JAZZ, -3)], bonus)[0][0] == best


@given(st.lists(st.tuples(st.sampled_from([DOG, JAZZ, "Fine."]), st.integers(-9, 0))), st.integers(0, 9))
def test_the_bonus_never_decides_which_question_is_asked(candidates, bonus):
    candidates.sort(key=lambda reply: -reply[1])
    found = asking_first(candidates, bonus)
    assert sorted(found) == sorted(candidates)
    assert [reply for reply in found if "?" in reply[0]] == [reply for reply in candidates if "?" in reply[0]]
