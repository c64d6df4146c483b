"""Shuffling items into pages that name no system, and a key that does."""

import hashlib
import json
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from parlai_nrq.errors import InputError
from parlai_nrq.files import StrPath, atomic_write
from parlai_nrq.pages import render_page
from parlai_nrq.rating.formats import FIELDS, Key, KeyItem, Kind, read_stored


@dataclass(frozen=True)
class Item:
    hidden: KeyItem
    shown: dict[str, Any]
    history: Sequence[tuple[bool, str]] = field(default=())
    """The turns before it: whether each is the bot's, and its text."""
    page: int = 0


@dataclass(frozen=True)
class Study:
    key: Key
    items: tuple[Item, ...]

    @classmethod
    def of(cls, kind: Kind, systems: Iterable[str], items: Iterable[Item], seed: int) -> "Study":
        shuffled = list(items)
        random.Random(seed).shuffle(shuffled)
        shuffled.sort(key=lambda item: item.page)
        name = digest(kind, [(item.hidden.model_dump(), item.shown) for item in shuffled])
        key = Key(
            study=name, kind=kind, systems=tuple(systems), items=tuple(item.hidden for item in shuffled)
        )
        return cls(key, tuple(shuffled))

    def page_paths(self, out: StrPath) -> list[Path]:
        out, pages = Path(out), self.items[-1].page + 1
        return [out] if pages == 1 else [out.with_stem(f"{out.stem}-{page + 1}") for page in range(pages)]

    def write(self, out: StrPath) -> None:
        """Write the key and the pages. Another study's key stays: its ratings would be useless without it."""
        path = key_path(out)
        if path.exists() and read_stored(path, Key).study != self.key.study:
            raise InputError(path, None, "is the key of another study; choose another --out, or delete it")
        with atomic_write(path) as file:
            file.write(self.key.model_dump_json(indent=1, exclude_none=True))
        for page, page_path in enumerate(self.page_paths(out)):
            with atomic_write(page_path) as file:
                file.write(self.html(page))

    def html(self, page: int = 0) -> str:
        turns: dict[tuple[bool, str], int] = {}  # items of one chat share their history, which is stored once
        items = [
            {
                "number": number,
                "history": [turns.setdefault(turn, len(turns)) for turn in item.history],
                **item.shown,
            }
            for number, item in enumerate(self.items, 1)
            if item.page == page
        ]
        # Lists, because JavaScript would put an object's numeric keys first.
        fields = [
            {**field._asdict(), "options": list(field.options.items())} for field in FIELDS[self.key.kind]
        ]
        data = {
            "study": self.key.study,
            "page": page + 1,
            "fields": fields,
            "turns": list(turns),
            "items": items,
        }
        return render_page("rating/page", kind=self.key.kind, data=data)


def key_path(out: StrPath) -> Path:
    return Path(out).with_suffix(".key.json")


def digest(*values: Any) -> str:
    return hashlib.blake2b(json.dumps(values).encode(), digest_size=8).hexdigest()


def sample(pairs: Iterable[str], count: int, seed: int) -> list[str]:
    """A random sample that takes the same pairs from every system, as far as the systems share them."""
    return sorted(pairs, key=lambda pair: digest(seed, pair))[:count]
