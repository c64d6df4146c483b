"""Scenes to play on: read from COCO-format annotations, or made up."""

import hashlib
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

from pydantic import BaseModel, Field, FiniteFloat

from parlai_nrq.chats.records import read_records
from parlai_nrq.errors import InputError
from parlai_nrq.files import StrPath
from parlai_nrq.guesswhat.categories import CATEGORY_IDS
from parlai_nrq.guesswhat.games import Candidate, Image, Name, Scene, Side, faults_at

SPLITS = ("train", "valid", "test")
MIN_OBJECTS, MAX_OBJECTS = 3, 20

_SETTINGS = (
    "person,car,bus,truck,traffic light,bicycle,motorcycle,handbag,backpack,stop sign",
    "cup,bowl,bottle,dining table,fork,knife,pizza,cake,wine glass,person,sandwich",
    "chair,book,couch,tv,potted plant,laptop,vase,remote,cat,clock,person",
    "person,kite,bench,dog,frisbee,umbrella,sports ball,skateboard,bird",
    "sheep,cow,horse,person,dog,truck",
    "bottle,oven,sink,bowl,refrigerator,microwave,apple,orange,banana",
)


class _Box(BaseModel):
    category_id: Annotated[int, Field(ge=0)]
    bbox: tuple[FiniteFloat, FiniteFloat, Side, Side]
    id: int | None = None
    iscrowd: bool = False


class _NamedBox(_Box):
    category: Name


class _Annotation(_Box):
    image_id: int


class _Category(BaseModel):
    id: int
    name: Name


class _Instances(BaseModel):
    images: list[Image]
    annotations: list[_Annotation]
    categories: list[_Category]


class _SceneRecord(BaseModel):
    image: Image
    objects: list[_NamedBox]


def read_scenes(path: StrPath) -> list[Scene]:
    """The scenes that suit a game, those of 3 to 20 objects, not counting crowds.

    The file is COCO's `instances` object, or holds an `image` and its `objects` on each line, as games do.
    """
    scenes: dict[int, Scene] = {}
    for line, fields in read_records(path):
        with faults_at(path, line):
            if "images" in fields:
                found = list(_instances_scenes(path, fields))
            else:
                record = _SceneRecord.model_validate(fields)
                found = [_scene(record.image, [(box, box.category) for box in record.objects])]
        scenes |= {s.image.id: s for s in found if MIN_OBJECTS <= len(s.objects) <= MAX_OBJECTS}
    if not scenes:
        raise InputError(path, None, f"holds no image with {MIN_OBJECTS} to {MAX_OBJECTS} objects")
    return list(scenes.values())


def _instances_scenes(path: StrPath, fields: dict[str, Any]) -> Iterator[Scene]:
    instances = _Instances.model_validate(fields)
    names = {category.id: category.name for category in instances.categories}
    boxes: dict[int, list[tuple[_Box, str]]] = defaultdict(list)
    for box in instances.annotations:
        if box.category_id not in names:
            raise InputError(path, None, f"category {box.category_id} is used, but is not in `categories`")
        boxes[box.image_id].append((box, names[box.category_id]))
    return (_scene(image, boxes[image.id]) for image in instances.images)


def _scene(image: Image, boxes: list[tuple[_Box, str]]) -> Scene:
    ids = [box.id for box, _ in boxes if box.id is not None]
    if len(set(ids)) < len(boxes):
        ids = list(range(1, len(boxes) + 1))
    objects = (
        Candidate(number, name, box.category_id, box.bbox)
        for number, (box, name) in zip(ids, boxes, strict=True)
        if not box.iscrowd
    )
    return Scene(image, tuple(objects))


def invent_scenes(count: int, seed: int = 0) -> list[Scene]:
    """Made-up streets, tables, rooms, parks, farms and kitchens. Lower objects are nearer, and so larger."""
    rng = random.Random(seed)
    scenes = []
    for number in range(1, count + 1):
        names = rng.choice(_SETTINGS).split(",")
        size = min(MAX_OBJECTS, MIN_OBJECTS + int(rng.expovariate(1 / 5)))
        objects = []
        for index, name in enumerate(rng.choices(names, [1 / (1 + r) for r in range(len(names))], k=size)):
            depth = rng.uniform(0.2, 1)
            width, height = (round(10 + 260 * depth * rng.uniform(0.2, 1)) for _ in range(2))
            box = (rng.randint(0, 640 - width), round(480 * depth) - height, width, height)
            objects.append(Candidate(index + 1, name, CATEGORY_IDS[name], box))
        scenes.append(Scene(Image(number, 640, 480), tuple(objects)))
    return scenes


def split_by_image(scenes: Iterable[Scene]) -> dict[str, list[Scene]]:
    """70%, 15% and 15%, by a hash of the image's id: its split is the same in every file and run."""
    splits: dict[str, list[Scene]] = {split: [] for split in SPLITS}
    for scene in scenes:
        bucket = int(hashlib.sha256(str(scene.image.id).encode()).hexdigest(), 16) % 100
        splits[SPLITS[(bucket >= 70) + (bucket >= 85)]].append(scene)
    return splits
