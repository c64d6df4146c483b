import pytest

from parlai_nrq.chats import chat_from_messages
from parlai_nrq.redundancy import mining
from parlai_nrq.redundancy.guard import Guard
from parlai_nrq.redundancy.mining import Miner, SiblingFinder
from parlai_nrq.redundancy.rows import Row

pytestmark = pytest.mark.usefixtures("keyword_models")
DOG = ("Yes.", "I like tea.", "I have a dog.")


def chat(*turns):
    """Each turn is its text, or a tuple of its text and facts."""
    turns = [(turn,) if isinstance(turn, str) else turn for turn in turns]
    roles = ("user", "assistant")
    return chat_from_messages(
        [{"role": roles[at % 2], "content": text, "facts": facts} for at, (text, *facts) in enumerate(turns)]
    )


def test_a_row_holds_the_facts_so_far_and_the_one_that_answers():
    reply = "I sing. Any pets? Where do you live?"
    (row,), dropped = Miner(Guard()).mine(
        [chat(("Hi.", "I teach."), ("Oh.", "I ski."), "So.", (reply, "I sing."), DOG)]
    )
    assert row == Row(
        row.dialogue, "Hi.\nOh.\nSo.", reply, ("I teach.",), ("I ski.",), (8, 17), ("I have a dog.",)
    )
    assert not +dropped


@pytest.mark.parametrize(
    ("turns", "reason"),
    [
        (["Hi.", "Any pets?"], mining.NO_ANSWER),
        (["Hi.", "Any pets?", "Guess."], mining.NO_FACT),
        (["Hi.", "Where do you live?", DOG], mining.IRRELEVANT),
        ([("Hi.", "I have a cat."), "Any pets?", DOG], mining.ALREADY_KNOWN),
    ],
)
def test_each_dropped_reply_has_its_reason(turns, reason):
    rows, dropped = Miner(Guard()).mine([chat(*turns)])
    assert (rows, +dropped) == ([], {reason: 1})


def test_self_play_keeps_a_redundant_question_as_a_mistake():
    (row,), _ = Miner(Guard(), self_play=True).mine([chat("I have a cat.", "Oh. Any pets?", DOG)])
    assert (row.redundant, row.reply[slice(*row.span)], row.negatives) == (True, "Any pets?", ())


def test_siblings_are_sorted_by_the_classifier_and_new_to_the_row():
    row = Row("", "Hi.", "Any pets?", ("I teach.",), span=(0, 9), negatives=("I have a dog.",))
    pool = ["I have a dog", "I have a cat.", "I teach.", "I am vegan."]
    (found,) = SiblingFinder(Guard(), pool, 4).add_to([row])
    assert (found.hard_negatives, found.hard_positives) == (("I have a cat.",), ("I am vegan.",))
    assert found.neutral in (None, "I am vegan.")
