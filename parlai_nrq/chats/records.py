"""The one JSON reader: JSON Lines, arrays and indented objects, streamed."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from parlai_nrq.chats import limits
from parlai_nrq.chats.text import open_text
from parlai_nrq.errors import InputError
from parlai_nrq.files import StrPath

_CHUNK_CHARS = 1 << 18
_SPACE = re.compile(r"[\s\ufeff]*")  # joining files with `cat` leaves byte-order marks between records
_decode = json.JSONDecoder().raw_decode


class Value(NamedTuple):
    line: int
    value: Any
    array: int
    """The number, from 1, of the top-level array that held it; 0 outside any."""


def read_records(path: StrPath) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object of a JSON Lines file or a JSON array, with the line on which it starts."""
    for line, value, _ in read_values(path):
        if not isinstance(value, dict):
            raise InputError(path, line, f"expected a JSON object, found {describe(value)}")
        yield line, value


def read_values(path: StrPath) -> Iterator[Value]:
    """Each top-level value, or each element where that is an array."""
    with open_text(path) as file:
        stream, arrays = _Stream(path, file), 0
        while stream.peek():
            if not stream.take("["):
                yield Value(stream.line, stream.value(), 0)
                continue
            arrays += 1
            while not stream.take("]"):
                if not stream.peek():
                    raise InputError(path, stream.line, "the file ends inside a JSON array; was it cut off?")
                yield Value(stream.line, stream.value(), arrays)
                if not stream.take(",") and stream.peek() not in ("]", ""):
                    raise InputError(path, stream.line, "not valid JSON: expected ',' or ']'")


def lower_keys(record: dict[str, Any]) -> dict[str, Any]:
    """The record with its field names in lower case and without spaces around them."""
    return {str(key).strip().lower(): value for key, value in record.items()}


def describe(value: Any) -> str:
    """A value's kind in JSON's words, for error messages."""
    kinds = {dict: "an object", list: "a list", str: "text", bool: "true or false", type(None): "null"}
    return "a number" if type(value) in (int, float) else kinds.get(type(value), type(value).__name__)


class _Stream:
    """A window on the file that grows only until it holds one whole value."""

    def __init__(self, path: StrPath, file: IO[str]) -> None:
        self.line = 1
        self._path, self._file = path, file
        self._window, self._at = "", 0

    def peek(self) -> str:
        """The next character that is not a space; empty at the end of the file."""
        while True:
            space = _SPACE.match(self._window, self._at)
            assert space is not None
            self._advance(space.end())
            if self._at < len(self._window) or not self._grow():
                return self._window[self._at : self._at + 1]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def value(self) -> Any:
        while True:
            try:
                value, end = _decode(self._window, self._at)
            except json.JSONDecodeError as error:
                # No JSON token spans lines, so more text can only mend a fault on the window's last line.
                line = self.line + self._window.count("\n", self._at, error.pos)
                if self._window[error.pos :].lstrip().count("\n") or not self._grow():
                    where = "" if line == self.line else f" on line {line}"
                    cause = (
                        f"not valid JSON: {error.msg.removesuffix(' at').removesuffix(' starting')}{where}"
                    )
                    raise InputError(self._path, self.line, cause) from error
            except (RecursionError, ValueError) as error:
                raise InputError(
                    self._path, self.line, "JSON is nested too deeply, or a number is too long"
                ) from error
            else:
                self._advance(end)
                return value

    def _advance(self, to: int) -> None:
        self.line += self._window.count("\n", self._at, to)
        self._at = to

    def _grow(self) -> bool:
        held = len(self._window) - self._at
        if held > limits.MAX_RECORD_CHARS:
            cause = f"a record may hold {limits.MAX_RECORD_CHARS:,} characters at most"
            raise InputError(self._path, self.line, cause)
        more = self._file.read(min(max(_CHUNK_CHARS, held), limits.MAX_RECORD_CHARS + 1 - held))
        if more:
            self._window, self._at = self._window[self._at :] + more, 0
        return bool(more)
