"""The shipped models: small adapters over public base models, listed in zoo_manifest.json."""

import hashlib
import json
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from parlai_nrq.errors import InputError, NrqError
from parlai_nrq.files import StrPath, atomic_write

if TYPE_CHECKING:
    from parlai_nrq.weights import Weights

FOLDER = Path(__file__).parent


@cache
def manifest() -> dict[str, dict[str, Any]]:
    # A wheel holds it beside this file; a checkout, at its root.
    path = next(
        p for p in (FOLDER / "zoo_manifest.json", FOLDER.parents[1] / "zoo_manifest.json") if p.exists()
    )
    models: dict[str, dict[str, Any]] = json.loads(path.read_text(encoding="utf-8"))["models"]
    return models


def names() -> list[str]:
    return list(manifest())


def weights(name: str) -> "Weights":
    """A shipped model, once its file has been checked against the manifest."""
    from safetensors.torch import load

    from parlai_nrq.weights import Weights

    if name not in manifest():
        raise NrqError(f"there is no zoo:nrq/{name}/model; the zoo has {', '.join(names())}")
    entry = manifest()[name]
    path = FOLDER / entry["adapter"]
    content = path.read_bytes() if path.exists() else b""
    if hashlib.sha256(content).hexdigest() != entry["sha256"]:
        raise InputError(path, None, "does not match its sha256 in the manifest; reinstall parlai-nrq")
    # safetensors' order is random, and a run resumes only if the model file has the same digest.
    tensors = dict(sorted(load(content).items()))
    return Weights(entry["kind"], entry["base_model"], entry["lora_rank"], tensors, None, entry["settings"])


def is_shipped(model: StrPath) -> bool:
    return str(model).startswith("zoo:nrq/") or str(model) in manifest()


def find_weights(model: StrPath, kind: str) -> "Weights":
    """The weights that `model` names: "judge", "zoo:nrq/judge/model" or a model file."""
    from parlai_nrq.weights import Weights, read_weights

    name = str(model)
    if is_shipped(name):
        shipped = weights(name.removeprefix("zoo:nrq/").removesuffix("/model"))
        return Weights.from_checkpoint(shipped.to_checkpoint(), name, kind)
    return read_weights(model, kind)


def same_classifier(first: StrPath, second: StrPath) -> bool:
    """Under any two names. A guard would pass its own judgement, whatever it let through."""
    return find_weights(first, "classifier").matches(find_weights(second, "classifier"))


def build(datapath: StrPath, name: str) -> Path:
    """Lay a shipped model out as the files that ParlAI expects, and return its model file."""
    import torch

    shipped, entry = weights(name), manifest()[name]
    if "opt" not in entry:
        raise NrqError(f"zoo:nrq/{name}/model is a part of the guard, not an agent")
    path = Path(datapath) / "models" / "nrq" / name / "model"
    opt = json.dumps({**entry["opt"], "datatype": "valid", "zoo_sha256": entry["sha256"]}, indent=2)
    opt_path = path.with_suffix(".opt")
    if not (path.exists() and opt_path.exists() and opt_path.read_text(encoding="utf-8") == opt):
        with atomic_write(path, "wb") as file:
            torch.save(shipped.to_checkpoint(), file)
        # The options come last: they mark the folder as complete.
        for target, text in ((path.with_suffix(".dict"), ""), (opt_path, opt)):
            with atomic_write(target) as file:
                file.write(text)
    return path
