import copy
import math
from dataclasses import replace

import guesswhat_plain as plain
import pytest
import torch
from guesswhat import widen

from parlai_nrq.errors import NrqError
from parlai_nrq.generation.packing import has_fbgemm
from parlai_nrq.guesswhat.gdse import Gdse
from parlai_nrq.guesswhat.metrics import score
from parlai_nrq.guesswhat.oracle import Oracle
from parlai_nrq.guesswhat.play import play
from parlai_nrq.guesswhat.questioner import Questioner, Strategy, expected_information, question_search
from parlai_nrq.guesswhat.sizes import GdseSizes, OracleSizes
from parlai_nrq.guesswhat.stepping import Shortlist
from parlai_nrq.guesswhat.vectors import ImageVectors
from parlai_nrq.guesswhat.vocabulary import Vocabulary

BEAM = question_search("beam", 10)
BEST = Strategy(BEAM, True, "informative", "answers")
STRATEGIES = [Strategy(), Strategy(question_search("nucleus")), Strategy(BEAM, True, "informative"), BEST]


@pytest.fixture
def played(trained, images):
    def played(strategy, games, oracle=trained.oracle, **options):
        return play(Questioner(trained.model, images, strategy), oracle, games, **options)

    return played


@pytest.mark.parametrize("shortlist", [False, True])
def test_play_is_the_plain_versions(trained, games, images, monkeypatch, shortlist):
    if shortlist and not has_fbgemm():
        pytest.skip("the shortlist needs an x86 CPU")
    monkeypatch.setattr(Shortlist, "pays", lambda *_: shortlist)
    torch.manual_seed(0)
    model = copy.deepcopy(trained.model)
    # Noise in the dialogue state gives questions of many lengths, and near ties between words.
    model.encoder.join.weight.data += torch.randn_like(model.encoder.join.weight)
    model.generator.view[0].weight.data += 2 * torch.randn_like(model.generator.view[0].weight)
    ours = play(Questioner(model, images), trained.oracle, games)
    assert ours == plain.play(model, trained.oracle, games, images([game.scene for game in games]), 5)
    assert 10 < len({game.exchanges for game in ours}) < len(games)


def test_questions_that_never_end_are_cut_at_thirty_tokens(untrained, vocabulary, games, images):
    untrained.generator.output.bias.data[vocabulary.words.index("?")] = -99
    oracle = Oracle(vocabulary, OracleSizes(4, 4, 4, 4, 4))
    [game] = play(Questioner(untrained, images), oracle, games[:1], 1)
    assert len(game.exchanges[0].question.split()) == 30
    assert [game] == plain.play(untrained, oracle, games[:1], images([game.scene]), 1)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_game_does_not_depend_on_its_batch(games, played, strategy):
    together = played(strategy, games[:7], questions=None)
    assert together == played(strategy, games[:7], questions=None, games_per_batch=1)
    assert [len(game.exchanges) for game in together] == [len(game.exchanges) for game in games[:7]]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_questioner_learns_of_the_target_only_through_answers(games, played, strategy):
    class Blind:
        heard = 0

        def answer(self, games, questions):
            self.heard += len(questions)
            return [("Yes", "No")[len(question) % 2] for question in questions]

    oracle, games = Blind(), games[:12]
    moved = [
        replace(game, target=(game.target + 1) % len(game.scene.objects), exchanges=()) for game in games
    ]
    first, second = (
        [(game.exchanges, game.guess) for game in played(strategy, run, oracle)] for run in (games, moved)
    )
    assert first == second
    assert oracle.heard == 2 * 5 * len(games)


def test_blocking_ends_repeats_and_informative_questions_win_more(games, played):
    plainly, blocked, best = (
        score(played(strategy, games)) for strategy in (Strategy(), Strategy(BEAM, True), BEST)
    )
    assert plainly["grq"] > 50
    assert blocked["grq"] == best["grq"] == 0
    assert best["acc"] > max(plainly["acc"], blocked["acc"]) + 5


def test_blocking_also_rules_out_rewordings(games, played):
    for game in played(Strategy(question_search("beam", 30), True), games[:30], questions=3):
        wordings = {"is it a person ?", "is it the person ?", "a person ?", "is the object a person ?"}
        assert sum(exchange.question in wordings for exchange in game.exchanges) <= 1


def test_expected_information_by_hand():
    yes, no, coin = [0.0, 1, 0], [1.0, 0, 0], [0.5, 0.5, 0]
    answers = torch.tensor([[[yes, no, yes], [yes, yes, no], [coin, coin, coin]]])
    found = expected_information(torch.tensor([[0.5, 0.5, 0]]), answers)
    torch.testing.assert_close(found, torch.tensor([[math.log(2), 0, 0]]))


@pytest.mark.parametrize("strategy", [Strategy(), BEST])
def test_reading_a_played_dialogue_gives_its_guess(trained, games, images, played, strategy):
    run = played(strategy, games[:20], questions=None)
    questioner = Questioner(trained.model, images, strategy)
    guesses = questioner.guess_from([game.scene for game in run], [game.exchanges for game in run])
    assert guesses == [game.guess for game in run]
    assert all(game.guess < len(game.scene.objects) for game in played(strategy, games, questions=0))


def test_strategies_that_cannot_work_are_refused(untrained, images):
    with pytest.raises(NrqError, match="--inference beam"):
        Strategy(block_answered=True)
    with pytest.raises(NrqError, match="--answer-model-size"):
        Questioner(untrained, images, BEST)


def test_the_benchmarks_widened_players_play_as_the_small_ones(trained, games, played):
    words = Vocabulary([*trained.model.vocabulary.words, "unsaid"])
    model, oracle = (
        Gdse(words, GdseSizes(20, 40, 36, 12, 150)),
        Oracle(words, OracleSizes(20, 40, 20, 70, 36)),
    )
    small = copy.deepcopy(trained.model)
    small.answer_model = None
    widen(small, model)
    widen(trained.oracle, oracle)
    assert play(Questioner(model, ImageVectors(150)), oracle, games[:20]) == played(Strategy(), games[:20])


@pytest.mark.cuda
@pytest.mark.parametrize("strategy", [Strategy(), BEST])
def test_a_gpu_plays_as_a_cpu_does(trained, games, images, played, strategy):
    model, oracle = (copy.deepcopy(player).cuda() for player in (trained.model, trained.oracle))
    on_gpu = play(Questioner(model, images, strategy), oracle, games, None)
    same = [a == b for a, b in zip(on_gpu, played(strategy, games, questions=None), strict=True)]
    assert sum(same) >= 0.9 * len(same)  # TF32 may tip a near tie
