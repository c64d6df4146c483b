"""The files in which chats are saved."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from parlai_nrq.chats import Chat, read_chats
from parlai_nrq.chats.log import conversation_record
from parlai_nrq.errors import InputError
from parlai_nrq.files import atomic_write, check_writable


def log_path(outfile: str) -> Path:
    return Path(outfile if outfile.endswith(".jsonl") else f"{outfile}.jsonl")


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    check_writable(path)
    lock_file = path.with_name(f".{path.name}.lock")
    try:
        lock = FileLock(lock_file).acquire(blocking=False)
    except Timeout as error:
        raise InputError(path, None, "another run is writing to it") from error
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows cannot delete an open file
                lock_file.unlink()


def _line(chat: Chat, **extra: str) -> bytes:
    return json.dumps(extra | conversation_record(chat)).encode() + b"\n"


class SelfChatLog:
    """Gains a line as each chat ends. Every line starts with the digest of its run's `settings`."""

    def __init__(self, path: Path, settings: str) -> None:
        self.path, self._settings = path, settings

    def resume(self) -> list[Chat]:
        """The chats that are already saved. A last line that a crash cut short is dropped."""
        start, whole_bytes = json.dumps({"settings": self._settings}).encode()[:-1], 0
        with self.path.open("a+b") as file:
            file.seek(0)
            for number, line in enumerate(file, 1):
                if line.strip() and not (line.startswith(start) or start.startswith(line)):
                    cause = "was not written with this model and these settings; name another --outfile"
                    raise InputError(self.path, number, cause)
                whole_bytes += len(line) if line.endswith(b"\n") else 0
            file.truncate(whole_bytes)
        return list(read_chats(self.path)) if whole_bytes else []

    def append(self, chat: Chat) -> None:
        try:
            with self.path.open("ab") as file:
                file.write(_line(chat, settings=self._settings, seed_file=Path(chat.source).name))
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise InputError(self.path, None, f"cannot be written ({error.strerror})") from error


class LiveLog:
    """Holds a file's earlier chats, and then the present one as it grows."""

    def __init__(self, path: Path) -> None:
        self.path = path
        earlier = path.read_bytes().rstrip() if path.exists() else b""
        self.chats = sum(1 for _ in read_chats(path)) if earlier else 0
        if earlier and not earlier.endswith(b"}"):
            raise InputError(
                path, None, "is not JSON Lines, so chats cannot be added; name another --outfile"
            )
        self._earlier, self._present = earlier + b"\n" if earlier else b"", b""

    def save(self, chat: Chat) -> None:
        self._present = _line(chat)
        with atomic_write(self.path, "wb") as file:
            file.write(self._earlier + self._present)

    def end_chat(self) -> None:
        self.chats += bool(self._present)
        self._earlier, self._present = self._earlier + self._present, b""
