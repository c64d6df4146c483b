"""Putting a trained adapter into the checkout's zoo, and its entry into the manifest."""

import hashlib
import json
from pathlib import Path
from typing import Any

from filelock import FileLock
from layout import HERE
from safetensors.torch import save

from parlai_nrq import zoo
from parlai_nrq.checkpoints import read_checkpoint
from parlai_nrq.files import atomic_write
from parlai_nrq.weights import Weights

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


def update(name: str, **fields: Any) -> None:
    """Change some fields of a model's entry. The rest, such as its card, stay."""
    with FileLock(zoo.FOLDER / ".manifest.lock"):
        manifest = json.loads(MANIFEST.read_bytes())
        manifest["models"].setdefault(name, {}).update(fields)
        with atomic_write(MANIFEST) as file:
            file.write(json.dumps(manifest, indent=2) + "\n")
    zoo.manifest.cache_clear()
