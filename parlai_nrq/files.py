"""Writing files so that a crash or a full disk leaves the old one whole."""

import glob
import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from parlai_nrq.errors import InputError

StrPath = str | os.PathLike[str]


@contextmanager
def atomic_write(path: StrPath, mode: str = "w", private: bool = False) -> Iterator[IO[Any]]:
    """Open a file that takes the place of `path` once the block ends without an error.

    A `private` file is readable by its owner alone, from its first byte.
    """
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
    text: dict[str, Any] = {} if "b" in mode else {"encoding": "utf-8", "newline": ""}
    try:
        if _is_stream(Path(path)):
            with open(path, mode, **text) as file:
                yield file
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if private else 0o666)
        try:
            with open(descriptor, mode, **text) as file:
                if target.is_file() and not private:
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(descriptor)
            os.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(path, None, f"cannot be written ({error.strerror or error})") from error


def remove_drafts(path: StrPath) -> None:
    """Delete what killed writes of `path` have left. No write of it may be under way."""
    target = Path(path).resolve()
    for draft in target.parent.glob(f".{glob.escape(target.name)}.{'[0-9a-f]' * 8}.tmp"):
        draft.unlink(missing_ok=True)


def write_records(path: StrPath, records: Iterable[dict[str, Any]]) -> None:
    """JSON Lines."""
    with atomic_write(path) as file:
        file.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def check_writable(path: StrPath) -> None:
    """Fail now, not after the work, if the file `path` cannot be written. Makes its folder."""
    target = Path(path)
    if target.is_dir():
        raise InputError(path, None, "is a folder, but a file name is needed")
    if _is_stream(target):
        return
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise InputError(path, None, f"cannot be written ({error.strerror})") from error


def _is_stream(path: Path) -> bool:
    """A pipe, a terminal or /dev/null is written to, never replaced."""
    return path.is_fifo() or path.is_char_device()
