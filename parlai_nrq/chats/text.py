"""Reading a user's text, and quoting it back."""

import gzip
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from parlai_nrq.chats import limits
from parlai_nrq.errors import InputError, NrqError
from parlai_nrq.files import StrPath

_UNSEEN = re.compile(r"\x1b\[[\d;]{0,20}m|[\0\ufeff\u200b]|\r(?=\n)")
_HALF_CHARACTER = re.compile(r"[\ud800-\udfff]")


@contextmanager
def open_text(path: StrPath) -> Iterator[IO[str]]:
    """Open UTF-8 text, gzipped if its name ends in .gz. A fault in reading it becomes an InputError."""
    opener = gzip.open if os.fspath(path).lower().endswith(".gz") else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError as error:
        raise InputError(path, None, "is not UTF-8 text; save it as UTF-8") from error
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(path, None, f"cannot be read ({reason})") from error


def read_lines(path: StrPath) -> Iterator[str]:
    """The file's lines with their ends, never holding more than the limit in memory."""
    with open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(limits.MAX_RECORD_CHARS + 1), ""), 1):
            if len(line) > limits.MAX_RECORD_CHARS:
                raise InputError(
                    path, number, f"a line may hold {limits.MAX_RECORD_CHARS:,} characters at most"
                )
            yield line


@contextmanager
def located(path: StrPath, line: int) -> Iterator[None]:
    """Name the file and the line in any NrqError that the block raises."""
    try:
        yield
    except InputError:
        raise
    except NrqError as error:
        raise InputError(path, line, str(error)) from error


def clean(text: str) -> str:
    """Text as its reader saw it: no terminal colours, invisible marks or spaces around it."""
    if not text.isprintable():
        # A log that cuts an emoji in two holds a lone surrogate, which no tokenizer or UTF-8 file accepts.
        text = _HALF_CHARACTER.sub("\ufffd", _UNSEEN.sub("", text)).replace("\u00a0", " ")
    return text.strip()


def one_line(text: str, width: int = 100) -> str:
    """The start of `text`, without the line breaks and control characters that would disturb a terminal."""
    line = " ".join("".join(letter if letter.isprintable() else " " for letter in text[: 5 * width]).split())
    return line if len(line) <= width else f"{line[: width - 3]}..."
