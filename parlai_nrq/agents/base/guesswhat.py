"""What the two GuessWhat?! agents share: a model file that carries its vocabulary and sizes."""

import shlex
from abc import abstractmethod
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import torch
from parlai.core.agents import create_agent
from parlai.core.build_data import modelzoo_path
from parlai.core.dict import DictionaryAgent
from parlai.core.message import Message
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.core.torch_agent import Batch, TorchAgent
from parlai.utils import logging
from parlai.utils.distributed import is_distributed, sync_parameters

from parlai_nrq.agents.base.options import says_when_to_stop
from parlai_nrq.errors import InputError, NrqError
from parlai_nrq.guesswhat.model_files import AGENT_NAMES, SIZES, build_player, describe, read_player
from parlai_nrq.guesswhat.vocabulary import MIN_COUNT, Vocabulary
from parlai_nrq.tasks.guesswhat import games_in


def open_player(opt: Opt, path: str, agent: str) -> Any:
    """The agent in another model file, ready to play on the device that `opt` names."""
    path = modelzoo_path(opt["datapath"], path)
    read_player(agent, path)
    if not Path(f"{path}.opt").is_file():
        raise InputError(f"{path}.opt", None, "is missing; it belongs beside its model file")
    flags = ["--model-file", path, "--datatype", "valid", "--datapath", opt["datapath"]]
    player_opt = ParlaiParser(True, True).parse_args(flags)
    player_opt["override"].update(no_cuda=opt.get("no_cuda", False), gpu=opt.get("gpu", -1))
    return create_agent(player_opt)


class PlayerAgent(TorchAgent):
    """Batches hold the teacher's messages as they are: the models read games, not padded text."""

    builds_dictionary = False
    player: Any
    """The model's class."""
    task: str
    _number_grad_accum: int

    @classmethod
    def add_player_args(
        cls, parser: ParlaiParser, partial_opt: Opt | None, epochs: int, batchsize: int
    ) -> None:
        group = parser.add_argument_group("GuessWhat?! model (a model file keeps its own sizes)")
        for size in fields(SIZES[cls.player]):
            group.add_argument(
                f"--{size.name}", type=size.type, default=size.default, help=size.metadata["help"]
            )
        group.add_argument("--min-word-count", type=int, default=MIN_COUNT, help="Rarer words are unknown.")
        parser.set_defaults(
            optimizer="adam",
            learningrate=1e-4,
            lr_scheduler="none",
            gradient_clip=-1,
            batchsize=batchsize,
            validation_every_n_epochs=1,
            validation_patience=-1,
            validation_share_agent=True,
        )
        if not says_when_to_stop(partial_opt):
            parser.set_defaults(num_epochs=epochs)

    @classmethod
    def upgrade_opt(cls, opt_from_disk: Opt) -> Opt:
        return opt_from_disk

    def __init__(self, opt: Opt, shared: dict[str, Any] | None = None) -> None:
        TorchAgent.__init__(self, opt if shared else Opt(opt, fp16=False, force_fp16_tokens=False), shared)
        if not shared:
            self._set_up()
        self.reset()

    def _set_up(self) -> None:
        opt = self.opt
        self._start, is_finetune = self._get_init_model(opt, None)
        self._states = read_player(AGENT_NAMES[self.player], self._start) if self._start else {}
        self.criterion = None
        self.model = self.build_model().to("cuda" if self.use_cuda else "cpu")
        opt.update(asdict(self.model.sizes))
        states = {} if is_finetune else self._states
        del self._states
        self.metrics["examples_seen"] = states.get("examples_seen", 0)  # clones share this dictionary
        if self._should_initialize_optimizer():
            sync_parameters(self.model)
            weights = list(self.model.parameters())
            logging.info(
                f"{sum(map(torch.numel, weights)):,} parameters, {len(self.model.vocabulary):,} words"
            )
            was_reset = self.init_optim(weights, states.get("optimizer"), states.get("optimizer_type"))
            self.build_lr_scheduler(states, hard_reset=not states or bool(was_reset))
            self._number_training_updates = states.get("number_training_updates", 0)
            if opt["optimizer"] in ("adam", "adamw"):
                for group in self.optimizer.param_groups:
                    group["fused"] = True  # a small batch's step is otherwise a quarter of its time

    def build_model(self) -> Any:
        if self._start:
            return build_player(self.player, self._states)
        sizes = SIZES[self.player](**{size.name: self.opt[size.name] for size in fields(SIZES[self.player])})
        return self.player(
            Vocabulary.from_games(games_in(self.opt, "train"), self.opt["min_word_count"]), sizes
        )

    def build_dictionary(self) -> DictionaryAgent:
        # ParlAI needs one, but the model's own vocabulary does the work.
        return DictionaryAgent(Opt(dict_tokenizer="split"))

    def state_dict(self) -> dict[str, Any]:
        ours = {"guesswhat": describe(self.model), "examples_seen": self.metrics["examples_seen"]}
        return TorchAgent.state_dict(self) | ours

    def data_flag(self) -> str:
        """For suggested commands."""
        data = self.opt.get("guesswhat_data")
        return f" --guesswhat-data {shlex.quote(data)}" if data else ""

    def share(self) -> dict[str, Any]:
        return TorchAgent.share(self)

    def observe(self, observation: Message | dict[str, Any]) -> Message:
        self.observation = message = Message(observation)
        if not message.is_padding() and not self.understands(message):
            raise NrqError(f"{AGENT_NAMES[self.player]} plays GuessWhat?!; use it with -t {self.task}")
        return message

    @abstractmethod
    def understands(self, message: Message) -> bool: ...

    def self_observe(self, self_message: Message) -> None:
        """Each message is a whole episode, so there is no history to keep."""

    def batchify(self, obs_batch: list[Message], sort: bool = False) -> Batch:
        rows = [row for row, message in enumerate(obs_batch) if not message.is_padding()]
        return Batch(
            batchsize=len(rows),
            is_training=any("labels" in obs_batch[row] for row in rows),
            valid_indices=torch.tensor(rows, dtype=torch.long),
            messages=[obs_batch[row] for row in rows],
        )

    def train_step(self, batch: Batch) -> None:
        self.model.train()
        self.zero_grad()
        self.backward(self.compute_loss(batch))
        self.update_params()
        self.metrics["examples_seen"] += batch.batchsize * self.opt.get("distributed_world_size", 1)

    def backward(self, loss: torch.Tensor, **_: Any) -> None:
        """The losses call the model's parts one by one, which DistributedDataParallel cannot follow."""
        self._number_grad_accum = (self._number_grad_accum + 1) % self.opt["update_freq"]
        (loss / self.opt["update_freq"]).backward()
        if is_distributed() and self._number_grad_accum == 0:
            for gradient in (weight.grad for weight in self.model.parameters() if weight.grad is not None):
                torch.distributed.all_reduce(gradient.div_(torch.distributed.get_world_size()))
