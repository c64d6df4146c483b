"""Training either player without ParlAI's loop, resumably, for recipes that train many."""

import copy
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from parlai_nrq.checkpoints import read_checkpoint
from parlai_nrq.files import atomic_write
from parlai_nrq.guesswhat.games import Game
from parlai_nrq.guesswhat.gdse import Gdse
from parlai_nrq.guesswhat.model_files import Player
from parlai_nrq.guesswhat.objective import game_losses, trains_guesser
from parlai_nrq.guesswhat.oracle import Oracle
from parlai_nrq.guesswhat.vectors import ImageVectors
from parlai_nrq.objectives import losses

_POOL = 4  # batches

BatchLoss = Callable[[list[Game], int], Tensor]
"""The loss of a batch of games in an epoch."""


@dataclass(frozen=True)
class Schedule:
    """The defaults are GDSE-SL's: 12 games make about 64 of its examples."""

    epochs: int = 100
    games_per_batch: int = 12
    learning_rate: float = 1e-4
    modulo: int = 7
    """The guesser learns, and the model is validated, in every epoch that this divides."""
    final_rate_share: float = 1.0
    """The learning rate falls in a straight line to this share of itself."""


def questioner_loss(
    model: Gdse, images: ImageVectors, modulo: int, unlikelihood_weight: float = 0
) -> BatchLoss:
    def loss(games: list[Game], epoch: int) -> Tensor:
        vectors = images([game.scene for game in games])
        terms = game_losses(model, games, vectors, trains_guesser(epoch, modulo), unlikelihood_weight > 0)
        return terms.total(unlikelihood_weight)

    return loss


def oracle_loss(model: Oracle) -> BatchLoss:
    return lambda games, epoch: losses.likelihood(*model.read_games(games)).mean()


def shuffled_batches(games: Sequence[Game], size: int) -> list[list[Game]]:
    """Each batch's games are of about one length, because the longest sets the LSTM's steps."""
    order, batches = random.sample(games, len(games)), []
    for start in range(0, len(order), _POOL * size):
        pool = sorted(order[start : start + _POOL * size], key=lambda game: len(game.exchanges))
        batches += [pool[first : first + size] for first in range(0, len(pool), size)]
    return random.sample(batches, len(batches))


def fit(
    model: Player,
    games: Sequence[Game],
    loss: BatchLoss,
    validate: Callable[[Player], float],
    schedule: Schedule,
    seed: int,
    progress_file: Path,
) -> Player:
    """Train `model` to the last epoch, and return a copy of it as it was when `validate` was highest.

    `progress_file` is rewritten after each epoch, and a run that finds it goes on as if it had never stopped.
    """
    optimizer = torch.optim.Adam(model.parameters(), schedule.learning_rate, fused=True)
    best, scores, done = copy.deepcopy(model), [], 0
    if progress_file.exists():
        saved = read_checkpoint(progress_file)
        model.load_state_dict(saved["model"])
        best.load_state_dict(saved["best"])
        optimizer.load_state_dict(copy.deepcopy(saved["optimizer"]))
        scores, done = saved["scores"], saved["epochs"]
    epochs = tqdm(range(done, schedule.epochs), progress_file.parent.name, unit="epoch", disable=None)
    for epoch in epochs:
        random.seed(f"{seed} {epoch}")
        torch.manual_seed(random.getrandbits(32))
        fall = (1 - schedule.final_rate_share) * epoch / max(1, schedule.epochs - 1)
        optimizer.param_groups[0]["lr"] = schedule.learning_rate * (1 - fall)
        model.train()
        for batch in shuffled_batches(games, schedule.games_per_batch):
            optimizer.zero_grad()
            loss(batch, epoch).backward()
            optimizer.step()
        model.eval()
        if trains_guesser(epoch, schedule.modulo):
            scores.append(validate(model))
            epochs.set_postfix(valid=scores[-1])
            if scores[-1] >= max(scores):
                best.load_state_dict(model.state_dict())
        states = {"model": model.state_dict(), "best": best.state_dict(), "optimizer": optimizer.state_dict()}
        with atomic_write(progress_file, "wb") as file:
            torch.save({**states, "scores": scores, "epochs": epoch + 1}, file)
    model.eval()
    return best.eval()
