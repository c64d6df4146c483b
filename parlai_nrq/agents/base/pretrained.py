"""A ParlAI agent around a pretrained model: where its weights come from, and how they train and save."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from parlai.core.build_data import modelzoo_path
from parlai.core.dict import DictionaryAgent
from parlai.core.message import Message
from parlai.core.metrics import Metric
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.core.torch_agent import Batch, TorchAgent
from parlai.utils import logging
from parlai.utils.distributed import is_distributed

from parlai_nrq import zoo
from parlai_nrq.agents.base.options import completed, lasting_options, says_when_to_stop
from parlai_nrq.checkpoints import read_checkpoint
from parlai_nrq.errors import InputError, NrqError
from parlai_nrq.startup import collection_paused
from parlai_nrq.weights import Weights

_LORA_RATE, _FULL_RATE = 5e-4, 5e-5


class PretrainedAgent(TorchAgent):
    """Methods name TorchAgent rather than super(), so that BlenderBot 2's retrieval code, which
    stands between the two in `nrq_bb2`, never runs."""

    builds_dictionary = False
    default_batch_size = 8
    has_idle_weights = False
    """Some weights get no gradient, which DistributedDataParallel must be told."""
    kind: str
    default_start: str
    """The zoo model or backbone that training starts from when none is named."""

    @classmethod
    def add_pretrained_args(cls, parser: ParlaiParser, partial_opt: Opt | None) -> None:
        group = parser.add_argument_group("NRQ model")
        group.add_argument("--backbone", metavar="NAME_OR_DIR", help="A Hugging Face model to start from.")
        group.add_argument(
            "--lora-rank",
            type=int,
            help="Train a LoRA adapter of this rank, or at 0 all weights. Default: the starting model's.",
        )
        parser.set_defaults(
            optimizer="adamw",
            learningrate=None,
            lr_scheduler="none",
            gradient_clip=1.0,
            truncate=128,
            validation_metric="loss",
            validation_share_agent=True,
        )
        # Only training and evaluation have this flag. Other commands refuse a batch.
        if "aggregate_micro" in (partial_opt or {}):
            parser.set_defaults(batchsize=cls.default_batch_size)
        if not says_when_to_stop(partial_opt):
            parser.set_defaults(num_epochs=1)

    @classmethod
    def upgrade_opt(cls, opt_from_disk: Opt) -> Opt:
        return lasting_options(opt_from_disk)

    def __init__(self, opt: Opt, shared: dict[str, Any] | None = None) -> None:
        if not shared:
            # ParlAI's fp16 halves the weights, which T5 does not survive. A GPU computes in bf16 instead.
            opt = Opt(completed(type(self), opt), fp16=False, force_fp16_tokens=False)
        TorchAgent.__init__(self, opt, shared)
        if shared:
            self.__dict__.update(shared["parts"])
        else:
            before = set(vars(self))
            self.device = torch.device("cuda", max(opt["gpu"], 0)) if self.use_cuda else torch.device("cpu")
            self.trains = self._should_initialize_optimizer()
            with collection_paused():
                self._set_up()
            self._parts = {name: part for name, part in vars(self).items() if name not in before}
        self.reset()

    def _set_up(self) -> None:
        """Build all that the agent shares with its clones."""
        opt = self.opt
        self.start, states = self._starting_weights()
        self.lora_rank = self.start.lora_rank if opt.get("lora_rank") is None else opt["lora_rank"]
        self.criterion = None
        self.model = self.build_model()
        if not self.trains:
            return
        self.model.train()
        trained = [weight for weight in self.model.parameters() if weight.requires_grad]
        how, usual_rate = self.what_trains()
        logging.info(f"model: {self.origin}; {how}, {sum(map(torch.numel, trained)):,} parameters to train")
        self._build_optimizer(trained, states, usual_rate)
        if is_distributed():
            devices = [self.device.index] if self.use_cuda else None
            self.model = torch.nn.parallel.DistributedDataParallel(
                self.model, device_ids=devices, find_unused_parameters=self.has_idle_weights
            )

    def what_trains(self) -> tuple[str, float]:
        """In words, and the learning rate that suits it."""
        return (
            (f"LoRA of rank {self.lora_rank}", _LORA_RATE) if self.lora_rank else ("all weights", _FULL_RATE)
        )

    def _build_optimizer(
        self, trained: list[torch.nn.Parameter], states: dict[str, Any], usual_rate: float
    ) -> None:
        opt, typed = self.opt, self.opt["learningrate"]
        self._rate = usual_rate if typed is None else typed
        # A saved optimiser would bring its own rate back, whatever the flag says.
        if self.lora_rank != self.start.lora_rank or states.get("learningrate", self._rate) != self._rate:
            states = {}
        opt["learningrate"] = self._rate
        was_reset = self.init_optim(trained, states.get("optimizer"), states.get("optimizer_type"))
        self.build_lr_scheduler(states, hard_reset=not states or bool(was_reset))
        if opt["optimizer"] in ("adam", "adamw") and not self.optimizer.state:
            self.optimizer.param_groups[0]["fused"] = True  # one kernel for hundreds of small tensors
        opt["learningrate"] = typed  # saved as typed, so that another rank gets its own default
        self._number_training_updates = states.get("number_training_updates", 0)

    def _starting_weights(self) -> tuple[Weights, dict[str, Any]]:
        """The weights to open, and the optimiser's state if this resumes a run."""
        opt = self.opt
        model_file, init_model = opt.get("model_file"), opt.get("init_model")
        # Training's final report is on the best model, which the host marks by turning this flag off.
        if init_model == f"{model_file}.checkpoint" and opt.get("load_from_checkpoint", True):
            return self._read(init_model)
        if model_file and Path(model_file).exists():
            return self._read(model_file)
        if init_model and opt.get("backbone"):
            raise NrqError("--backbone and --init-model both name a model to start from; give one")
        if init_model:
            return self._read(modelzoo_path(opt.get("datapath"), init_model))[0], {}
        if model_file and not self.trains:
            raise InputError(model_file, None, "no such model file")
        self.origin = opt.get("backbone") or self.default_start
        if self.origin.startswith("zoo:nrq/"):
            return zoo.find_weights(self.origin, self.kind), {}
        return Weights(self.kind, self.origin), {}

    def _read(self, path: str) -> tuple[Weights, dict[str, Any]]:
        self.origin, states = path, read_checkpoint(path)
        if "nrq" not in states:
            return self.adopt(path), {}
        return Weights.from_checkpoint(states, path, self.kind), states

    def adopt(self, path: str) -> Weights:
        """Start from a model file of stock ParlAI."""
        raise InputError(path, None, f"is not a parlai_nrq {self.kind} model")

    @property
    def module(self) -> Any:
        """The model, without its DistributedDataParallel."""
        return getattr(self.model, "module", self.model)

    @abstractmethod
    def snapshot(self) -> Weights:
        """The weights as they stand, in a form that opens without any local file."""

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """What must travel with the weights."""

    def state_dict(self) -> dict[str, Any]:
        weights = replace(self.snapshot(), settings=self.settings())
        training = TorchAgent.state_dict(self) | {"learningrate": self._rate} if self.trains else {}
        return training | weights.to_checkpoint()

    def build_dictionary(self) -> DictionaryAgent:
        # ParlAI needs one, but the backbone's own tokenizer does the work.
        return DictionaryAgent(Opt(dict_tokenizer="split", model=self.opt.get("model"), is_placeholder=True))

    def share(self) -> dict[str, Any]:
        return TorchAgent.share(self) | {"parts": self._parts | {"_parts": self._parts}}

    def observe(self, observation: Message | dict[str, Any]) -> Message:
        return TorchAgent.observe(self, observation)

    def attach(self, obs: Message, item: Any, text: Sequence[Any], label: Sequence[Any] = ()) -> Message:
        """Leave `item` for `batchify`. Dynamic batching goes by the lengths of `text` and `label`."""
        obs.force_set("input", item)
        obs.force_set("text_vec", text[: self.text_truncate])
        obs.force_set("labels_vec" if "labels" in obs else "eval_labels_vec", label[: self.label_truncate])
        return obs

    def batchify(self, obs_batch: list[Message], sort: bool = False) -> Batch:
        """Gather what `attach` left."""
        rows = [row for row, obs in enumerate(obs_batch) if obs is not None and obs.get("input") is not None]
        return Batch(
            batchsize=len(rows),
            is_training=any("labels" in obs_batch[row] for row in rows),
            valid_indices=torch.tensor(rows, dtype=torch.long),
            inputs=[obs_batch[row]["input"] for row in rows],
        )

    @abstractmethod
    def compute_loss(self, batch: Batch) -> torch.Tensor: ...

    def train_step(self, batch: Batch) -> None:
        if not self.trains:
            raise NrqError(f"{self.origin} was opened to be run, not trained; continue it with --init-model")
        if not self.model.training:
            self.model.train()
        self.zero_grad()
        self.backward(self.compute_loss(batch))
        self.update_params()

    def record(self, name: str, kind: type[Metric], rows: list[tuple[float, int]]) -> None:
        """A local metric from each row's sum and count. Rows with a count of 0 have no part in it."""
        self.record_local_metric(name, [kind(total, count) if count else None for total, count in rows])
