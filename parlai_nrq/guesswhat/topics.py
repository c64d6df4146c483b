"""What the scripted questioner can ask about a scene, the true answers, and the wording."""

import random
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from parlai_nrq.guesswhat.categories import GROUP_OF
from parlai_nrq.guesswhat.games import Scene

Kind = Literal["category", "group", "position", "size", "order"]


class Topic(NamedTuple):
    kind: Kind
    phrases: tuple[str, ...]
    """The usual one first. Each completes "is it ...", unless it is a whole question."""
    holds: frozenset[int]
    """The objects of which it is true."""


class _Box(NamedTuple):
    left: float
    bottom: float
    right: float
    top: float
    x: float
    y: float
    width: float
    height: float


_POSITIONS: dict[str, Callable[[_Box], bool]] = {
    "on the left|on the left side|in the left half|to the left": lambda box: box.x < 0,
    "on the right|on the right side|in the right half|to the right": lambda box: box.x >= 0,
    "in the middle|in the center|near the center": lambda box: abs(box.x) < 1 / 3,
    "on the far left|near the left edge": lambda box: box.x < -0.6,
    "on the far right|near the right edge": lambda box: box.x > 0.6,
    "in the top half|at the top|high up": lambda box: box.y > 0,
    "in the bottom half|at the bottom|low down": lambda box: box.y <= 0,
    "in the foreground|in front|close to the camera": lambda box: box.bottom < -0.6,
    "in the background|in the back|far away": lambda box: box.bottom > -0.1,
}
# The image's own area is 4.
_SIZES: dict[str, Callable[[_Box], bool]] = {
    "big|large|a big one": lambda box: box.width * box.height > 0.2,
    "small|little|a small one": lambda box: box.width * box.height < 0.04,
    "tall|taller than it is wide": lambda box: box.height > 1.5 * box.width,
}
_GROUPS = {
    "person,animal": "alive|a living thing|does it breathe?",
    "vehicle": "a vehicle|can you ride in it?|used for transport",
    "outdoor": "part of the street|fixed to the ground",
    "animal": "an animal|some kind of animal",
    "accessory": "an accessory|can you wear or carry it?",
    "sports": "sports equipment|do you play with it?",
    "kitchen": "tableware|do you eat or drink with it?",
    "food": "food|can you eat it?|edible",
    "furniture": "furniture|a piece of furniture",
    "electronic": "electronic|a device",
    "appliance": "an appliance|a kitchen appliance",
}
_OTHER_NAMES = {
    "person": "a human|one of the people",
    "bicycle": "a bike",
    "motorcycle": "a motorbike",
    "airplane": "a plane",
    "handbag": "a purse",
    "sports ball": "a ball",
    "cup": "a mug",
    "couch": "a sofa",
    "potted plant": "a plant",
    "dining table": "a table",
    "tv": "a television|a screen",
    "cell phone": "a phone",
    "refrigerator": "a fridge",
}
_WITHOUT_ARTICLE = ("skis", "scissors", "broccoli")
_ORDINALS = ("first", "second", "third", "fourth", "fifth")
_OPENINGS = ("is it ", "", "is the object ", "is this ")
_OPENING_WEIGHTS = (70, 18, 8, 4)


def scene_topics(scene: Scene) -> list[Topic]:
    """Every topic, once each."""
    boxes = [_Box(*scene.spatial(index)) for index in range(len(scene.objects))]
    names = [candidate.category.lower() for candidate in scene.objects]
    topics = []
    for name in dict.fromkeys(names):
        alike = [index for index, other in enumerate(names) if other == name]
        topics.append(Topic("category", category_phrases(name), frozenset(alike)))
        if len(alike) > 1:
            topics += _order_topics(name, alike, boxes)
    for groups, phrases in _GROUPS.items():
        members = (index for index, name in enumerate(names) if GROUP_OF.get(name) in groups.split(","))
        topics.append(Topic("group", tuple(phrases.split("|")), frozenset(members)))
    tables: dict[Kind, dict[str, Callable[[_Box], bool]]] = {"position": _POSITIONS, "size": _SIZES}
    for kind, table in tables.items():
        for phrases, holds in table.items():
            members = (index for index, box in enumerate(boxes) if holds(box))
            topics.append(Topic(kind, tuple(phrases.split("|")), frozenset(members)))
    return topics


def category_phrases(name: str) -> tuple[str, ...]:
    article = "" if name in _WITHOUT_ARTICLE else "an " if name[:1] in "aeiou" else "a "
    others = _OTHER_NAMES[name].split("|") if name in _OTHER_NAMES else []
    return article + name, f"the {name}", *others


def _order_topics(name: str, alike: list[int], boxes: list[_Box]) -> list[Topic]:
    """Ranks among the objects of one category."""
    from_left = sorted(alike, key=lambda index: boxes[index].x)
    ranked: list[tuple[tuple[str, ...], int]] = []
    for side, order in (("left", from_left), ("right", from_left[::-1])):
        ranked.append(((f"the {side}most one", f"the {side}most {name}", f"first from the {side}"), order[0]))
        for ordinal, index in zip(_ORDINALS[1:], order[1:-1], strict=False):
            ranked.append(((f"{ordinal} from the {side}", f"the {ordinal} {name} from the {side}"), index))
    largest = max(alike, key=lambda index: boxes[index].width * boxes[index].height)
    nearest = min(alike, key=lambda index: boxes[index].bottom)
    ranked.append((("the biggest one", f"the largest {name}"), largest))
    ranked.append((("the closest one", f"the nearest {name}"), nearest))
    return [Topic("order", phrases, frozenset([index])) for phrases, index in ranked]


def word(phrases: Sequence[str], rng: random.Random) -> str:
    """One way to ask. Each phrase is a third as likely as the one before it."""
    [phrase] = rng.choices(phrases, [3.0**-rank for rank in range(len(phrases))])
    if not phrase.endswith("?"):
        phrase = rng.choices(_OPENINGS, _OPENING_WEIGHTS)[0] + phrase + "?"
    return phrase.capitalize() if rng.random() < 0.5 else phrase
