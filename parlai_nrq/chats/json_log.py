"""Chats in JSON: OpenAI-style messages, ShareGPT, and ParlAI's conversations and world logs."""

from collections.abc import Iterator
from typing import Any

from parlai_nrq.chats.chat import Chat
from parlai_nrq.chats.messages import ChatBuilder, sentences_of
from parlai_nrq.chats.records import lower_keys, read_records
from parlai_nrq.errors import InputError, NrqError
from parlai_nrq.files import StrPath


def read_json_log(path: StrPath) -> Iterator[Chat]:
    for number, (line, raw) in enumerate(read_records(path)):
        record: dict[str, Any] = lower_keys(raw)
        builder = ChatBuilder()
        try:
            for pair in record.get("dialog", ()):
                for act in pair:
                    builder.add(act["id"], act.get("text", ""))
            for message in record.get("messages", ()):
                builder.add_message(message)
            for name, card in (record.get("personas") or {}).items():
                builder.add_persona(name, sentences_of(card, "personas"))
        except NrqError as error:
            raise InputError(path, line, str(error)) from error
        yield builder.build(str(record.get("id", number)), str(path), record.get("seed_turns", 0))
