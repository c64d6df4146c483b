"""GuessWhat?! worlds: a questioner plays against the Oracle model, in batches, or against a person."""

import random
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from parlai.core.agents import Agent, create_agent
from parlai.core.message import Message
from parlai.core.metrics import AverageMetric, Metric
from parlai.core.opt import Opt
from parlai.core.worlds import DialogPartnerWorld, World
from parlai.utils import logging
from parlai.utils.data import DatatypeHelper
from parlai.utils.distributed import all_gather_list, is_primary_worker
from parlai.utils.misc import nice_report, warn_once

from parlai_nrq.errors import NrqError
from parlai_nrq.guesswhat.datasets import describe_games
from parlai_nrq.guesswhat.display import draw_scene, object_label, outcome, scene_line
from parlai_nrq.guesswhat.games import Exchange, Game, parse_answer, write_games
from parlai_nrq.guesswhat.metrics import TrainingText, score
from parlai_nrq.guesswhat.mixing import training_games
from parlai_nrq.scripts.outputs import check_outputs
from parlai_nrq.tasks.guesswhat import announce, games_in


class Referee(Agent):
    """Stands between the teacher and the two players. Only the Oracle is shown the target."""

    def __init__(self, opt: Opt, shared: dict[str, Any] | None = None, players: Sequence[Any] = ()) -> None:
        super().__init__(opt)
        self.agent, self.oracle = shared["players"] if shared else players
        self.id = self.agent.getID()
        self.played: list[Game] = []

    def share(self) -> dict[str, Any]:
        return super().share() | {"players": (self.agent, self.oracle)}

    def play(self, games: Sequence[Game]) -> list[Game]:
        from parlai_nrq.guesswhat.play import play

        opt, players = self.opt, (self.agent.questioner, self.oracle.model)
        played = play(*players, games, opt["guesswhat_questions"], seed=opt.get("seed") or 0)
        self.played += played
        return played

    def act(self) -> Message:
        return self.batch_act([self.observation])[0]

    def batch_act(self, observations: list[Message]) -> list[Message]:
        """The questioner's losses on the teacher's dialogues, and its guess after a dialogue of its own."""
        replies = self.agent.batch_act(observations)
        rows = [row for row, message in enumerate(observations) if not message.is_padding()]
        for row, game in zip(rows, self.play([observations[row]["game"] for row in rows]), strict=True):
            assert game.guess is not None
            replies[row].force_set("text", object_label(game.scene, game.guess))
            replies[row]["played"] = outcome(game)
        return replies

    @cached_property
    def _training_text(self) -> TrainingText:
        games = training_games(games_in(self.opt, "train"), self.opt["guesswhat_max_questions"])
        return TrainingText(self.agent.model.vocabulary, games)

    def report(self) -> dict[str, Metric]:
        scores, count = score(self.played, self._training_text), len(self.played)
        shown = ("acc", "grq", "mo", "nq", "nq_share", "gr")
        ours = {
            name: AverageMetric(value * count, count) for name in shown if (value := scores[name]) is not None
        }
        return self.agent.report() | ours

    def reset(self) -> None:
        """ParlAI resets a world when its evaluation is over."""
        if self.opt.get("guesswhat_log") and self.played:
            games = [game for played in all_gather_list(self.played) for game in played]
            if is_primary_worker():
                _save(self.opt["guesswhat_log"], games)
        self.played = []

    shutdown = reset


class DefaultWorld(DialogPartnerWorld):
    """Trains as any ParlAI world does. Given --guesswhat-oracle, it evaluates a questioner by play."""

    def __init__(
        self, opt: Opt, agents: list[Any] | None = None, shared: dict[str, Any] | None = None
    ) -> None:
        if agents and hasattr(agents[1], "questioner") and not DatatypeHelper.is_training(opt["datatype"]):
            if opt["guesswhat_oracle"] or opt["guesswhat_log"]:
                _check_log(opt, opt["guesswhat_log"])
                agents = [agents[0], _referee(opt, agents[1], opt["guesswhat_oracle"])]
            else:
                warn_once(
                    "No --guesswhat-oracle, so nothing is played: accuracy is on the games' own dialogues."
                )
        elif agents and hasattr(agents[1], "questioner") and opt["guesswhat_oracle"]:
            _referee(
                opt, agents[1], opt["guesswhat_oracle"]
            )  # A wrong path fails now, not after the first epoch.
        super().__init__(opt, agents, shared)

    def display(self) -> str:
        played = (self.acts[1] or {}).get("played")
        return f"{scene_line(self.acts[0]['game'])}\n{played}" if played else super().display()


class SelfChatWorld(World):
    """Each parley plays a batch of whole games."""

    def __init__(self, opt: Opt, agents: list[Any], shared: None = None) -> None:
        super().__init__(opt, agents)
        self.referee = _referee(opt, agents[0], opt["guesswhat_oracle"] or opt.get("partner_model_file"))
        typed = opt.get("override", {})
        if "selfchat_max_turns" in typed:  # ParlAI counts a question and its answer as one turn.
            self.referee.opt["guesswhat_questions"] = opt["selfchat_max_turns"]
        self._batch_size = max(1, opt["batchsize"]) if "batchsize" in typed else 2048
        self._waiting = _games_to_play(opt)[: opt["num_self_chats"] if opt["num_self_chats"] >= 0 else None]
        self._latest: list[Game] = []

    def parley(self) -> None:
        self._latest = self.referee.play(self._waiting[: self._batch_size])
        del self._waiting[: self._batch_size]

    def epoch_done(self) -> bool:
        return not self._waiting

    def display(self) -> str:
        return "\n".join(f"{scene_line(game)}\n{outcome(game)}\n" for game in self._latest)

    def report(self) -> dict[str, Metric]:
        return self.referee.report()

    @classmethod
    def run_self_chat(cls, opt: Opt) -> list[Game]:
        path = _log_path(opt) or Path(opt["datapath"], "guesswhat", "self_play.jsonl")
        _check_log(opt, path)
        world = cls(opt, [_questioner(opt)])
        try:
            while not world.epoch_done():
                world.parley()
                if opt["display_examples"]:
                    print(world.display())
        finally:
            _save(path, world.referee.played)
        print(nice_report(world.report()))
        return world.referee.played


class InteractiveWorld(World):
    """A person is the Oracle. Each parley is one game."""

    def __init__(self, opt: Opt, agents: list[Any], shared: None = None) -> None:
        super().__init__(opt, agents)
        self._waiting = _games_to_play(opt)
        random.Random(opt.get("seed")).shuffle(self._waiting)
        self.played: list[Game] = []

    def parley(self) -> None:
        from parlai_nrq.guesswhat.play import finished

        game = self._waiting.pop()
        print(f"\n{scene_line(game)}\n{draw_scene(game.scene, game.target)}")
        if photo := game.scene.image.coco_url or game.scene.image.file_name:
            print(f"Photo: {photo}")
        print(f"Your object is {object_label(game.scene, game.target)}.")
        print("Answer y, n or n/a. [DONE] skips to the next game, and [EXIT] stops.")
        inquiry, dialogue = self.agents[-1].questioner.begin([game.scene], [game.id]), []
        for _ in range(self.opt["guesswhat_questions"]):
            [question] = inquiry.ask()
            if (answer := self._ask_person(question)) is None:
                return
            dialogue.append(Exchange(question, answer))
            inquiry.hear(dialogue[-1:])
        self.played.append(finished(game, dialogue, inquiry.guess()[0]))
        print(outcome(self.played[-1]).splitlines()[-1])

    def _ask_person(self, question: str) -> str | None:
        while True:
            try:
                typed = input(f"{question} ").strip()
            except (EOFError, KeyboardInterrupt):
                typed = "[EXIT]"
            if typed.upper() == "[EXIT]":
                self._waiting.clear()
            if typed.upper() in ("[EXIT]", "[DONE]"):
                return None
            try:
                return parse_answer(typed)
            except ValueError:
                print("Please answer y, n or n/a.")

    def epoch_done(self) -> bool:
        return not self._waiting

    @classmethod
    def run_interactive(cls, opt: Opt) -> list[Game]:
        path = _log_path(opt)
        _check_log(opt, path)
        world = cls(opt, [_questioner(opt)])
        while not world.epoch_done():
            world.parley()
            if path and world.played:
                write_games(path, world.played)
        print(f"\nThe questioner won {sum(game.won for game in world.played)} of {len(world.played)}.")
        return world.played


MixedWorld, SelfChatMixedWorld, InteractiveMixedWorld = DefaultWorld, SelfChatWorld, InteractiveWorld


def _questioner(opt: Opt) -> Any:
    agent = create_agent(opt, requireModelExists=True)
    if not hasattr(agent, "questioner"):
        raise NrqError("the questioner must be a guesswhat_gdse model; name one with -mf")
    return agent


def _referee(opt: Opt, agent: Any, oracle_file: str | None) -> Referee:
    from parlai_nrq.agents.base.guesswhat import open_player

    if not oracle_file:
        raise NrqError("playing needs an Oracle: name a guesswhat_oracle model with --guesswhat-oracle")
    return Referee(opt, players=(agent, open_player(opt, oracle_file, "guesswhat_oracle")))


def _games_to_play(opt: Opt) -> list[Game]:
    """The split that --datatype names; if it was not given, scenes that the model has not trained on."""
    split = DatatypeHelper.fold(opt["datatype"]) if "datatype" in opt.get("override", {}) else "valid"
    games = games_in(opt, split)
    announce(opt, split, games)
    return list(games)


def _log_path(opt: Opt) -> str | None:
    path = opt.get("outfile") or opt["guesswhat_log"]
    return f"{path}.jsonl" if path and not path.endswith((".jsonl", ".gz")) else path


def _check_log(opt: Opt, path: Path | str | None) -> None:
    data = opt["guesswhat_data"]
    check_outputs([path], Path(data).expanduser().glob("guesswhat.*.jsonl*") if data else [])


def _save(path: Path | str, games: list[Game]) -> None:
    if games:
        write_games(path, games)
        logging.info(f"Self-play on {describe_games(games)} is in {path}")
