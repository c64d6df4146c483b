"""Chats in JSON: a record for each chat, or a record for each message."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from parlai_nrq.chats.chat import ASSISTANT, Chat
from parlai_nrq.chats.messages import ChatBuilder, sentences_of, text_of
from parlai_nrq.chats.parlai_log import add_dialog
from parlai_nrq.chats.records import describe, lower_keys, read_values
from parlai_nrq.chats.rows import Row, chat_id_field, chats_from_rows, holds_message
from parlai_nrq.chats.text import located
from parlai_nrq.errors import NrqError
from parlai_nrq.files import StrPath

_MESSAGE_LISTS = ("messages", "conversations", "conversation", "dialog", "dialogue", "turns", "utterances")
_OTHER_LISTS = ("chat", "history", "contents", "transcript", "chats", "data")


def read_json_log(path: StrPath) -> Iterator[Chat]:
    numbers = count()
    loose: dict[int, list[Row]] = {}  # messages outside any chat record, by the array that held them
    for line, value, array in read_values(path):
        with located(path, line):
            record = {"messages": value} if isinstance(value, list) else value
            if not isinstance(record, dict):
                raise NrqError(f"expected a chat or a message, found {describe(value)}")
            record = lower_keys(record)
            if _list_field(record) is None and holds_message(record):
                loose.setdefault(array, []).append(Row(line, record))
                continue
            chats = [_chat(inner, str(path), next(numbers)) for inner in _unwrapped(record)]
        yield from chats
    for rows in loose.values():
        yield from chats_from_rows(path, rows, numbers)


def _list_field(record: dict[str, Any]) -> str | None:
    fields = [field for field in _MESSAGE_LISTS if isinstance(record.get(field), list)]
    if len([field for field in fields if record[field]]) > 1:
        raise NrqError(f"both '{fields[0]}' and '{fields[1]}' could be the chat; keep one")
    fields += [field for field in _OTHER_LISTS if isinstance(record.get(field), list)]
    return max(fields, key=lambda field: bool(record[field]), default=None)


def _unwrapped(record: dict[str, Any]) -> list[dict[str, Any]]:
    """The chats within an export such as `{"conversations": [{"messages": ...}]}`; else the record."""
    field = _list_field(record)
    if field and record[field] and all(isinstance(entry, dict) for entry in record[field]):
        first = lower_keys(record[field][0])
        if _list_field(first) and not holds_message(first):
            return [lower_keys(entry) for entry in record[field]]
    return [record]


def _chat(record: dict[str, Any], source: str, number: int) -> Chat:
    field = _list_field(record)
    if field is None:
        found = ", ".join(list(record)[:8]) or "none"
        raise NrqError(f"no list of 'messages', and no 'role' with 'content' (its fields: {found[:120]})")
    builder, messages = ChatBuilder(), record[field]
    if messages and isinstance(messages[0], list) and field == "dialog":
        add_dialog(builder, record, messages)
    else:
        for message in messages:
            is_act = (
                field == "dialog" and isinstance(message, dict) and not holds_message(lower_keys(message))
            )
            builder.add_message({"speaker": message.get("id"), **message} if is_act else message)
        _add_logged_reply(builder, record)
    _add_personas(builder, record.get("personas"))
    if (seed_turns := record.get("seed_turns")) is not None:
        if type(seed_turns) is not int or seed_turns < 0:
            raise NrqError(f"'seed_turns' must be a whole number, not {seed_turns!r:.40}")
        builder.seed_turns = seed_turns
    name = record.get("id", record.get(chat_id_field(record) or ""))
    return builder.build(str(name) if isinstance(name, str | int) and name != "" else str(number), source)


def _add_logged_reply(builder: ChatBuilder, record: dict[str, Any]) -> None:
    """A log of API calls keeps the reply beside the messages that it answers."""
    reply = record.get("response", record.get("reply", record))
    if isinstance(reply, dict) and isinstance(reply.get("choices"), list):
        reply = reply["choices"][:1]
    if reply is not record and reply:
        builder.add(ASSISTANT, text_of(reply))


def _add_personas(builder: ChatBuilder, personas: Any) -> None:
    if isinstance(personas, list) and all(isinstance(card, list) for card in personas):
        personas = dict(zip(builder.speakers, personas, strict=False))
    if personas and not isinstance(personas, dict):
        raise NrqError("'personas' must give a list of sentences for each speaker")
    for name, card in (personas or {}).items():
        builder.add_persona(name, sentences_of(card, "personas"))
