"""Logs with a row for each message or exchange, whether a table or JSON."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from parlai_nrq.chats.chat import ASSISTANT, USER, Chat
from parlai_nrq.chats.messages import SPEAKER_FIELDS, TEXT_FIELDS, ChatBuilder, text_of
from parlai_nrq.chats.text import located
from parlai_nrq.errors import InputError, NrqError
from parlai_nrq.files import StrPath

_SAID = "(?:message|text|input|output|response|reply|utterance|query)?"
_CHAT = re.compile(
    r"(?:conversation|convo?|chat|dialog|dialogue|session|thread|ticket|episode|case|call)(?:id|no|number|key|uuid)?"
)
_SPEAKER = re.compile(rf"(?:{'|'.join(SPEAKER_FIELDS)}|who|participant|actor)(?:role|type|name|id|idx)?")
_TEXT = re.compile(rf"(?:message|msg)?(?:{'|'.join(TEXT_FIELDS)})|msg")
_USER_SAID = re.compile(rf"(?:user|human|customer){_SAID}|prompt|question|query|input")
_ASSISTANT_SAID = re.compile(
    rf"(?:assistant|bot|chatbot|agent|ai|gpt){_SAID}|response|reply|answer|output|completion"
)
_ORDER = re.compile(
    r"(?:turn|utterance|message)(?:idx|index|no|number)|turn(?:id)?|seq|sequence|order|position"
)
_TIME = re.compile(r"timestamp|time|datetime|(?:created|sent)(?:at)?")


class Row(NamedTuple):
    line: int
    cells: dict[str, Any]


class _Columns(NamedTuple):
    speaker: str | None
    texts: tuple[str, ...]
    exchange: tuple[str, str] | None
    """The columns of the user's message and the assistant's reply, where a row holds both."""


def holds_message(names: Iterable[str]) -> bool:
    """Do these column names say who said what?"""
    columns = _columns(tuple(names))
    return bool(columns.exchange or (columns.speaker and (columns.texts or columns.speaker == "role")))


def chat_id_field(names: Iterable[str]) -> str | None:
    return next(iter(_matching(_CHAT, names)), None)


def chats_from_rows(path: StrPath, rows: list[Row], numbers: Iterator[int]) -> Iterator[Chat]:
    """Group rows into chats. A chat's rows need not be next to each other, nor in order."""
    for name, group in _grouped(path, rows):
        builder, number = ChatBuilder(), next(numbers)
        for line, cells in _in_order(group):
            with located(path, line):
                _add_row(builder, cells)
        yield builder.build(name or str(number), str(path))


def _matching(pattern: re.Pattern[str], names: Iterable[str]) -> list[str]:
    return [name for name in names if pattern.fullmatch(re.sub(r"[\W_]", "", name))]


@lru_cache(maxsize=256)
def _columns(names: tuple[str, ...]) -> _Columns:
    # "role" says more than "name", and "sender_type" more than "sender_id".
    speakers = sorted(
        _matching(_SPEAKER, names), key=lambda name: (not name.endswith(("role", "type")), name == "name")
    )
    texts = tuple(_matching(_TEXT, names))
    asked, replied = _matching(_USER_SAID, names), _matching(_ASSISTANT_SAID, names)
    if speakers and texts:
        return _Columns(speakers[0], texts, None)
    if replied and (asked or texts):
        # Beside "prompt" or "message", a bare "user" column holds a name.
        return _Columns(None, (), (min([*asked, *texts], key=lambda name: name == "user"), replied[-1]))
    return _Columns(speakers[0] if speakers else "user" if "user" in names else None, texts, None)


def _add_row(builder: ChatBuilder, cells: dict[str, Any]) -> None:
    columns = _columns(tuple(cells))
    if columns.exchange:
        for speaker, name in zip((USER, ASSISTANT), columns.exchange, strict=True):
            builder.add(speaker, text_of(cells[name]))
        return
    texts = [name for name in columns.texts if cells[name] not in (None, "")]
    if len(texts) > 1 and cells[texts[0]] != cells[texts[1]]:
        raise NrqError(f"both '{texts[0]}' and '{texts[1]}' could be the message; rename one")
    if cells[columns.speaker or ""] in (None, ""):
        raise NrqError(f"'{columns.speaker}' is empty, so nobody says this row")
    content = {"content": cells[(texts or columns.texts)[0]]} if columns.texts else {}
    builder.add_message({**cells, "role": cells[columns.speaker or ""], **content})


def _grouped(path: StrPath, rows: list[Row]) -> list[tuple[str, list[Row]]]:
    names = dict.fromkeys(name for row in rows for name in row.cells)
    field = chat_id_field(names) or _repeated_id(rows, names)
    if field is None:
        return [("", group) for group in _split_where_numbering_restarts(rows)]
    groups: dict[str, list[Row]] = {}
    name, resumed, blank = "", False, None
    for row in rows:
        cell = "" if row.cells.get(field) is None else str(row.cells[field]).strip()
        resumed |= cell != name and cell in groups
        blank = blank if cell else row.line
        name = cell or name  # spreadsheets often name a chat on its first row only
        groups.setdefault(name, []).append(row)
    if resumed and blank:
        raise InputError(path, blank, f"'{field}' is empty, so this row could belong to several chats")
    return list(groups.items())


def _repeated_id(rows: list[Row], names: Iterable[str]) -> str | None:
    """A plain "id" names the chat if rows share it, and the message if they do not."""
    for name in _matching(re.compile("id|(?:user|customer)id"), names):
        values = [str(row.cells[name]) for row in rows if row.cells.get(name) not in (None, "")]
        if len(set(values)) < len(values):
            return name
    return None


def _split_where_numbering_restarts(rows: list[Row]) -> list[list[Row]]:
    order = _keys(rows, _ORDER, float)
    if order is None or order[0] != min(order):
        return [rows]
    starts = [at for at in range(len(rows)) if at == 0 or order[at] == order[0] < order[at - 1]]
    return [rows[start:end] for start, end in zip(starts, [*starts[1:], len(rows)], strict=True)]


def _in_order(rows: list[Row]) -> list[Row]:
    """Sorted by turn number, ISO time or Unix time, where every row has one."""
    keys = (
        _keys(rows, _ORDER, float)
        or _keys(rows, _TIME, lambda cell: datetime.fromisoformat(cell).timestamp())
        or _keys(rows, _TIME, float)
    )
    if keys is None:
        return rows
    places = range(len(rows))
    newest_first = keys[0] > keys[-1] and keys == sorted(keys, reverse=True)
    return [rows[at] for at in (reversed(places) if newest_first else sorted(places, key=keys.__getitem__))]


def _keys(rows: list[Row], pattern: re.Pattern[str], parse: Callable[[Any], float]) -> list[float] | None:
    for name in _matching(pattern, rows[0].cells):
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            return [parse(row.cells[name]) for row in rows]
    return None
