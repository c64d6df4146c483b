"""A ParlAI chat agent, named by its flags, as a system of `nrq_compare`."""

import gc
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import torch
from parlai.core.agents import create_agent
from parlai.core.message import Message
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.utils import logging

from parlai_nrq.agents.base.helpers import resolve
from parlai_nrq.agents.base.options import lasting_options
from parlai_nrq.chats import Chat
from parlai_nrq.comparison.replay import Moment
from parlai_nrq.errors import NrqError
from parlai_nrq.host.patches.locations import default_datapath
from parlai_nrq.metrics.rates import Mean
from parlai_nrq.store import digest, fingerprint
from parlai_nrq.tasks.nrq.rows import DefaultTeacher
from parlai_nrq.worlds.nrq import continue_chats
from parlai_nrq.zoo import same_classifier

BATCH_SIZES = {"cpu": 16, "cuda": 256}
# Scoring keeps the logits of every token, which a search does not.
_MAX_SCORED_ROWS = 128
# Whatever a model was trained with, it is only run here, and keeps no memory between chats.
_FIXED = {"datatype": "valid", "objective": "mle", "skip_generation": True, "memory_file": None}
_PLACES = (
    "model_file",
    "init_model",
    "init_opt",
    "guard_model",
    "fact_extractor",
    "beam_block_list_filename",
)
_HARDWARE = ("batchsize", "datapath", "gpu", "no_cuda")


class _FlagParser(ParlaiParser):
    def error(self, message: str) -> NoReturn:
        raise NrqError(message)


class ComparedAgent:
    """Making one reads its options and hashes its weights, but loads no model."""

    def __init__(self, name: str, flags: str, batch_size: int | None = None, seed: int = 42) -> None:
        self.name, self.flags, self._seed = name, flags, seed
        try:
            self._opt = opt = _parse(flags)
        except ValueError as error:
            raise NrqError(f"{name}: {error}") from error
        opt["override"] = {"guard": False, **opt["override"], **_FIXED, "seed": seed}
        opt.update(opt["override"])
        stored = Path(f"{opt['model_file']}.opt")
        settings = (dict(lasting_options(Opt.load(str(stored)))) if stored.is_file() else {}) | opt[
            "override"
        ]
        self.settings: dict[str, Any] = {**opt, **settings}
        self._batch_size = opt["override"].get("batchsize") or batch_size
        self.fact_extractor = resolve(self.settings["fact_extractor"], opt["datapath"])
        self.guard_model = resolve(self.settings["guard_model"], opt["datapath"]) if opt["guard"] else None
        files = [
            opt["model_file"] or opt["init_model"] or opt["backbone"],
            self.settings["beam_block_list_filename"],
        ]
        files += [self.fact_extractor, self.guard_model, "search"]
        self.key = digest(
            {name: value for name, value in settings.items() if name not in _PLACES + _HARDWARE},
            [file and fingerprint(file) for file in files],
        )

    def is_guarded_by(self, classifier: str) -> bool:
        return self.guard_model is not None and same_classifier(self.guard_model, classifier)

    @cached_property
    def agent(self) -> Any:
        return create_agent(self._opt, requireModelExists=bool(self._opt["model_file"]))

    @property
    def batch_size(self) -> int:
        return int(self._batch_size or BATCH_SIZES[self.agent.device.type])

    def close(self) -> None:
        if vars(self).pop("agent", None) is not None:
            gc.collect()
            torch.cuda.empty_cache()

    def chat(self, seeds: Sequence[Chat], turns: int) -> list[Chat]:
        logging.info(f"{self.name}: {len(seeds)} self-chats of {turns} turns")
        return list(continue_chats([self.agent], seeds, turns, self.batch_size, self._seed))

    def ask(self, chats: Sequence[Sequence[Moment]]) -> list[list[str]]:
        agent, responder = self.agent, self.agent.responder
        # Moments of one age have about as many facts, so their batch has little padding.
        waiting = sorted((moment for chat in chats for moment in chat), key=lambda moment: -len(moment.lines))
        logging.info(f"{self.name}: asking {len(waiting):,} questions")
        if responder.options.method == "contrastive":
            responder.represent(*(chat[-1] for chat in chats if chat))
            for *earlier, last in filter(None, chats):
                for moment in earlier:  # A turn's states are the same from either side.
                    moment.states = last.states[: len(moment.lines)]
        observations = []
        for moment in waiting:
            agent.history.conversation = moment
            observations.append(agent.vectorize(Message(episode_done=False), agent.history))
        options, responder.options = responder.options, replace(responder.options, force_question=True)
        try:
            replies = dict(zip(waiting, self._act(observations, self.batch_size), strict=True))
        finally:
            responder.options = options
            agent.reset()
        return [[replies[moment]["text"] for moment in chat] for chat in chats]

    def question_losses(self, rows: Path) -> tuple[Mean, Mean]:
        teacher = DefaultTeacher(Opt(task="nrq", nrq_data=str(rows), datatype="valid"))
        messages = [teacher.message(index) for index in range(teacher.num_examples())]
        messages = [message for message in messages if "question_span" in message]
        logging.info(f"{self.name}: scoring {len(messages):,} questions")
        dialogues = defaultdict(list)
        for message, metrics in zip(messages, self._score(messages), strict=True):
            dialogues[message["initial_data_id"]].append(metrics)

        def by_dialogue(name: str) -> Mean:
            found = [[row[name] for row in rows if row.get(name) is not None] for rows in dialogues.values()]
            sums = tuple(sum(metric._numer for metric in metrics) for metrics in found)
            return Mean(sums, tuple(sum(metric._denom for metric in metrics) for metrics in found))

        return by_dialogue("pos_ppl"), by_dialogue("neg_ppl")

    def perplexities(self, context: str, probes: Sequence[tuple[str, str]]) -> list[float]:
        messages = [
            {"text": context, "labels": [asked], "part_persona": [fact], "question_span": (0, len(asked))}
            for asked, fact in probes
        ]
        return [metrics["pos_ppl"].value() for metrics in self._score(messages)]

    def _score(self, messages: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
        observations = []
        for message in messages:
            labelled = Message(message, eval_labels=message["labels"], episode_done=True)
            del labelled["labels"]
            observations.append(self.agent.observe(labelled))
            self.agent.reset()
        return [reply["metrics"] for reply in self._act(observations, min(self.batch_size, _MAX_SCORED_ROWS))]

    def _act(self, observations: list[Message], size: int) -> Iterator[Message]:
        for start in range(0, len(observations), size):
            yield from self.agent.batch_act(observations[start : start + size])


def _parse(flags: str) -> Opt:
    words = shlex.split(flags)
    if words and not words[0].startswith("-"):
        words.insert(0, "--model-file")
    parser = _FlagParser(True, True)
    # A model brings flags of its own, so a missing one would be reported as unknown flags.
    if model_file := (named := parser.parse_known_args(words, nohelp=True)[0]).model_file:
        resolve(model_file, named.datapath or default_datapath())
    opt = parser.parse_args(words)
    if "fact_extractor" not in opt:
        raise NrqError("needs a model of -m nrq_bb2 or -m nrq_generator")
    return opt
