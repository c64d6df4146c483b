"""`-m guesswhat_gdse`: the GDSE-SL questioner (Shekhar et al. 2019), and ways to end its repeats."""

import os
import shlex
from dataclasses import replace
from typing import Any

import torch
from parlai.core.message import Message
from parlai.core.metrics import AverageMetric, Metric
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.core.torch_agent import Batch, Output
from parlai.core.torch_generator_agent import PPLMetric, TorchGeneratorAgent
from parlai.utils import logging

from parlai_nrq.agents.base.guesswhat import PlayerAgent
from parlai_nrq.errors import NrqError
from parlai_nrq.guesswhat.display import object_label
from parlai_nrq.guesswhat.gdse import Gdse
from parlai_nrq.guesswhat.objective import UNLIKELIHOOD_WEIGHT, GameLosses, Terms, game_losses, trains_guesser
from parlai_nrq.guesswhat.questioner import Questioner, Strategy, question_search
from parlai_nrq.guesswhat.vectors import ImageVectors

_METHODS = ("greedy", "beam", "topk", "nucleus")


class GuesswhatGdseAgent(PlayerAgent, TorchGeneratorAgent):
    """Reads a game's dialogue and names an object. In the GuessWhat?! worlds it asks the questions too."""

    player = Gdse
    task = "guesswhat"

    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        TorchGeneratorAgent.add_cmdline_args(parser, partial_opt)
        cls.add_player_args(parser, partial_opt, epochs=100, batchsize=12)
        add = parser.add_argument_group("GuessWhat?! questioner").add_argument
        add(
            "--image-vectors",
            metavar="DIR",
            help="From guesswhat_features. Other scenes get a summary of their objects.",
        )
        add(
            "--modulo",
            type=int,
            default=7,
            help="The guesser learns in every epoch that this divides, from 0.",
        )
        add(
            "--objective",
            choices=("mle", "unlikelihood"),
            default="mle",
            help="unlikelihood penalises repeats.",
        )
        add(
            "--unlikelihood-weight",
            type=float,
            default=UNLIKELIHOOD_WEIGHT,
            help="Against 1 for the other losses.",
        )
        add(
            "--block-answered",
            type="bool",
            default=False,
            help="Never ask a question again, reworded or not.",
        )
        add(
            "--choose",
            choices=("likeliest", "informative"),
            default="likeliest",
            help="Which of the beam's questions to ask. `informative` looks at the candidate list.",
        )
        add(
            "--guess-by",
            choices=("state", "answers"),
            default="state",
            help="GDSE's guesser, or Bayes' rule under the questioner's answer model.",
        )
        add(
            "--fluency-weight",
            type=float,
            default=Strategy.fluency_weight,
            help="For --choose informative: the worth of a nat of log-probability, in nats of information.",
        )
        parser.set_defaults(beam_length_penalty=0.0)
        return parser

    def __init__(self, opt: Opt, shared: dict[str, Any] | None = None) -> None:
        PlayerAgent.__init__(self, opt, shared)
        if self.opt["modulo"] < 1:
            raise NrqError("--modulo must be at least 1")
        self.questioner: Questioner = shared["questioner"] if shared else self._build_questioner()

    def build_model(self) -> Gdse:
        model = super().build_model()
        width = self.opt["answer_model_size"]
        is_new_run = self._should_initialize_optimizer() and self._start != self.opt.get("model_file")
        if width and model.answer_model is None and is_new_run:
            model.add_answer_model(width)
        return model

    def _build_questioner(self) -> Questioner:
        opt = self.opt
        if opt["inference"] not in _METHODS:
            raise NrqError(f"guesswhat_gdse decodes by {', '.join(_METHODS)}, not {opt['inference']}")
        if opt["beam_context_block_ngram"] > 0 or opt["beam_block_list_filename"]:
            raise NrqError("guesswhat_gdse blocks whole questions, not phrases: use --block-answered true")
        if opt["image_vectors"]:  # It is saved with the model, which may be opened from anywhere.
            opt["image_vectors"] = os.path.abspath(opt["image_vectors"])
        search = replace(
            question_search(opt["inference"], opt["beam_size"]),
            min_length=max(1, opt["beam_min_length"]),
            block_ngram=opt["beam_block_ngram"],
            length_penalty=opt["beam_length_penalty"],
            top_k=opt["topk"],
            top_p=opt["topp"],
            temperature=opt["temperature"],
        )
        images = ImageVectors(self.model.sizes.image_vector_size, opt["image_vectors"])
        stand_in = "a summary of the scene's objects"
        logging.info(
            f"Image vectors: {f'{images.backbone}, or without a photo ' if images.backbone else ''}{stand_in}"
        )
        strategy = Strategy(
            search, opt["block_answered"], opt["choose"], opt["guess_by"], opt["fluency_weight"]
        )
        return Questioner(self.model, images, strategy)

    def share(self) -> dict[str, Any]:
        return super().share() | {"questioner": self.questioner}

    def understands(self, message: Message) -> bool:
        return "game" in message and "epoch_size" in message

    def compute_loss(self, batch: Batch, return_output: bool = False) -> torch.Tensor:
        epoch = self.metrics["examples_seen"] // batch.messages[0]["epoch_size"]
        terms = self._losses(batch, trains_guesser(epoch, self.opt["modulo"]), self.opt["objective"] != "mle")
        return terms.total(self.opt["unlikelihood_weight"])

    def eval_step(self, batch: Batch) -> Output | None:
        """The losses on each game's own dialogue, and the object that it points to."""
        if not batch.messages:
            return None
        self.model.eval()
        self._losses(batch, guesser=True, unlikelihood=False)
        games = [message["game"] for message in batch.messages]
        guesses = self.questioner.guess_from(
            [game.scene for game in games], [game.exchanges for game in games]
        )
        return Output([object_label(game.scene, guess) for game, guess in zip(games, guesses, strict=True)])

    def _losses(self, batch: Batch, guesser: bool, unlikelihood: bool) -> GameLosses:
        games = [message["game"] for message in batch.messages]
        images = self.questioner.images([game.scene for game in games])
        terms = game_losses(self.model, games, images, guesser, unlikelihood)
        self._record(len(games), terms.question, loss=AverageMetric, ppl=PPLMetric)
        self._record(len(games), terms.guess, guess_loss=AverageMetric)
        self._record(len(games), terms.repeat, repeat_loss=AverageMetric)
        self._record(len(games), terms.answer, answer_loss=AverageMetric)
        return terms

    def _record(self, games: int, terms: Terms | None, **metrics: type[Metric]) -> None:
        if terms is None:
            return
        owners = torch.tensor(terms.games)
        sums = owners.bincount(terms.losses.detach().cpu(), games).tolist()
        per_game = list(zip(sums, owners.bincount(minlength=games).tolist(), strict=True))
        for name, kind in metrics.items():
            self.record_local_metric(
                name, [kind(total, count) if count else None for total, count in per_game]
            )

    def next_steps(self) -> list[str]:
        players = f"-t guesswhat{self.data_flag()} -mf {shlex.quote(self.opt['model_file'])}"
        oracle = shlex.quote(self.opt.get("guesswhat_oracle") or "ORACLE")
        return [f"parlai eval_model {players} --guesswhat-oracle {oracle}", f"parlai interactive {players}"]
