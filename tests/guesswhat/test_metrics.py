import warnings
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st
from nltk.translate.bleu_score import sentence_bleu

from parlai_nrq.errors import NrqError
from parlai_nrq.guesswhat.games import Dialogue, Exchange, read_dialogues
from parlai_nrq.guesswhat.metrics import (
    TrainingText,
    accuracy_p_value,
    harmonic_summaries,
    mutual_overlap,
    score,
)
from parlai_nrq.guesswhat.vocabulary import Vocabulary


def dialogue(*questions, won=None, id=None):
    return Dialogue(id, tuple(Exchange(question, "No") for question in questions), won)


@pytest.mark.parametrize(
    ("file", "grq", "mo"),
    [
        ("human_dialogues/train_first100.jsonl", 0.0, 0.0334),
        ("generated/strub_rl_greedy.jsonl", 69.0, 0.1247),
        ("generated/vdst_greedy.jsonl.gz", 20.45, 0.1204),
    ],
)
def test_published_dialogues(shared_data, file, grq, mo):
    scores = score(read_dialogues(shared_data / "guesswhat" / file))
    assert (round(scores["grq"], 2), round(scores["mo"], 4)) == (grq, mo)


def test_each_metric_by_hand():
    seen = [dialogue("is it a dog?", "is it a cat?")]
    training = TrainingText(Vocabulary.from_games(seen, min_count=1), seen)
    played = [
        dialogue("Is it a dog?", "a dog?", "is it a  dog ?", won=True),
        dialogue("is it a yak?", won=False),
    ]
    assert score(played, training) == pytest.approx(
        # MO leaves the one-question dialogue out. Of the six learnable words, "cat" is not used.
        {
            "games": 2,
            "questions": 2,
            "words": 6,
            "acc": 50,
            "grq": 50,
            "mo": 2 / 3,
            "nq": 1,
            "nq_share": 50,
            "gr": 500 / 6,
        }
    )


def test_what_cannot_be_known_is_none():
    scores = score([dialogue("a dog?")])
    assert [scores[name] for name in ("acc", "mo", "nq", "gr")] == [None] * 4


@given(st.lists(st.lists(st.sampled_from("ab"), min_size=1, max_size=7).map(tuple), min_size=2, max_size=5))
def test_mutual_overlap_is_nltks_bleu(questions):
    with warnings.catch_warnings(action="ignore"):
        expected = fmean(
            sentence_bleu(questions[:n] + questions[n + 1 :], q) for n, q in enumerate(questions)
        )
    assert mutual_overlap(questions) == pytest.approx(expected, abs=1e-9)


def test_the_summary_of_the_papers_table_2_prefers_what_the_paper_does():
    table = {
        "100-0": (46.3, 36.8, 0.27, 0.53, 20.6),
        "75-25 fixed": (47.9, 24.0, 0.20, 0.43, 20.2),
        "75-25 variable": (47.5, 26.6, 0.21, 0.41, 19.4),
        "50-50 fixed": (48.1, 22.5, 0.18, 0.37, 21.2),
        "50-50 variable": (47.0, 21.0, 0.18, 0.42, 21.1),
    }
    rows = [dict(zip(("acc", "grq", "mo", "nq", "gr"), row, strict=True)) for row in table.values()]
    assert max(zip(harmonic_summaries(rows), table, strict=True))[1] == "50-50 variable"


def test_the_summary_leaves_out_metrics_that_say_nothing():
    rows = [{"acc": 40, "grq": 0, "nq": 0, "gr": None}, {"acc": 80, "grq": 75, "nq": 0, "gr": 3}]
    assert harmonic_summaries(rows) == pytest.approx([2 / (2 + 1), 2 / (1 + 4)])


def test_mcnemar_pairs_games_by_id():
    first = [dialogue(won=n < 3, id=n) for n in range(8)]
    second = [dialogue(won=True, id=n) for n in reversed(range(8))]
    assert accuracy_p_value(first, second) == pytest.approx(2 / 2**5)
    for unpaired in (second[1:], [*second, second[0]]):
        with pytest.raises(NrqError, match="same games"):
            accuracy_p_value(first, unpaired)
