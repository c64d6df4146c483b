"""The small models around a chat agent. Each is loaded when it is first needed."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from parlai.core.build_data import modelzoo_path
from parlai.core.opt import Opt
from parlai.utils import logging

from parlai_nrq.errors import InputError, NrqError
from parlai_nrq.redundancy.embedder import Embedder
from parlai_nrq.redundancy.facts import FactExtractor
from parlai_nrq.redundancy.guard import Guard
from parlai_nrq.zoo import is_shipped, names, same_classifier

NONE = "none"


def resolve(model: str, datapath: str | None) -> str:
    """A shipped model's name as it is; otherwise a file that exists, fetched from ParlAI's zoo if need be."""
    if model == NONE:
        return model
    if is_shipped(model):
        if model.removeprefix("zoo:nrq/").removesuffix("/model") not in names():
            raise NrqError(f"there is no {model}; the zoo has {', '.join(names())}")
        return model
    path = modelzoo_path(datapath, model)
    if not Path(path).is_file():
        raise InputError(path, None, "no such model file")
    return str(path)


def judges_itself(guard_model: str, judge: str) -> bool:
    """If so, the log says why a guarded model gets no redundant rate."""
    if same := same_classifier(guard_model, judge):
        logging.warning(
            "No redundant_rate: the guard is the judge itself. Give another --judge or --guard-model."
        )
    return same


class Helpers:
    @staticmethod
    def add_cmdline_args(group: Any) -> None:
        group.add_argument(
            "--guard", type="bool", help="Check replies for redundant questions. Default: when chatting."
        )
        group.add_argument(
            "--guard-model", default="detector", metavar="MODEL", help="The guard's classifier."
        )
        group.add_argument(
            "--guard-threshold", type=float, help="Lower is stricter. Default: the model's own."
        )
        group.add_argument(
            "--fact-extractor",
            default="facts",
            metavar="MODEL",
            help="A model of -m nrq_facts, zoo:blenderbot2/memory_decoder/model, or none.",
        )
        group.add_argument(
            "--judge", default="judge", metavar="MODEL", help="The classifier behind redundant_rate, or none."
        )

    def __init__(self, opt: Opt, device: torch.device) -> None:
        self._device, self._threshold = device, opt.get("guard_threshold")
        self._models = {
            name: resolve(opt[name], opt.get("datapath"))
            for name in ("guard_model", "fact_extractor", "judge")
        }
        if self._models["guard_model"] == NONE:
            raise NrqError("--guard-model names a classifier; to do without one, give --guard false")
        if self._threshold is not None and not 0 < self._threshold < 1:
            raise NrqError(f"--guard-threshold must lie between 0 and 1, not {self._threshold}")

    @cached_property
    def extractor(self) -> FactExtractor | None:
        model = self._models["fact_extractor"]
        return None if model == NONE else FactExtractor(model, self._device)

    @cached_property
    def guard(self) -> Guard:
        return Guard(self._models["guard_model"], self._threshold, self._device, self._embedder, strict=True)

    @cached_property
    def judge(self) -> Guard | None:
        model = self._models["judge"]
        return None if model == NONE else Guard(model, None, self._device, self._embedder)

    @cached_property
    def guard_is_judge(self) -> bool:
        return self._models["judge"] != NONE and judges_itself(
            self._models["guard_model"], self._models["judge"]
        )

    @cached_property
    def _embedder(self) -> Embedder:
        return Embedder.for_search(device=self._device)

    def embed(self, texts: Sequence[str]) -> torch.Tensor:
        return self._embedder(texts)
