"""What the NRQ teachers share: a list of one-turn episodes, read once."""

import gc
import json
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any, Generic, TypeVar

from parlai.core.message import Message
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.core.teachers import FixedDialogTeacher
from parlai.utils import logging
from parlai.utils.data import DatatypeHelper
from parlai.utils.distributed import get_rank, num_workers

from parlai_nrq.errors import NrqError
from parlai_nrq.redundancy.splits import assign_splits

Item = TypeVar("Item")
Part = TypeVar("Part")
_HELD_OUT = 0.1
_MANY_ITEMS = 5000


class ListTeacher(FixedDialogTeacher, ABC, Generic[Item]):
    name: str

    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        super().add_cmdline_args(parser, partial_opt)
        parser.add_argument_group("NRQ data").add_argument(
            "--nrq-held-out",
            type=float,
            help="Share of a file's dialogues kept for valid, and as many for test. "
            f"Default: {_HELD_OUT} in train_model; elsewhere the file is served whole.",
        )
        return parser

    def __init__(self, opt: Opt, shared: dict[str, Any] | None = None) -> None:
        super().__init__(opt, shared)
        # Two mixes of one teacher need two names in the report.
        self.id = opt["task"] if "=" in opt.get("task", "") and "," not in opt["task"] else self.name
        self.split = DatatypeHelper.fold(self.datatype)
        self.in_training_run = "validation_patience" in opt  # a flag that only training commands have
        if shared:
            self.items: Sequence[Item] = shared["items"]
            self._order: Iterator[int] = shared["order"]
        else:
            items, source = self.load()
            if not items and (self.training or not self.in_training_run):
                raise NrqError(f"{source} holds nothing for -t {self.name} -dt {self.split}")
            logging.info(f"{self.name} {self.split}: {len(items):,} examples from {source}")
            self.items = items
            if len(items) > _MANY_ITEMS:
                gc.freeze()  # or the collector walks them all every few steps, for half a second
            self._order = _shuffled(len(items), self._shuffle_seed(), self._served_before())
        # Shuffled, every process draws from all the items. In order, each has its own share.
        self._mine = (
            range(len(self.items)) if self.random else range(get_rank(), len(self.items), num_workers())
        )
        self.reset()

    @abstractmethod
    def load(self) -> tuple[Sequence[Item], str]:
        """This split's items, and where they came from."""

    @abstractmethod
    def message(self, index: int) -> dict[str, Any]: ...

    def in_split(self, items: Sequence[Part], dialogue_of: Callable[[Part], str]) -> Sequence[Part]:
        """For a file that holds no splits of its own."""
        held_out = self.opt.get("nrq_held_out")
        if held_out is None and not self.in_training_run:
            return items
        splits = assign_splits(map(dialogue_of, items), _HELD_OUT if held_out is None else float(held_out))
        return [item for item in items if splits[dialogue_of(item)] == self.split]

    def next_episode_idx(self, num_eps: int | None = None, loop: bool | None = None) -> int:
        if not self.random:
            return super().next_episode_idx(num_eps, loop)
        # ParlAI draws with replacement, which misses a third of the data in each epoch.
        return next(self._order)

    def _shuffle_seed(self) -> str:
        seed = random.getrandbits(64) if self.opt.get("seed") is None else self.opt["seed"]
        return f"{seed} {self.id} {get_rank()} {self.opt.get('background_index')}"

    def _served_before(self) -> int:
        """Where a resumed run takes up the order. A task in a mix was served less, and merely skips ahead."""
        model_file = self.opt.get("model_file")
        checkpoint = f"{model_file}.checkpoint"
        stats = Path(f"{checkpoint if self.opt.get('init_model') == checkpoint else model_file}.trainstats")
        if not (self.random and self.in_training_run and model_file and stats.exists()):
            return 0
        return int(json.loads(stats.read_bytes()).get("parleys", 0) * self.opt["batchsize"])

    def get(self, episode_idx: int, entry_idx: int = 0) -> Message:
        return Message(self.message(self._mine[episode_idx]), episode_done=True)

    def num_examples(self) -> int:
        return len(self._mine)

    def num_episodes(self) -> int:
        return len(self._mine)

    def share(self) -> dict[str, Any]:
        return super().share() | {"items": self.items, "order": self._order}


def _shuffled(size: int, seed: str, start: int) -> Iterator[int]:
    """Endless epochs, each in an order of its own, less the first `start` draws."""
    for epoch in count(start // size):
        yield from random.Random(f"{seed} {epoch}").sample(range(size), size)[max(0, start - epoch * size) :]
