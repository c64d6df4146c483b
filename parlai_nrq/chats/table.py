"""Chats in CSV and TSV files."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from itertools import count, islice
from typing import NamedTuple

from parlai_nrq.chats import limits
from parlai_nrq.chats.chat import Chat
from parlai_nrq.chats.rows import Row, chats_from_rows, holds_message
from parlai_nrq.chats.text import read_lines
from parlai_nrq.errors import InputError
from parlai_nrq.files import StrPath

_DELIMITERS = ",;\t|"


class Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]


def find_header(lines: list[str]) -> Header | None:
    """The first line whose cells name a speaker and a text. A title may stand above it."""
    for line, text in enumerate(lines, 1):
        for delimiter in _DELIMITERS:
            with suppress(csv.Error):
                names = _names(next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), []))
                if len(names) > 1 and holds_message(names):
                    return Header(line, delimiter, names)
    return None


def read_table(path: StrPath, header: Header) -> Iterator[Chat]:
    for name in filter(None, header.names):
        if header.names.count(name) > 1:
            raise InputError(path, header.line, f"two columns are named '{name}'")
    if rows := list(_rows(path, header)):
        yield from chats_from_rows(path, rows, count())


def _names(cells: list[str]) -> list[str]:
    return [cell.strip().lstrip("\ufeff").lower() for cell in cells]


def _rows(path: StrPath, header: Header) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * limits.MAX_TURN_CHARS))
    body = islice(read_lines(path), header.line, None)
    reader = csv.reader(body, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    width, line = len(header.names), header.line + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[width:]):
                fix = f"put text that holds {header.delimiter!r} in quotes"
                raise InputError(path, line, f"{len(cells)} cells under {width} headings; {fix}")
            if any(cell.strip() for cell in cells) and _names(cells) != header.names:
                padded = [cell.strip() for cell in cells] + [""] * width
                row = {name: cell for name, cell in zip(header.names, padded, strict=False) if name}
                if len(cells) == 1:
                    raise InputError(
                        path, line, f"one cell under {width} headings; is it a note, or cut off?"
                    )
                if row.get("facts") == "":
                    del row["facts"]
                yield Row(line, row)
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            path, line, f"a quotation mark is not closed, or not doubled in its cell ({error})"
        ) from error
