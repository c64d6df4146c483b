"""What the recipe trains and plays. Each result is a file, and is made only if it is missing."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import torch

from parlai_nrq.errors import NrqError
from parlai_nrq.guesswhat.games import QUESTIONS, Dialogue, Game, read_dialogues, write_games
from parlai_nrq.guesswhat.gdse import Gdse
from parlai_nrq.guesswhat.metrics import TrainingText
from parlai_nrq.guesswhat.mixing import inject_repeats, mix, swap_answers, training_games
from parlai_nrq.guesswhat.model_files import Player, load_player, save_player
from parlai_nrq.guesswhat.objective import UNLIKELIHOOD_WEIGHT
from parlai_nrq.guesswhat.oracle import Oracle
from parlai_nrq.guesswhat.play import play
from parlai_nrq.guesswhat.questioner import Questioner, Strategy
from parlai_nrq.guesswhat.sizes import GdseSizes, OracleSizes
from parlai_nrq.guesswhat.training import BatchLoss, Schedule, fit, oracle_loss, questioner_loss
from parlai_nrq.guesswhat.vectors import ImageVectors
from parlai_nrq.guesswhat.vocabulary import Vocabulary


@dataclass(frozen=True)
class Scale:
    gdse: GdseSizes
    schedule: Schedule
    oracle: OracleSizes
    oracle_schedule: Schedule
    answer_model_size: int
    tuning: Schedule
    """For going on from GDSE-SL with unlikelihood."""


@dataclass(frozen=True)
class Training:
    """How a questioner is trained. The defaults give GDSE-SL."""

    share: float = 0
    variable: bool = False
    swap: float = 0
    repeat: float = 0
    unlikelihood: bool = False

    @property
    def name(self) -> str:
        parts = {
            f"mixed{100 * self.share:.0f}-{'variable' if self.variable else 'fixed'}": self.share,
            f"swap{100 * self.swap:.0f}": self.swap,
            f"repeat{100 * self.repeat:.0f}": self.repeat,
            "unlikelihood": self.unlikelihood,
        }
        return "-".join(part for part, used in parts.items() if used) or "gdse"


@dataclass(frozen=True)
class Method:
    label: str
    training: Training = field(default_factory=Training)
    strategy: Strategy = field(default_factory=Strategy)

    @property
    def name(self) -> str:
        strategy, search = self.strategy, self.strategy.search
        parts = [
            self.training.name,
            f"{search.method}{search.hypotheses}",
            strategy.choose,
            strategy.guess_by,
        ]
        return "-".join(parts) + "-blocked" * strategy.block_answered


@dataclass
class Experiments:
    splits: dict[str, Sequence[Game]]
    scale: Scale
    out: Path
    image_vectors: str | None = None
    device: str = "cpu"

    def __post_init__(self) -> None:
        self.games = training_games(self.splits["train"])
        if not self.games or not training_games(self.splits["valid"]):
            raise NrqError("the training and validation games must each hold a game that was won")
        self.vocabulary = Vocabulary.from_games(self.splits["train"])
        self.text = TrainingText(self.vocabulary, self.games)
        self.images = ImageVectors(self.scale.gdse.image_vector_size, self.image_vectors)

    @cached_property
    def oracle(self) -> Oracle:
        return self._answerer("oracle", self.scale.oracle, seed=0)

    @torch.inference_mode()
    def answer_accuracy(self, model: Oracle, split: str = "valid") -> float:
        games = training_games(self.splits[split])
        batches = (model.read_games(games[start : start + 1024]) for start in range(0, len(games), 1024))
        return 100 * torch.cat([logits.argmax(1) == given for logits, given in batches]).float().mean().item()

    def questioner(self, training: Training, seed: int, which: str = "model") -> Gdse:
        """`which` is "model", the best on the validation games, or "last"."""
        folder = self.out / "models" / f"{training.name}-seed{seed}"
        if not (folder / "model").exists():
            games, oracle = self.training_set(training, seed), self.oracle
            start = self.questioner(Training(), seed) if training.unlikelihood else None
            torch.manual_seed(seed)
            model = start or Gdse(self.vocabulary, self.scale.gdse).to(self.device)
            schedule = self.scale.tuning if training.unlikelihood else self.scale.schedule
            loss = questioner_loss(
                model, self.images, schedule.modulo, UNLIKELIHOOD_WEIGHT * training.unlikelihood
            )
            self._train(model, games, loss, partial(self._game_accuracy, oracle), schedule, seed, folder)
        return load_player(Gdse, folder / which).to(self.device)

    def training_set(self, training: Training, seed: int) -> list[Game]:
        games = self.games
        if training.share:  # As in the paper, the games are those of GDSE-SL's last epoch, not its best.
            questioner = Questioner(self.questioner(Training(), seed, "last"), self.images)
            self_play = partial(
                play, questioner, self.oracle, questions=None if training.variable else QUESTIONS
            )
            games = mix(games, training.share, self_play, seed)
        return inject_repeats(swap_answers(games, training.swap, seed), training.repeat, seed)

    def played(self, method: Method, seed: int, split: str) -> list[Dialogue]:
        path = self.out / "played" / split / f"{method.name}-seed{seed}.jsonl.gz"
        if not path.exists():
            questioner = Questioner(self.player(method, seed), self.images, method.strategy)
            write_games(path, play(questioner, self.oracle, self.splits[split], seed=seed))
        return read_dialogues(path)

    def player(self, method: Method, seed: int) -> Gdse:
        model = self.questioner(method.training, seed)
        if method.strategy.needs_answer_model:
            # The answer model shares no weights with the rest, so one serves all the questioners of a seed.
            model.add_answer_model(self.scale.answer_model_size)
            assert model.answer_model is not None
            model.answer_model = self._answerer(f"answer-model-seed{seed}", model.answer_model.sizes, seed)
        return model

    def _answerer(self, name: str, sizes: OracleSizes, seed: int) -> Oracle:
        folder = self.out / "models" / name
        if not (folder / "model").exists():
            torch.manual_seed(seed)
            model = Oracle(self.vocabulary, sizes).to(self.device)
            self._train(
                model,
                self.games,
                oracle_loss(model),
                self.answer_accuracy,
                self.scale.oracle_schedule,
                seed,
                folder,
            )
        return load_player(Oracle, folder / "model").to(self.device)

    def _game_accuracy(self, oracle: Oracle, model: Gdse) -> float:
        played = play(Questioner(model, self.images), oracle, self.splits["valid"])
        return 100 * sum(game.won for game in played) / len(played)

    def _train(
        self,
        model: Player,
        games: Sequence[Game],
        loss: BatchLoss,
        validate: Callable[[Player], float],
        schedule: Schedule,
        seed: int,
        folder: Path,
    ) -> None:
        print(f"Training {folder.name}", file=sys.stderr, flush=True)
        best = fit(model, games, loss, validate, schedule, seed, folder / "progress")
        options = {"image_vectors": self.image_vectors} if isinstance(model, Gdse) else {}
        save_player(model, folder / "last", options)
        save_player(best, folder / "model", options)
        (folder / "progress").unlink()
