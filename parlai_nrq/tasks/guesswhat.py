"""GuessWhat?! (de Vries et al. 2017): `-t guesswhat`, `guesswhat:oracle` and `guesswhat:mixed`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from parlai.core.message import Message
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.core.teachers import FixedDialogTeacher
from parlai.utils import logging
from parlai.utils.data import DatatypeHelper
from parlai.utils.distributed import get_rank, num_workers

from parlai_nrq.errors import NrqError
from parlai_nrq.guesswhat.datasets import describe_games, load_split
from parlai_nrq.guesswhat.display import object_label, scene_line, transcript
from parlai_nrq.guesswhat.games import ANSWERS, QUESTIONS, Game
from parlai_nrq.guesswhat.mixing import (
    MAX_TRAINING_QUESTIONS,
    inject_repeats,
    mix,
    swap_answers,
    training_games,
)


def games_in(opt: Opt, split: str) -> Sequence[Game]:
    """All the games of a split, from where the options say."""
    return load_split(opt.get("guesswhat_data"), split, opt["datapath"])


def announce(opt: Opt, split: str, games: Sequence[Game]) -> None:
    origin = opt.get("guesswhat_data") or "made-up scenes (name other games with --guesswhat-data)"
    logging.info(f"GuessWhat?! {split}: {describe_games(games)}, from {origin}")


class DefaultTeacher(FixedDialogTeacher):
    """One example is a whole game: the text shows its scene and dialogue, and the label is its target."""

    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        super().add_cmdline_args(parser, partial_opt)
        add = parser.add_argument_group("GuessWhat?! games").add_argument
        add(
            "--guesswhat-data",
            metavar="DIR",
            help="A folder of guesswhat.{train,valid,test}.jsonl.gz, or `official` to download them. "
            "Default: simulated games on made-up scenes.",
        )
        add(
            "--guesswhat-max-questions",
            type=int,
            default=MAX_TRAINING_QUESTIONS,
            help="Train on the games that were won with at most this many questions.",
        )
        add(
            "--guesswhat-oracle",
            metavar="MODEL",
            help="A guesswhat_oracle model. With it, evaluation plays each game afresh.",
        )
        add("--guesswhat-questions", type=int, default=QUESTIONS, help="Questions before the guess.")
        add(
            "--guesswhat-log",
            metavar="FILE",
            help="Write the games that evaluation plays, in the official format.",
        )
        parser.set_defaults(metrics="accuracy")
        return parser

    def __init__(self, opt: Opt, shared: dict[str, Any] | None = None) -> None:
        super().__init__(opt, shared)
        self.id = opt["task"]
        self.split = DatatypeHelper.fold(opt["datatype"])
        self.examples = shared["examples"] if shared else self._load()
        self.reset()

    def _load(self) -> Sequence[Any]:
        games = self.select(games_in(self.opt, self.split))
        if not games:
            limit = self.opt["guesswhat_max_questions"]
            raise NrqError(
                f"no {self.split} game was won with 1 to {limit} questions (--guesswhat-max-questions)"
            )
        announce(self.opt, self.split, games)
        examples = self.examples_of(games)
        return examples if self.training else examples[get_rank() :: num_workers()]

    def select(self, games: Sequence[Game]) -> Sequence[Game]:
        """Training takes the paper's filter; evaluation plays every game, whatever its status."""
        return training_games(games, self.opt["guesswhat_max_questions"]) if self.split == "train" else games

    def examples_of(self, games: Sequence[Game]) -> Sequence[Any]:
        return games

    def get(self, episode_idx: int, entry_idx: int = 0) -> Message:
        game = self.examples[episode_idx]
        return Message(
            text=f"{scene_line(game)}\n{transcript(game)}",
            labels=[object_label(game.scene, game.target)],
            game=game,
            epoch_size=len(self.examples),
            episode_done=True,
        )

    def num_examples(self) -> int:
        return len(self.examples)

    num_episodes = num_examples

    def report(self) -> dict[str, Any]:
        """Word overlap with a label says nothing here."""
        return {
            name: value
            for name, value in super().report().items()
            if name not in ("f1", "precision", "recall")
        }


class OracleTeacher(DefaultTeacher):
    """One example is a question about a target. As in de Vries et al., every split keeps only won games."""

    def select(self, games: Sequence[Game]) -> Sequence[Game]:
        return training_games(games, self.opt["guesswhat_max_questions"])

    def examples_of(self, games: Sequence[Game]) -> Sequence[Any]:
        return [(game, exchange) for game in games for exchange in game.exchanges]

    def get(self, episode_idx: int, entry_idx: int = 0) -> Message:
        game, exchange = self.examples[episode_idx]
        target, image = game.scene.objects[game.target], game.scene.image
        box = ", ".join(f"{side:.0f}" for side in target.bbox)
        return Message(
            text=f"Target: {target.category} at ({box}) of {image.width}x{image.height}\n{exchange.question}",
            labels=[exchange.answer],
            label_candidates=ANSWERS,
            game=game,
            question=exchange.question,
            episode_done=True,
        )


class MixedTeacher(DefaultTeacher):
    """Training games of which a share is self-play, or is spoilt on purpose. Other splits are unchanged."""

    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        super().add_cmdline_args(parser, partial_opt)
        add = parser.add_argument_group("GuessWhat?! mixed batches").add_argument
        add(
            "--guesswhat-questioner",
            metavar="MODEL",
            help="The guesswhat_gdse model whose games are mixed in.",
        )
        add(
            "--guesswhat-share",
            type=float,
            help="The share of games that self-play replaces. Default: 0.5, or 0 beside a control.",
        )
        add(
            "--guesswhat-length",
            choices=("fixed", "variable"),
            default="fixed",
            help="Self-play asks --guesswhat-questions, or as many as the game that it replaces.",
        )
        add("--guesswhat-swap", type=float, default=0.0, help="Control: the share of answers to turn around.")
        add(
            "--guesswhat-repeat",
            type=float,
            default=0.0,
            help="Control: the share of games to give a repeat.",
        )
        add("--guesswhat-seed", type=int, default=0, help="Chooses the games and answers to change.")
        return parser

    def examples_of(self, games: Sequence[Game]) -> Sequence[Any]:
        if self.split != "train":
            return games
        opt = self.opt
        share, swap, repeat, seed = (opt[f"guesswhat_{name}"] for name in ("share", "swap", "repeat", "seed"))
        if share is None:
            share = 0 if (swap or repeat) and not opt["guesswhat_questioner"] else 0.5
        if share:
            games = mix(games, share, self._self_play(), seed)
        logging.info(
            f"Self-play in {share:.0%} of games, repeats in {repeat:.0%}; {swap:.0%} of answers swapped"
        )
        return inject_repeats(swap_answers(games, swap, seed), repeat, seed)

    def _self_play(self) -> Any:
        from parlai_nrq.agents.base.guesswhat import open_player
        from parlai_nrq.guesswhat.play import play

        opt = self.opt
        if not (opt["guesswhat_questioner"] and opt["guesswhat_oracle"]):
            raise NrqError(
                "self-play needs two trained players: --guesswhat-questioner and --guesswhat-oracle"
            )
        questioner = open_player(opt, opt["guesswhat_questioner"], "guesswhat_gdse").questioner
        oracle = open_player(opt, opt["guesswhat_oracle"], "guesswhat_oracle").model
        questions = opt["guesswhat_questions"] if opt["guesswhat_length"] == "fixed" else None
        if questions == 0:
            raise NrqError("a game to train on needs a question; raise --guesswhat-questions")
        return partial(play, questioner, oracle, questions=questions, seed=opt["guesswhat_seed"])
