"""Turning photos into cached image vectors with a frozen ResNet."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save
from tqdm import tqdm

from parlai_nrq.errors import InputError, NrqError
from parlai_nrq.files import StrPath, atomic_write, check_writable
from parlai_nrq.guesswhat.vectors import CACHE_VERSION, read_cache

BACKBONE = "microsoft/resnet-152"
PHOTOS_PER_SHARD = 512
_SUFFIXES = (".jpg", ".jpeg", ".png")
_SHORT_SIDE, _CROP = 256, 224
_MEAN, _STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


class Caching(NamedTuple):
    added: int
    already_there: int
    unreadable: list[Path]


def find_photos(folders: Sequence[StrPath]) -> list[Path]:
    """The photos in or below the folders. Games know a photo by its file name, so each name counts once."""
    photos: dict[str, Path] = {}
    for folder in folders:
        found = [path for path in sorted(Path(folder).rglob("*")) if path.suffix.lower() in _SUFFIXES]
        if not found:
            raise InputError(folder, None, "holds no photos" if Path(folder).is_dir() else "no such folder")
        photos |= {path.name: path for path in found if not path.name.startswith(".")}
    return list(photos.values())


def load_pixels(path: Path) -> np.ndarray | None:
    """[224, 224, 3], as for ImageNet: the photo's centre at a short side of 256. None if damaged."""
    try:
        with Image.open(path) as photo:
            width, height = photo.size
            half = min(photo.size) * _CROP / _SHORT_SIDE / 2
            centre = (width / 2 - half, height / 2 - half, width / 2 + half, height / 2 + half)
            cropped = photo.convert("RGB").resize((_CROP, _CROP), Image.Resampling.BILINEAR, centre)
    except (OSError, Image.DecompressionBombError):
        return None
    return (np.asarray(cropped, np.float32) / 255 - _MEAN) / _STD


def cache_vectors(
    photos: Sequence[Path], out: StrPath, backbone: str = BACKBONE, device: str = "cpu", batch_size: int = 16
) -> Caching:
    """Add to the folder `out` the vectors that it lacks. A stopped run loses one shard at most."""
    check_writable(Path(out, "vectors.safetensors"))
    made_by, cached = read_cache(out)
    if made_by not in (None, backbone):
        raise InputError(out, None, f"holds vectors from {made_by}; name that --backbone, or another folder")
    pending = [path for path in photos if path.name not in cached]
    unreadable: list[Path] = []
    if not pending:
        return Caching(0, len(photos), unreadable)
    network = _load_resnet(backbone).to(device, memory_format=torch.channels_last)
    with ThreadPoolExecutor() as pool, tqdm(total=len(pending), unit="photo", disable=None) as progress:
        for start in range(0, len(pending), PHOTOS_PER_SHARD):
            shard = pending[start : start + PHOTOS_PER_SHARD]
            loaded = pool.map(load_pixels, shard)  # decodes ahead while the network works
            names, vectors = [], []
            for first in range(0, len(shard), batch_size):
                batch = list(zip(shard[first : first + batch_size], loaded, strict=False))
                unreadable += [path for path, pixels in batch if pixels is None]
                if good := {path.name: pixels for path, pixels in batch if pixels is not None}:
                    inputs = torch.from_numpy(np.stack(list(good.values()))).to(device).permute(0, 3, 1, 2)
                    with torch.inference_mode():
                        vectors.append(network(inputs).pooler_output.flatten(1).cpu())
                    names += list(good)
                progress.update(len(batch))
            if names:
                _write_shard(out, backbone, names, torch.cat(vectors))
    return Caching(len(pending) - len(unreadable), len(photos) - len(pending), unreadable)


def _load_resnet(backbone: str) -> Any:
    from transformers import AutoConfig, ResNetForImageClassification

    try:
        if (kind := AutoConfig.from_pretrained(backbone).model_type) == "resnet":
            return ResNetForImageClassification.from_pretrained(backbone, dtype=torch.float32).resnet.eval()
    except (OSError, ValueError) as error:
        raise NrqError(f"cannot load {backbone}: {str(error).splitlines()[0]}") from error
    raise NrqError(f"{backbone} is a {kind} model, but a ResNet is needed")


def _write_shard(out: StrPath, backbone: str, names: list[str], vectors: torch.Tensor) -> None:
    about = {"version": CACHE_VERSION, "backbone": backbone, "names": "/".join(names)}
    digest = hashlib.sha256(about["names"].encode()).hexdigest()[:16]
    with atomic_write(Path(out, f"{digest}.safetensors"), "wb") as file:
        file.write(save({"vectors": vectors}, about))
