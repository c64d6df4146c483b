"""A memory that outlives the process."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock

from parlai_nrq.chats.text import open_text
from parlai_nrq.errors import InputError, check_version
from parlai_nrq.files import StrPath, atomic_write, check_writable, remove_drafts
from parlai_nrq.redundancy.memory import Fact, Memory
from parlai_nrq.redundancy.text import Statement

FORMAT_VERSION = 1


@dataclass(frozen=True)
class _Content:
    turns: int
    facts: list[Fact]
    said: list[Statement]


class _JsonList:
    """A list's JSON, one entry a line. Only the entries that differ from the last call's are encoded."""

    def __init__(self) -> None:
        self._entries: list[Fact | Statement] = []
        self._lines: list[str] = []

    def encode(self, entries: list) -> str:
        if entries[: len(self._entries)] != self._entries:
            known = dict(zip(map(id, self._entries), self._lines, strict=True))
            self._lines = [known.get(id(entry)) or self._line(entry) for entry in entries]
        self._lines += map(self._line, entries[len(self._lines) :])
        self._entries = entries
        return "[\n" + ",\n".join(self._lines) + "\n]"

    @staticmethod
    def _line(entry: Fact | Statement) -> str:
        return json.dumps(asdict(entry), ensure_ascii=False)


class StoredMemory(Memory):
    """A memory kept in a file that only its owner can read.

    Each change is made under a lock, to what the file holds at that moment, so chats can share a file.
    The file is replaced whole, never appended to: what is forgotten must be gone.
    """

    def __init__(self, path: StrPath) -> None:
        super().__init__()
        self.path = Path(path).expanduser()
        check_writable(self.path)
        self._lock = FileLock(f"{self.path.resolve()}.lock", mode=0o600)
        self._saved: bytes | None = None
        """What the file held when it last equalled this memory."""
        self._fact_list, self._said_list = _JsonList(), _JsonList()
        self._load()
        with self._lock:
            remove_drafts(self.path)  # they may hold what the user will ask to forget

    @contextmanager
    def editing(self) -> Iterator[None]:
        if self._lock.is_locked:  # a part of a larger change
            yield
            return
        with self._lock:
            self._load()
            self._saved = None
            yield
            facts, said = self._fact_list.encode(self.facts), self._said_list.encode([*self._said.values()])
            text = (
                f'{{"version": {FORMAT_VERSION}, "turns": {self.turns}, "facts": {facts}, "said": {said}}}\n'
            )
            content = text.encode(errors="replace")
            with atomic_write(self.path, "wb", private=True) as file:
                file.write(content)
            self._saved = content

    def _load(self) -> None:
        raw = self.path.read_bytes() if self.path.exists() else b""
        if raw != self._saved:
            content = self._parse() if raw.strip() else _Content(0, [], [])
            self._restore(content.turns, content.facts, content.said)
            self._saved = raw

    def _parse(self) -> _Content:
        from pydantic import TypeAdapter, ValidationError

        try:
            with open_text(self.path) as file:
                stored = json.load(file)
        except json.JSONDecodeError as error:
            raise InputError(self.path, error.lineno, f"is not a memory file: {error.msg}") from error
        version = stored.get("version") if isinstance(stored, dict) else None
        if not isinstance(version, int):
            raise InputError(self.path, None, "is not a memory file: it has no version")
        check_version(version, FORMAT_VERSION, self.path)
        try:
            return TypeAdapter(_Content).validate_python(stored)
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(map(str, fault["loc"]))
            raise InputError(self.path, None, f"is not a memory file: {place}: {fault['msg']}") from error
