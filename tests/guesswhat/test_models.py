import copy
from dataclasses import replace

import guesswhat_plain as plain
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from parlai_nrq.errors import InputError, NrqError
from parlai_nrq.generation import packing
from parlai_nrq.guesswhat.games import Exchange
from parlai_nrq.guesswhat.gdse import Gdse
from parlai_nrq.guesswhat.lstm import WordLstm, pack
from parlai_nrq.guesswhat.model_files import load_player
from parlai_nrq.guesswhat.objective import game_losses
from parlai_nrq.guesswhat.oracle import Oracle
from parlai_nrq.guesswhat.sizes import GdseSizes, OracleSizes
from parlai_nrq.guesswhat.training import Schedule, fit, questioner_loss
from parlai_nrq.guesswhat.vocabulary import Vocabulary

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def parameters(module):
    return sum(weight.numel() for weight in module.parameters())


def gradients(model, loss):
    return torch.autograd.grad(loss, list(model.parameters()))


def test_parameter_counts_at_the_papers_sizes():
    words = Vocabulary([str(number) for number in range(4901)])
    with torch.device("meta"):
        model, oracle = Gdse(words, GdseSizes()), Oracle(words, OracleSizes())
    counts = [parameters(part) for part in (model.encoder, model.generator, model.guesser, oracle)]
    assert counts == [10_382_336, 9_222_437, 421_632, 4_373_343]
    assert parameters(model) == sum(counts[:3])


@given(st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=6), min_size=1, max_size=5))
def test_the_packed_lstm_and_its_gradients_are_torchs(sequences):
    torch.manual_seed(0)
    reader, packed = WordLstm(6, 3, 4, context_size=2).double(), pack(sequences, torch.device("cpu"))
    start = torch.randn(len(sequences), 4, dtype=torch.double, requires_grad=True)
    context, owners = torch.randn(2, 2, dtype=torch.double), torch.arange(len(sequences)) % 2
    ours = reader(packed, start, context, owners)[packed.places]
    expected = []
    for tokens, hidden, owner in zip(sequences, start[:, None], owners, strict=True):
        inputs = torch.cat(
            [reader.embedding(torch.tensor(tokens)), context[owner].expand(len(tokens), -1)], 1
        )
        expected.append(reader.lstm(inputs, (hidden, torch.zeros_like(hidden)))[0])
    torch.testing.assert_close(ours, torch.cat(expected))
    mix = torch.randn_like(ours)
    found, wanted = (
        torch.autograd.grad(y, [start, *reader.parameters()], mix) for y in (ours, torch.cat(expected))
    )
    torch.testing.assert_close(found, wanted)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("counts_as_large", [0, packing.LARGE])
def test_encoding_once_gives_the_plain_versions_loss_and_gradients(
    untrained, games, images, device, counts_as_large, monkeypatch
):
    monkeypatch.setattr(packing, "LARGE", counts_as_large)
    untrained.dropout.p, batch = 0, games[:9]
    vectors = images([game.scene for game in batch])
    model = copy.deepcopy(untrained).to(device).train()
    ours, theirs = game_losses(model, batch, vectors).total(0), plain.loss(untrained, batch, vectors)
    tolerance = 1e-5 if device == "cpu" else 3e-3  # cuDNN computes in TF32
    close = {"check_device": False, "atol": tolerance, "rtol": tolerance}
    torch.testing.assert_close(ours, theirs, **close)
    torch.testing.assert_close(gradients(model, ours), gradients(untrained, theirs), **close)


def test_padding_is_never_guessed(untrained, games):
    scenes = [game.scene for game in games]
    # Objects' vectors are never negative, so with this state no real object beats a padding score of zero.
    scores = untrained.guesser(-torch.ones(len(scenes), 10), untrained.candidates(scenes))
    assert scores.max() < 0
    assert all(guess < len(scene.objects) for guess, scene in zip(scores.argmax(1), scenes, strict=True))


def test_an_unknown_category_is_refused(vocabulary, games):
    with pytest.raises(NrqError, match="larger --categories"):
        Oracle(vocabulary, OracleSizes(2, 2, 2, 2, 2, categories=2)).read_games(games)


def test_the_guesser_learns_only_in_every_nth_epoch(untrained, games, images):
    loss, learns = questioner_loss(untrained, images, modulo=3), []
    for epoch in range(5):
        untrained.zero_grad()
        loss(games[:2], epoch).backward()
        learns.append(untrained.guesser.category.weight.grad is not None)
    assert learns == [True, False, False, True, False]


@pytest.mark.parametrize("second", ["is it a person?", "is it on the left?"])
def test_unlikelihood_penalises_the_keyword_of_an_earlier_question(untrained, games, images, second):
    def losses(question, **options):
        game = replace(games[0], exchanges=(Exchange("is it a person?", "No"), Exchange(question, "No")))
        return game_losses(untrained, [game], images([game.scene]), **options)

    chance_of_person = (-losses("is it a person?").question.losses[8]).exp()
    penalised = losses(second, unlikelihood=True)
    torch.testing.assert_close(penalised.repeat.losses, -(1 - chance_of_person).log()[None])
    assert len(penalised.question.losses) == (5 if second == "is it a person?" else 11)


def test_a_stopped_run_resumes_to_the_same_weights(untrained, games, images, tmp_path):
    def run(name, validate):
        model = copy.deepcopy(untrained)
        loss, schedule = (
            questioner_loss(model, images, 1, unlikelihood_weight=1),
            Schedule(3, 8, 0.01, 1, 0.5),
        )
        best = fit(model, games[:16], loss, validate, schedule, 1, tmp_path / name)
        return model.state_dict(), best.state_dict()

    def scoring(*scores):
        remaining = iter(scores)
        return lambda _: next(remaining)

    unbroken = run("unbroken", scoring(1, 3, 2))
    with pytest.raises(StopIteration):
        run("broken", scoring(1, 3))
    torch.testing.assert_close(run("broken", scoring(2)), unbroken, atol=0, rtol=0)
    assert not torch.equal(*(states["encoder.join.bias"] for states in unbroken))


def test_a_model_file_carries_its_vocabulary_and_kind(trained, tmp_path):
    model = load_player(Gdse, trained.gdse_file)
    assert (model.vocabulary.words, model.sizes) == (trained.model.vocabulary.words, trained.model.sizes)
    torch.testing.assert_close(model.state_dict(), trained.model.state_dict())
    with pytest.raises(InputError, match="not a guesswhat_oracle model, but a guesswhat_gdse one"):
        load_player(Oracle, trained.gdse_file)
    torch.save({"guesswhat": {"agent": "guesswhat_gdse", "version": 2}}, tmp_path / "newer")
    with pytest.raises(InputError, match="format version 2"):
        load_player(Gdse, tmp_path / "newer")
