"""GDSE's training step and self-play, at the paper's sizes, against a plain version on the same weights.

Random weights never end a question, and training 20M of them takes hours. So for `play` two small players are
trained on simulated games, and widened with zeros to the paper's sizes: the arithmetic is that of the large
models, and the dialogues are those of trained ones.
"""

import argparse
import random
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import guesswhat_plain as plain
import torch
from timing import progress, seconds
from torch import Tensor

from parlai_nrq.guesswhat.categories import CATEGORY_IDS
from parlai_nrq.guesswhat.games import QUESTIONS, Game, Scene
from parlai_nrq.guesswhat.gdse import Gdse
from parlai_nrq.guesswhat.mixing import training_games
from parlai_nrq.guesswhat.model_files import Player
from parlai_nrq.guesswhat.objective import game_losses
from parlai_nrq.guesswhat.oracle import Oracle
from parlai_nrq.guesswhat.play import play
from parlai_nrq.guesswhat.questioner import Questioner
from parlai_nrq.guesswhat.scenes import invent_scenes
from parlai_nrq.guesswhat.simulator import simulate_games
from parlai_nrq.guesswhat.sizes import GdseSizes, OracleSizes
from parlai_nrq.guesswhat.training import Schedule, fit, oracle_loss, questioner_loss
from parlai_nrq.guesswhat.vectors import SPATIAL_SIZE, SUMMARY_SIZE, ImageVectors
from parlai_nrq.guesswhat.vocabulary import Vocabulary, tokenize

PAPER_WORDS = 4901
TRAINING_STEPS = 4
TRAINING_SCENES = 2000
PLAIN_BATCH = 256


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--games", type=int, default=4096, help="to play, each on a scene of its own")
    parser.add_argument("--device", default="cpu")


def run(args: argparse.Namespace) -> dict[str, Any]:
    torch.manual_seed(0)
    scenes = _varied_scenes(TRAINING_SCENES + args.games)
    games = training_games(simulate_games(scenes[:TRAINING_SCENES], 2))
    words = Vocabulary.from_games(games)
    paper_words = Vocabulary([*words.words, *(f"word{number}" for number in range(len(words), PAPER_WORDS))])
    model, oracle = Gdse(paper_words, GdseSizes()), Oracle(paper_words, OracleSizes())
    images = ImageVectors(model.sizes.image_vector_size)
    results = {"train": _time_training(model.to(args.device), games, images)}

    progress("Training two small players")
    small_model, small_oracle = _small_players(words, games)
    widen(small_model, model)
    widen(small_oracle, oracle)
    unseen = simulate_games(scenes[TRAINING_SCENES:], 1)
    results["play"] = _time_play(model.eval(), oracle.to(args.device), unseen, images)
    return {
        "ratios": {name: times["plain_s"] / times["ours_s"] for name, times in results.items()},
        **results,
    }


def _time_training(model: Gdse, games: Sequence[Game], images: ImageVectors) -> dict[str, float]:
    """Forward, backward and Adam, on the same batches. With a rate of 0, both see the same weights."""
    size = 15  # games, which here make about 64 questions
    batches = [games[start : start + size] for start in range(0, TRAINING_STEPS * size, size)]
    optimizer = torch.optim.Adam(model.parameters(), 0, fused=True)

    def steps(loss: Callable[[Gdse, Sequence[Game], Tensor], Tensor], count: int = TRAINING_STEPS) -> None:
        for batch in batches[:count]:
            optimizer.zero_grad()
            loss(model, batch, images([game.scene for game in batch])).backward()
            optimizer.step()

    def ours(*inputs: Any) -> Tensor:
        return game_losses(*inputs).total(0)

    progress("Timing training")
    steps(ours, 1)
    steps(plain.loss, 1)
    return {
        "plain_s": seconds(lambda: steps(plain.loss), 3) / TRAINING_STEPS,
        "ours_s": seconds(lambda: steps(ours), 3) / TRAINING_STEPS,
        "questions_per_batch": sum(len(game.exchanges) for batch in batches for game in batch) / len(batches),
    }


def _time_play(model: Gdse, oracle: Oracle, games: list[Game], images: ImageVectors) -> dict[str, float]:
    """Seconds a game. The plain version shares no work between games, so one full batch gives its speed."""
    progress("Timing play")
    questioner, sample, played = Questioner(model, images), games[:PLAIN_BATCH], dict[str, list[Game]]()

    def plainly(batch: list[Game]) -> None:
        played["plain"] = plain.play(model, oracle, batch, images([game.scene for game in batch]), QUESTIONS)

    def ours(batch: list[Game]) -> None:
        played["ours"] = play(questioner, oracle, batch)

    plainly(games[:2])
    ours(games[:2])
    times = {
        "plain_s": seconds(lambda: plainly(sample), 3) / len(sample),
        "ours_on_one_batch_s": seconds(lambda: ours(sample), 1) / len(sample),
        "ours_s": seconds(lambda: ours(games), 3) / len(games),
    }
    questions = [tokenize(exchange.question) for game in played["ours"] for exchange in game.exchanges]
    return times | {
        "same_games": sum(a == b for a, b in zip(played["plain"], played["ours"], strict=False))
        / len(sample),
        "tokens_per_question": sum(map(len, questions)) / len(questions),
        "distinct_histories_in_one_batch": distinct_histories(played["plain"]),
    }


def _varied_scenes(count: int) -> list[Scene]:
    """Made-up scenes, with their categories renamed, or a small model would open every game alike."""
    rng, names, scenes = random.Random(0), list(CATEGORY_IDS)[:20], []
    for scene in invent_scenes(count):
        renamed = dict(
            zip(dict.fromkeys(each.category for each in scene.objects), rng.sample(names, 20), strict=False)
        )
        objects = [(each, renamed[each.category]) for each in scene.objects]
        scenes.append(
            Scene(
                scene.image,
                tuple(replace(each, category=name, category_id=CATEGORY_IDS[name]) for each, name in objects),
            )
        )
    return scenes


def distinct_histories(games: Sequence[Game]) -> float:
    """Distinct dialogue histories over all turns. The fewer there are, the more work games can share."""
    histories = [game.exchanges[: turn + 1] for game in games for turn in range(len(game.exchanges))]
    return len(set(histories)) / len(histories)


def _small_players(words: Vocabulary, games: list[Game]) -> tuple[Gdse, Oracle]:
    model = Gdse(words, GdseSizes(32, 64, 64, 16, SUMMARY_SIZE, 0))
    oracle = Oracle(words, OracleSizes(16, 32, 16, 64, 32))
    with tempfile.TemporaryDirectory() as scratch:
        for player, loss, epochs in (
            (model, questioner_loss(model, ImageVectors(SUMMARY_SIZE), modulo=8), 8),
            (oracle, oracle_loss(oracle), 4),
        ):
            schedule = Schedule(epochs, 32, 1e-2, modulo=epochs)
            fit(player, games, loss, lambda _: 0, schedule, 0, Path(scratch, type(player).__name__))
    return model, oracle


@torch.no_grad()
def widen(small: Player, large: Player) -> None:
    """Give `large` the weights of `small`, and zeros elsewhere, so that it computes the same function."""
    for (name, source), target in zip(small.named_parameters(), large.parameters(), strict=True):
        target.fill_(-30 if name == "generator.output.bias" else 0)  # The added words are never said.
        gates = 4 if ".lstm." in name else 1
        for rows, wide_rows in zip(source.chunk(gates), target.chunk(gates), strict=True):
            parts = zip(_inputs(small, name, rows), _inputs(large, name, wide_rows), strict=True)
            for part, wide_part in parts:
                wide_part[tuple(map(slice, part.shape))] = part.to(wide_part.device)


def _inputs(model: Gdse | Oracle, name: str, weight: Tensor) -> Sequence[Tensor]:
    """A weight's columns, split where its input is several vectors joined."""
    sizes: Any = model.sizes
    if name == "first.weight":
        return weight.split([sizes.hidden_size, sizes.category_size, SPATIAL_SIZE], 1)
    first = {
        "encoder.join.weight": "encoder_size",
        "generator.writer.lstm.weight_ih_l0": "embedding_size",
        "guesser.layers.0.weight": "category_size",
    }
    return weight.tensor_split([getattr(sizes, first[name])], 1) if name in first else [weight]
