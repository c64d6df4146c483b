"""The players' model files. Each carries its vocabulary and sizes, and ParlAI and the recipe share them."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import torch

from parlai_nrq.checkpoints import read_checkpoint
from parlai_nrq.errors import InputError, check_version
from parlai_nrq.files import StrPath, atomic_write
from parlai_nrq.guesswhat.gdse import Gdse
from parlai_nrq.guesswhat.oracle import Oracle
from parlai_nrq.guesswhat.sizes import GdseSizes, OracleSizes
from parlai_nrq.guesswhat.vocabulary import Vocabulary

VERSION = 1
AGENT_NAMES = {Gdse: "guesswhat_gdse", Oracle: "guesswhat_oracle"}
SIZES: dict[type, Any] = {Gdse: GdseSizes, Oracle: OracleSizes}

Player = TypeVar("Player", Gdse, Oracle)


def describe(model: Gdse | Oracle) -> dict[str, Any]:
    """What a model file holds under "guesswhat", beside the weights under "model"."""
    agent = AGENT_NAMES[type(model)]
    return {"version": VERSION, "agent": agent, "words": model.vocabulary.words, "sizes": asdict(model.sizes)}


def read_player(agent: str, path: StrPath) -> dict[str, Any]:
    """What a model file holds, once it is known to be this agent's."""
    states = read_checkpoint(path)
    about = states.get("guesswhat", {})
    if about.get("agent") != agent:
        raise InputError(
            path, None, f"is not a {agent} model" + (f", but a {about['agent']} one" if about else "")
        )
    check_version(about["version"], VERSION, path)
    return states


def build_player(kind: type[Player], states: dict[str, Any]) -> Player:
    about = states["guesswhat"]
    model = kind(Vocabulary(about["words"]), SIZES[kind](**about["sizes"]))
    model.load_state_dict(states["model"])
    return model.eval()


def load_player(kind: type[Player], path: StrPath) -> Player:
    """The model in a file, on the CPU and ready to play."""
    return build_player(kind, read_player(AGENT_NAMES[kind], path))


def save_player(model: Gdse | Oracle, path: StrPath, options: dict[str, Any] | None = None) -> None:
    """Write the model, and before it the .opt file by which ParlAI finds its agent."""
    about = describe(model)
    with atomic_write(f"{path}.opt") as file:
        json.dump({"model": about["agent"], **about["sizes"], **(options or {})}, file, indent=1)
    Path(f"{path}.dict").touch()  # never read, but ParlAI warns if it is missing
    with atomic_write(path, "wb") as file:
        torch.save({"guesswhat": about, "model": model.state_dict()}, file)
