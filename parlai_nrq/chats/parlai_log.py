"""Chats as ParlAI saves them: conversations, world logs, and its tab-separated text format."""

import re
from collections.abc import Iterator
from typing import Any

from parlai_nrq.chats.chat import ASSISTANT, USER, Chat
from parlai_nrq.chats.log import LOG_VERSION
from parlai_nrq.chats.messages import ChatBuilder, sentences_of, text_of
from parlai_nrq.chats.records import lower_keys
from parlai_nrq.chats.speakers import FIRST, SECOND
from parlai_nrq.chats.text import located, read_lines
from parlai_nrq.errors import NrqError, check_version
from parlai_nrq.files import StrPath

TEXT_FORMAT = re.compile(r"(?:\w+:[^\t\n]*\t){0,9}text:[^\t\n]*\t(?:\w+:[^\t\n]*\t){0,9}(?:eval_)?labels:")
_PERSONA = re.compile(r"^[ \t]*(your|partner's) persona ?:(.*)\n?", re.I | re.M)
_ESCAPES = {"\\n": "\n", "\\t": "\t", "__PIPE__": "|"}


def add_dialog(builder: ChatBuilder, record: dict[str, Any], pairs: list[Any]) -> None:
    """Add a conversation's `dialog`: pairs of acts, one from each agent of the world."""
    if "seed_turns" in record:
        check_version(record.get("version", 1), LOG_VERSION)
    if not all(isinstance(pair, list) and all(isinstance(act, dict) for act in pair) for pair in pairs):
        raise NrqError("'dialog' must be a list of pairs of messages")
    pairs = [[lower_keys(act) for act in pair] for pair in pairs if pair]
    if any("eval_labels" in pair[0] or "labels" in pair[0] or "metrics" in pair[-1] for pair in pairs):
        for teacher, *replies in pairs:
            _add_example(
                builder, text_of(teacher.get("text")), *(text_of(act.get("text")) for act in replies)
            )
        return
    ids = {act.get("id") for pair in pairs for act in pair if isinstance(act.get("id"), str | int)}
    # A self-chat log names who really spoke; elsewhere two copies of an agent may share one id.
    named = "seed_turns" in record or len(ids) > 1
    speakers = []
    for pair in pairs:
        for seat, act in enumerate(pair):
            if "text" not in act and "episode_done" not in act:
                raise NrqError(f"message {builder.messages} has no 'text'")
            speakers.append(
                str(act["id"]) if named and act.get("id") is not None else (FIRST, SECOND)[seat % 2]
            )
            facts = None if act.get("facts") is None else sentences_of(act["facts"], "facts")
            builder.add(speakers[-1], _PERSONA.sub("", text_of(act.get("text"))), facts)
    context, seats = record.get("context"), list(dict.fromkeys(speakers))
    if isinstance(context, list) and len(context) == len(seats) == 2:
        for act, reader, partner in zip(context, seats, seats[::-1], strict=True):
            _take_personas(builder, text_of(act), reader, partner)


def read_text_format(path: StrPath) -> Iterator[Chat]:
    """Lines such as `text:Hi<TAB>labels:Hello<TAB>episode_done:True`."""
    builder, number = ChatBuilder(), 0
    for line, row in enumerate(read_lines(path), 1):
        if not row.strip():
            continue
        with located(path, line):
            fields = dict(field.partition(":")[::2] for field in row.strip().split("\t"))
            if "text" not in fields:
                raise NrqError("a line of ParlAI's text format needs a 'text:' field")
            label = fields.get("labels", fields.get("eval_labels", "")).split("|")[0]
            _add_example(builder, _unescape(fields["text"]), _unescape(label))
        if fields.get("episode_done", "").lower() in ("true", "1"):
            yield builder.build(str(number), str(path))
            builder, number = ChatBuilder(), number + 1
    if builder.messages:
        yield builder.build(str(number), str(path))


def _add_example(builder: ChatBuilder, text: str, *replies: str) -> None:
    """Add what a teacher said to the model, and the model's reply."""
    text = _take_personas(builder, text, ASSISTANT, USER)
    if not builder.messages:
        # An episode may open with its history, one turn a line. The model wrote none of it.
        *history, text = text.strip().split("\n")
        for place, line in enumerate(history):
            builder.add((USER, ASSISTANT)[(len(history) - place) % 2], line)
        builder.end_seed()
    builder.add(USER, text)
    for reply in replies:
        builder.add(ASSISTANT, reply)


def _take_personas(builder: ChatBuilder, text: str, reader: str, partner: str) -> str:
    for owner, sentence in _PERSONA.findall(text):
        builder.add_persona(
            reader if owner.lower() == "your" else partner, sentences_of(sentence, "personas")
        )
    return _PERSONA.sub("", text)


def _unescape(text: str) -> str:
    for escape, character in _ESCAPES.items():
        text = text.replace(escape, character)
    return text
