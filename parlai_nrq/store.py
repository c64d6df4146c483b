"""Results kept under a digest of all that decides them, in a folder that several processes may share."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from parlai_nrq.errors import InputError
from parlai_nrq.files import StrPath, atomic_write
from parlai_nrq.zoo import is_shipped, manifest

VERSION = 1


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:20]


def fingerprint(source: StrPath) -> str:
    """A shipped model, a file or a folder by its content; a Hugging Face model by its name."""
    name = str(source)
    if is_shipped(name):
        entry = manifest().get(name.removeprefix("zoo:nrq/").removesuffix("/model"), {})
        return digest(entry.get("sha256"), entry.get("settings"))
    if Path(name).is_dir():
        return digest(
            [(file.name, fingerprint(file)) for file in sorted(Path(name).iterdir()) if file.is_file()]
        )
    if not Path(name).is_file():
        return name
    with open(name, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Store:
    def __init__(self, folder: StrPath, part_size: int = 16) -> None:
        self.folder, self.part_size = Path(folder), part_size
        self._waits = True

    def get(self, kind: str, key: Any, compute: Callable[[], Any]) -> Any:
        """The stored JSON data. Whoever asks first computes it, and the others wait for that."""
        path = self.folder / f"{kind}-{digest(VERSION, key)}.json"
        if not path.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock"), timeout=-1 if self._waits else 0):
                if not path.exists():
                    value = compute()
                    with atomic_write(path) as file:
                        json.dump({"version": VERSION, "value": value}, file)
        with suppress(ValueError):
            match json.loads(path.read_bytes()):
                case {"version": version, "value": value} if version == VERSION:
                    return value
        raise InputError(path, None, "is not a stored result; delete it to have it computed again")

    def get_parts(
        self, kind: str, items: Sequence[Any], key: Callable[[Any], Any], compute: Callable[[Any], Any]
    ) -> list[Any]:
        """A result for each `part_size` items. An interruption loses one, and processes share them out."""
        parts = (items[at : at + self.part_size] for at in range(0, len(items), self.part_size))
        jobs = [partial(self.get, kind, key(part), partial(compute, part)) for part in parts]
        for job in jobs:
            with self.unless_busy():
                job()
        return [job() for job in jobs]

    @contextmanager
    def unless_busy(self) -> Iterator[None]:
        """Leave the block at the first result that another process is working on."""
        waited, self._waits = self._waits, False
        try:
            with suppress(Timeout):
                yield
        finally:
            self._waits = waited
