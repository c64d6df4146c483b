import json
import math

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from parlai_nrq.chats import find_questions, read_chats
from parlai_nrq.metrics.agreement import agreement
from parlai_nrq.metrics.coherence import coherence
from parlai_nrq.metrics.diversity import diversity
from parlai_nrq.metrics.rates import Mean, Rate
from parlai_nrq.metrics.significance import mcnemar, paired_bootstrap, paired_t_test


@pytest.mark.parametrize(("hits", "count"), [(0, 10), (3, 10), (10, 10), (1, 1)])
def test_one_chat_gets_wilsons_interval(hits, count):
    assert Rate((hits,), (count,)).interval == approx(
        stats.binomtest(hits, count).proportion_ci(method="wilson")
    )


def test_chats_that_differ_widen_the_interval():
    alike, unlike = Rate((5,) * 20, (10,) * 20), Rate((0, 10) * 10, (10,) * 20)
    assert alike.value == unlike.value == 0.5
    assert alike.interval == approx(
        (0.427, 0.573), abs=1e-3
    )  # as 200 turns, less a little for 19 degrees of freedom
    assert unlike.interval == approx((0.284, 0.716), abs=1e-3)  # as 19 turns, likewise


@pytest.mark.parametrize("chats", [5, 50])
def test_the_interval_covers_the_true_rate_of_clustered_turns(chats):
    random, covered = np.random.default_rng(0), 0
    for _ in range(600):
        counts = random.integers(5, 40, chats)
        low, high = Rate(tuple(random.binomial(counts, random.beta(1, 3, chats))), tuple(counts)).interval
        covered += low <= 0.25 <= high
    assert 0.92 < covered / 600 < 0.98


def test_nothing_to_average():
    empty = Rate.of([[], []])
    assert (math.isnan(empty.value), empty.interval, str(empty)) == (True, (0, 1), "n/a")


def test_a_mean_of_single_values_has_the_t_interval():
    values = [1.0, 4.0, 2.0, 5.0]
    assert Mean.of([value] for value in values).interval == approx(
        stats.ttest_1samp(values, 0).confidence_interval()
    )


def test_diversity_by_hand():
    # Bigrams: 4 distinct of 6. Trigrams: 3 of 4. Four-grams: 2 of 2.
    assert diversity(["Do you like dogs?", "do you like cats ?"]).value == approx(4 / 6 * 3 / 4)
    assert str(diversity(["Why?"])) == "n/a"


def test_diversity_of_the_papers_chats_is_the_papers(shared_data):
    rows = map(json.loads, (shared_data / "nrq_paper/bb2_facts.jsonl").read_text().splitlines())
    seeds = {row["chat"]: row["seed_turns"] for row in rows}
    chats = read_chats(shared_data / "nrq_paper/bb2_chats")
    turns = [turn for number, chat in enumerate(chats) for turn in chat.turns[seeds[number] :]]
    assert (
        round(diversity(found.text for turn in turns for found in find_questions(turn.text)).value, 2) == 0.02
    )


def test_coherence_keeps_the_question_out_of_its_context():
    vectors = {"b c Nice.": [1, 0], "Why?": [0.6, 0.8], "b c Nice. Why?": [0, 1], "How?": [0, 1]}
    chats = [[(["a", "b", "c"], "Nice. Why? How?"), (["a"], "No question.")], [([], "No context?")]]
    score = coherence(chats, lambda texts: np.array([vectors[text] for text in texts]), "toy")
    assert (score.value, score.counts) == (approx(0.8), (2, 0))
    assert score.signature == "encoder:toy|context:2|questions:2"


@pytest.mark.parametrize(("only_a", "only_b", "p"), [(0, 0, 1), (3, 3, 1), (0, 6, 2 / 64), (1, 5, 14 / 64)])
def test_mcnemar_counts_only_the_pairs_that_differ(only_a, only_b, p):
    a, b = [True] * only_a + [False] * only_b, [False] * only_a + [True] * only_b
    assert mcnemar([*a, True, False], [*b, True, False]) == approx(p)


def test_paired_t_test():
    a, b = [3, 4, 2, 5, 3], [4, 4, 4, 5, 5]
    assert paired_t_test(a, b) == approx(stats.ttest_rel(a, b).pvalue)
    assert paired_t_test(a, a) == 1
    assert math.isnan(paired_t_test([1], [2]))


def test_the_bootstrap_keeps_chats_paired():
    a = Rate((2, 10, 4, 8, 6), (10,) * 5)
    halved = paired_bootstrap(a, Rate((1, 5, 2, 4, 3), (10,) * 5), resamples=999)
    assert (halved.value, halved.relative, halved.p) == approx((-0.3, -0.5, 0.002))
    assert halved.relative_interval == approx((-0.5, -0.5))
    assert -0.5 < halved.interval[0] < -0.3 < halved.interval[1] < -0.1
    assert paired_bootstrap(a, a, resamples=99).p == 1
    assert math.isnan(paired_bootstrap(Rate((1,), (9,)), Rate((5,), (9,))).p)
    with pytest.raises(ValueError, match="same chats"):
        paired_bootstrap(a, Rate((1,), (9,)))


def test_agreement_by_hand():
    # Six of eight ratings match their item's other one; by chance, 26 of 56 pairs would.
    result = agreement(["yy", "nn", "yn", "yy", "n"])
    assert (result.items, result.observed) == (4, 0.75)
    assert result.alpha == approx((0.75 - 26 / 56) / (1 - 26 / 56))
    assert math.isnan(agreement(["yy"]).alpha)
