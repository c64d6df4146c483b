"""Putting a trained adapter into the checkout's zoo, and its entry into the manifest."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from layout import HERE, Run
from safetensors.torch import save

from parlai_nrq import zoo
from parlai_nrq.checkpoints import read_checkpoint
from parlai_nrq.files import atomic_write
from parlai_nrq.weights import Weights, read_weights

MANIFEST = HERE.parents[1] / "zoo_manifest.json"
_AGENTS = {"chat": "nrq_bb2", "facts": "nrq_facts", "classifier": "nrq_detector"}


def ship(name: str, model_file: Path, **settings: Any) -> None:
    states = read_checkpoint(model_file)
    weights = Weights.from_checkpoint(states, model_file, states["nrq"]["kind"])
    content = save({key: tensor.half().contiguous() for key, tensor in weights.tensors.items()})
    with atomic_write(zoo.FOLDER / f"{name}.safetensors", "wb") as file:
        file.write(content)
    update(
        name,
        kind=weights.kind,
        base_model=weights.base,
        adapter=f"{name}.safetensors",
        sha256=hashlib.sha256(content).hexdigest(),
        lora_rank=weights.lora_rank,
        settings=weights.settings | settings,
        **({"opt": {"model": _AGENTS[weights.kind]}} if weights.kind in _AGENTS else {}),
    )


def blend(run: Run, name: str, kind: str, share: float) -> Path:
    """The weights `share` of the way from a model's first round to its second (Wortsman et al. 2022).

    A small model forgets in its second round, and on held-out data a blend keeps most of both.
    """
    first, second = (read_weights(run.model(each), kind) for each in (f"{name}_start", name))
    mixed = {
        key: first.tensors[key].float().lerp(tensor.float(), share) for key, tensor in second.tensors.items()
    }
    with atomic_write(path := run.model(f"{name}_blend"), "wb") as file:
        torch.save(replace(second, tensors=mixed).to_checkpoint(), file)
    return path


def update(name: str, **fields: Any) -> None:
    """Change some fields of a model's entry. The rest, such as its card, stay."""
    with FileLock(zoo.FOLDER / ".manifest.lock"):
        manifest = json.loads(MANIFEST.read_bytes())
        manifest["models"].setdefault(name, {}).update(fields)
        with atomic_write(MANIFEST) as file:
            file.write(json.dumps(manifest, indent=2) + "\n")
    zoo.manifest.cache_clear()
