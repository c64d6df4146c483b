"""Items from GuessWhat?! games, as in experiment 3 of Testoni and Bernardi."""

import base64
import io
import random
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from parlai_nrq.errors import InputError, NrqError
from parlai_nrq.files import StrPath
from parlai_nrq.guesswhat.games import Game, Image
from parlai_nrq.rating.formats import KeyItem
from parlai_nrq.rating.study import Item, Study, sample

_PHOTO_PIXELS = 800


def guessing_study(
    logs: Mapping[str, Iterable[Game]],
    count: int,
    max_objects: int = 5,
    photos: StrPath | None = None,
    seed: int = 0,
) -> Study:
    """Up to `count` games that every system played.

    One dialogue would give away the target of another on the same game, so there is a page for each system:
    each holds every game once, and an even share of each system's dialogues.
    """
    played = {system: _by_name(games, max_objects) for system, games in logs.items()}
    chosen = sample(set.intersection(*map(set, played.values())), count, seed)
    if not chosen:
        raise NrqError(
            f"nothing to rate: no game with a dialogue and 2 to {max_objects} objects is in every file"
        )
    files = {} if photos is None else {path.name: path for path in Path(photos).rglob("*")}
    items = []
    for place, name in enumerate(chosen):
        photo = None
        for offset, (system, games) in enumerate(played.items()):
            game = games[name]
            photo = photo or _photo(files, game.scene.image)
            # Files often list the target first.
            order = sorted(range(len(game.scene.objects)), key=lambda index: game.scene.objects[index].id)
            random.Random(f"{seed} {name}").shuffle(order)
            hidden = KeyItem(
                systems=(system,),
                pair=name,
                chat=f"game {game.id}",
                text=" ".join(exchange.question for exchange in game.exchanges)[:200],
                objects=len(order),
                target=str(order.index(game.target) + 1),
            )
            items.append(Item(hidden, _shown(game, order, photo), page=(place + offset) % len(played)))
    if photos is not None and not any(item.shown["photo"] for item in items):
        raise InputError(photos, None, "holds no photo of any chosen game")
    return Study.of("guesswhat", logs, items, seed)


def _by_name(games: Iterable[Game], max_objects: int) -> dict[str, Game]:
    return {
        f"{game.id}/{game.scene.image.id}/{game.scene.objects[game.target].id}": game
        for game in games
        if game.exchanges and 2 <= len(game.scene.objects) <= max_objects
    }


def _shown(game: Game, order: list[int], photo: str | None) -> dict[str, Any]:
    image, objects = game.scene.image, game.scene.objects
    return {
        "size": [image.width, image.height],
        "photo": photo,
        "objects": [[objects[index].category, *objects[index].bbox] for index in order],
        "dialogue": [[exchange.question, exchange.answer] for exchange in game.exchanges],
    }


def _photo(files: Mapping[str, Path], image: Image) -> str | None:
    """The scene's photo as a data URL, if there is a file with the game's name for it or COCO's."""
    import PIL.Image

    names = [Path(image.file_name or "").name, f"{image.id:012}.jpg", f"{image.id}.jpg"]
    names += [f"COCO_{split}2014_{image.id:012}.jpg" for split in ("train", "val")]
    path = next((files[name] for name in names if name in files), None)
    if path is None:
        return None
    jpeg = io.BytesIO()
    try:
        with PIL.Image.open(path) as picture:
            picture.thumbnail((_PHOTO_PIXELS, _PHOTO_PIXELS))
            picture.convert("RGB").save(jpeg, "JPEG", quality=80)
    except OSError as error:
        raise InputError(path, None, "cannot be read as a picture") from error
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
