"""What the shipped models must do. These download their base models."""

import json
import subprocess
import sys

import pytest

from parlai_nrq import Guard, zoo
from parlai_nrq.redundancy.facts import FactExtractor

SMALL_TALK = ["That's nice.", "The bus was late again today.", "How annoying.", "It has been a long week."]


def messages(*turns):
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(turns)]


@pytest.fixture(scope="module", params=["detector", "judge"])
def guard(request):
    return Guard(request.param)


def test_each_model_has_a_whole_card_and_its_file():
    for name, entry in zoo.manifest().items():
        assert zoo.weights(name).tensors
        assert all(data["licence"] for data in entry["training_data"])
        assert entry["recipe"] and entry["scores"], name
    assert sum(path.stat().st_size for path in zoo.FOLDER.glob("*.safetensors")) < 40e6


@pytest.mark.parametrize(
    ("said", "reply", "redundant"),
    [
        (["I drive a school bus."], "What do you do for work?", True),
        (["My spaniel ate my homework.", *SMALL_TALK], "Do you have any pets?", True),
        (["My spaniel ate my homework."], "Oh no! What's his name?", False),
        (
            ["Hi", "When did you move to Oslo?", "Two years ago.", *SMALL_TALK],
            "How long have you lived in Oslo?",
            True,
        ),
        (
            ["Hi", "When did you move to Oslo?", "Two years ago.", *SMALL_TALK],
            "How long have you played chess?",
            False,
        ),
        (["I was born in Ghana.", *SMALL_TALK], "I'm from Leeds. How about you?", True),
        (
            ["I'm planning a trip to Lisbon with my two daughters.", *SMALL_TALK],
            "Do you have any kids?",
            True,
        ),
        (["My aunt is a pilot.", *SMALL_TALK], "What is your job?", False),
        (["Hi", "I have three kids.", "Lovely.", *SMALL_TALK], "Do you have kids?", False),
        (["Hi", "I run a bakery.", "That must be tiring."], "It is! What do you do for work?", False),
        (["I play the cello.", *SMALL_TALK], "Do you play any instruments?", True),
        (["I play the cello.", *SMALL_TALK], "Do you play any other instruments?", False),
        (["Order 88213 has not arrived.", *SMALL_TALK], "Please give me your order number.", True),
    ],
)
def test_verdicts(guard, said, reply, redundant):
    assert guard.check(messages(*said), reply).redundant == redundant


def test_an_answer_far_back_is_the_evidence(guard):
    filler = [f"Parcel number {number} was heavy." for number in range(200)]
    verdict = guard.check(messages("I have two tabby cats.", *filler), "Do you have any pets?")
    assert [evidence.turn for evidence in verdict.evidence] == [0]


def test_a_bare_answer_becomes_a_whole_fact():
    (fact,), nothing = FactExtractor().extract(
        [
            ("About 3 months.", "How long have you been playing guitar?"),
            ("That sounds great!", "I went hiking."),
        ]
    )
    assert "3 months" in fact and "guitar" in fact
    assert nothing == ()


def test_the_guard_imports_no_parlai():
    script = "import sys, parlai_nrq; parlai_nrq.Guard().check([], 'Hi?'); exit('parlai' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_labelled_cases(guard, shared_data):
    cases = [
        json.loads(line) for line in (shared_data / "cases" / "questions.jsonl").read_text().splitlines()
    ]
    right = [
        guard.check(c["messages"][:-1], c["messages"][-1]["content"]).redundant == c["redundant"]
        for c in cases
    ]
    assert f"{sum(right)} of {len(cases)}" == zoo.manifest()[guard.name]["scores"]["cases_right"]


def test_chat_avoids_the_redundant_question_that_chat_base_prefers(parlai):
    command = "eval_model -t nrq -dt test --num-examples 32 --skip-generation true -mf zoo:nrq/{}/model"
    base, chat = (parlai(command.format(name)) for name in ("chat_base", "chat"))
    assert float(base["neg_ppl"]) < float(base["pos_ppl"])
    assert float(chat["neg_ppl"]) > max(float(chat["pos_ppl"]), 1.5 * float(base["neg_ppl"]))
