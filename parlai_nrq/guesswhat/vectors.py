"""A scene as numbers: its image vector, and its candidates' categories and places."""

import logging
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from parlai_nrq.errors import InputError, NrqError
from parlai_nrq.files import StrPath
from parlai_nrq.guesswhat.games import Scene

CACHE_VERSION = "1"
SPATIAL_SIZE = 8
_GRID = 3
_CATEGORY_SLOTS = 91
SUMMARY_SIZE = _CATEGORY_SLOTS + _GRID * _GRID
_SCENES_KEPT = 1 << 17


class Candidates(NamedTuple):
    """The C objects of B scenes, one after another."""

    categories: Tensor  # [C]
    spatial: Tensor  # [C, 8]
    present: Tensor  # [B, M] which slots hold an object, when each scene has a row

    def by_scene(self, values: Tensor, fill: float) -> Tensor:
        """[C, ...] -> [B, M, ...]"""
        table = values.new_full((*self.present.shape, *values.shape[1:]), fill)
        table[self.present] = values
        return table


@lru_cache(maxsize=_SCENES_KEPT)
def _object_arrays(scene: Scene) -> tuple[np.ndarray, np.ndarray]:
    categories = np.array([candidate.category_id for candidate in scene.objects])
    return categories, np.array([scene.spatial(index) for index in range(len(categories))], np.float32)


def candidates_of(
    scenes: Sequence[Scene], known_categories: int, device: torch.device, only: Sequence[int] | None = None
) -> Candidates:
    """All the objects of each scene, or `only` the one at that index."""
    arrays = [_object_arrays(scene) for scene in scenes]
    if only is not None:
        arrays = [(ids[i : i + 1], places[i : i + 1]) for (ids, places), i in zip(arrays, only, strict=True)]
    categories, spatial = (np.concatenate(part) for part in zip(*arrays, strict=True))
    if categories.max() >= known_categories:
        raise NrqError(
            f"a game has category {categories.max()}, but the model knows ids below {known_categories}; "
            "train it with a larger --categories"
        )
    counts = np.array([len(ids) for ids, _ in arrays])
    present = np.arange(counts.max()) < counts[:, None]
    return Candidates(*(torch.from_numpy(array).to(device) for array in (categories, spatial, present)))


@lru_cache(maxsize=_SCENES_KEPT)
def summarise(scene: Scene) -> np.ndarray:
    """A photo's stand-in: log(1 + count) of each category, then of the objects in each cell of a 3x3 grid."""
    categories, spatial = _object_arrays(scene)
    column, row = ((spatial[:, 4:6] + 1) / 2 * _GRID).clip(0, _GRID - 1).astype(int).T
    slots = np.concatenate([categories % _CATEGORY_SLOTS, _CATEGORY_SLOTS + row * _GRID + column])
    return np.log1p(np.bincount(slots, minlength=SUMMARY_SIZE), dtype=np.float32)


def read_cache(folder: StrPath) -> tuple[str | None, dict[str, np.ndarray]]:
    """The network that made a folder of vectors (None if it is empty), and each vector by photo name."""
    backbone, vectors = None, dict[str, np.ndarray]()
    for shard in sorted(Path(folder).glob("*.safetensors")):
        try:
            with safe_open(shard, "np") as file:
                about = file.metadata() or {}
                if about.get("version") != CACHE_VERSION:
                    raise InputError(shard, None, f"is not a version {CACHE_VERSION} file of photo vectors")
                if backbone not in (None, about["backbone"]):
                    raise InputError(
                        shard, None, f"comes from {about['backbone']}, the others from {backbone}"
                    )
                backbone = about["backbone"]
                vectors.update(zip(about["names"].split("/"), file.get_tensor("vectors"), strict=True))
        except (SafetensorError, OSError) as error:
            raise InputError(shard, None, "is damaged; delete it and run guesswhat_features again") from error
    return backbone, vectors


class ImageVectors:
    """Each scene's cached photo vector or, without one, its summary, repeated to fill the same size."""

    def __init__(self, size: int, folder: StrPath | None = None) -> None:
        if size < SUMMARY_SIZE:
            raise NrqError(f"--image-vector-size must be at least {SUMMARY_SIZE}")
        self._fill, self._warned = np.arange(size) % SUMMARY_SIZE, False
        self.backbone, self._photos = read_cache(folder) if folder else (None, {})
        if folder and not self._photos:
            raise InputError(
                folder, None, "holds no photo vectors; make them with `parlai guesswhat_features`"
            )
        if folder and (found := len(next(iter(self._photos.values())))) != size:
            raise InputError(
                folder, None, f"holds vectors of {found} numbers, but --image-vector-size is {size}"
            )

    def _vector(self, scene: Scene) -> np.ndarray:
        name = (scene.image.file_name or "").rpartition("/")[2]
        if name in self._photos:
            return self._photos[name]
        if self._photos and not self._warned:
            self._warned = True
            photo = name or f"image {scene.image.id}"
            logging.getLogger(__name__).warning(f"No vector for {photo}: scenes without one get a summary.")
        return summarise(scene)[self._fill]

    def __call__(self, scenes: Sequence[Scene]) -> Tensor:
        return torch.from_numpy(np.stack([self._vector(scene) for scene in scenes]))
