from types import SimpleNamespace

import pytest

from parlai_nrq.generation.options import Hypothesis, SearchOptions
from parlai_nrq.generation.passages import Line, Situation
from parlai_nrq.redundancy import responder
from parlai_nrq.redundancy.guard import Guard
from parlai_nrq.redundancy.responder import Draft, Responder
from parlai_nrq.redundancy.text import Statement

PETS, JOB, HOME = "Do you have any pets at home?", "What is your job?", "Where do you live?"
SAID = [Statement("I have a dog."), Statement("I teach.")]


@pytest.fixture
def write(keyword_models, monkeypatch):
    """Replies under a guard, where each search gives the next list of texts. Token ids are the texts."""

    def run(*results, said=SAID):
        searches, waiting = [], iter(results)

        def search(generator, requests, options, encoding):
            searches.append((requests[0], options))
            return [[Hypothesis(text, 0.0) for text in next(waiting)]]

        monkeypatch.setattr(responder, "search", search)
        same = lambda value: value  # noqa: E731
        formatter = SimpleNamespace(encode=same, context=same, prompt=same)
        draft = Draft(Situation((Line(False, "Hi."),)), said)
        generator = SimpleNamespace(backbone=SimpleNamespace(decode=same), critic=None)
        Responder(generator, formatter, SearchOptions()).write([draft], Guard())
        assert len(searches) == len(results)
        return draft.text, searches

    return run


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ([[HOME, PETS]], HOME),
        ([["Nice.", HOME]], "Nice."),
        ([[PETS, "Nice.", JOB, HOME]], HOME),
        ([[f"{HOME} {PETS}", "What do you eat?"]], "What do you eat?"),
        ([[PETS, "Nice."], [JOB, HOME]], HOME),
        ([[PETS, "Nice."], [JOB], [JOB]], "Nice."),
        ([[PETS], [JOB], ["Any cats?"], ["Do you teach?"]], "I see."),
        ([[f"Lovely. So, {PETS.lower()} Bye."], [f"So, {PETS.lower()}"]], "Lovely. Bye."),
        ([[f"Lovely. {PETS} {HOME}", "Nice."], [PETS]], f"Lovely. {HOME}"),
        ([[f"Lovely. {PETS} {JOB} Bye."], [PETS]], "Lovely. Bye."),
    ],
)
def test_choose_then_retry_then_drop(write, results, expected):
    assert write(*results)[0] == expected


def test_a_retry_sees_the_answer_and_may_not_repeat_the_question(write):
    _, ((first, plain), (retry, forced)) = write([PETS], [HOME])
    assert (first.prompt.partner_facts, first.blocked, plain.force_question) == ((), (), False)
    assert (retry.prompt.partner_facts, forced.force_question) == (("I have a dog.",), True)
    assert set(retry.blocked) == {"Do you have any pets", " Do you have any pets"}
    assert retry.seed != first.seed
    assert (plain.context_block_ngram, forced.context_block_ngram) == (-1, 4)


def test_beams_that_share_a_question_cost_one_check(write, keyword_models):
    write([f"{lead} {PETS}" for lead in ("Oh.", "Ah.", "Hm.")] + [HOME], said=SAID[:1])
    assert [ask.question for ask, _ in keyword_models.classifier.seen] == [PETS, HOME]


def test_with_nothing_said_nothing_is_checked(write, keyword_models):
    assert write([PETS], said=[])[0] == PETS and not keyword_models.classifier.seen
