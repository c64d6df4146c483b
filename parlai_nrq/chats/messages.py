"""From a list of messages to a Chat. Every file format passes through here."""

from collections.abc import Iterable, Mapping
from typing import Any

from parlai_nrq.chats import limits
from parlai_nrq.chats.chat import ASSISTANT, USER, Chat, Turn
from parlai_nrq.chats.records import describe, lower_keys
from parlai_nrq.chats.speakers import FIRST, SECOND, SYSTEM, role_of
from parlai_nrq.chats.text import clean
from parlai_nrq.errors import NrqError

SPEAKER_FIELDS = ("role", "from", "speaker", "sender", "author", "name")
TEXT_FIELDS = ("content", "value", "text", "message", "utterance", "parts", "body")
_SILENCE = "__SILENCE__"


class ChatBuilder:
    """Gathers one chat's messages, and holds them to the limits as they come."""

    def __init__(self) -> None:
        self.messages = 0
        self.seed_turns = 0
        self._turns: list[Turn] = []
        self._spellings: dict[str, str] = {}
        self._personas: dict[str, list[str]] = {}

    @property
    def speakers(self) -> list[str]:
        """In the order in which they first spoke."""
        return list(dict.fromkeys(turn.speaker for turn in self._turns))

    def end_seed(self) -> None:
        """Mark the turns so far as given to the model, not written by it."""
        self.seed_turns = len(self._turns)

    def add(self, name: str, text: str, facts: tuple[str, ...] | None = None) -> None:
        """Count a message, and keep it as a turn if someone said something."""
        index, self.messages = self.messages, self.messages + 1
        if self.messages > limits.MAX_CHAT_TURNS:
            raise NrqError(f"a chat may hold {limits.MAX_CHAT_TURNS:,} messages at most")
        speaker, text = self._speaker(name), clean(text)
        if speaker == SYSTEM or text in ("", _SILENCE):
            return
        if len(text) > limits.MAX_TURN_CHARS:
            raise NrqError(f"a turn may hold {limits.MAX_TURN_CHARS:,} characters at most, not {len(text):,}")
        self._turns.append(Turn(speaker, text, index, facts))

    def add_message(self, message: Any) -> None:
        """Add an OpenAI-style or ShareGPT message. Bare strings alternate between two speakers."""
        if isinstance(message, str):
            return self.add((FIRST, SECOND)[self.messages % 2], message)
        if hasattr(message, "model_dump"):  # as the chat APIs' clients return them
            message = message.model_dump()
        if not isinstance(message, Mapping):
            raise NrqError(f"message {self.messages} is {describe(message)}, not an object")
        fields = lower_keys(dict(message))
        name = next(
            (fields[key] for key in (*SPEAKER_FIELDS, "type") if fields.get(key) not in (None, "")), None
        )
        if isinstance(name, dict):
            name = name.get("role") or name.get("name")
        if not isinstance(name, str | int):
            raise NrqError(f"message {self.messages} has no 'role'")
        key = next((key for key in TEXT_FIELDS if key in fields), None)
        is_call = "tool_calls" in fields or "function_call" in fields or "call_id" in fields
        if key is None and not is_call and role_of(str(name)) != SYSTEM:
            raise NrqError(f"message {self.messages} has no 'content'")
        text = "" if key is None or role_of(str(name)) == SYSTEM else text_of(fields[key])
        facts = fields.get("facts")
        self.add(str(name), text, None if facts is None else sentences_of(facts, "facts"))

    def add_persona(self, name: str, sentences: Iterable[str]) -> None:
        self._personas.setdefault(self._speaker(name), []).extend(sentences)

    def build(self, id: str = "", source: str = "") -> Chat:
        turns, personas = self._turns, self._personas
        speakers = set(self.speakers)
        if len(speakers) == 2 and USER in speakers and ASSISTANT not in speakers:
            # Whoever talks with "the user" is the bot, under its own name.
            (bot,) = speakers - {USER}
            turns = [Turn(ASSISTANT, t.text, t.index, t.facts) if t.speaker == bot else t for t in turns]
            personas = {ASSISTANT if name == bot else name: card for name, card in personas.items()}
        cards = {name: tuple(dict.fromkeys(card)) for name, card in personas.items() if card}
        return Chat(clean(id), tuple(turns), source, cards, self.seed_turns)

    def _speaker(self, name: str) -> str:
        name = name.strip()
        return role_of(name) or self._spellings.setdefault(name.casefold(), clean(name))


def chat_from_messages(messages: Iterable[Any], id: str = "") -> Chat:
    """The chat held by a list such as `[{"role": "user", "content": "Hi!"}, ...]`."""
    if isinstance(messages, str | bytes | Mapping) or not isinstance(messages, Iterable):
        raise NrqError(f"messages must be a list, not {describe(messages)}")
    builder = ChatBuilder()
    for message in messages:
        builder.add_message(message)
    return builder.build(id)


def text_of(content: Any) -> str:
    """What a message says: its text parts, without images, reasoning, tool calls and the like."""
    if content is None:
        return ""
    if isinstance(content, str):
        return content
    if type(content) in (int, float):
        return str(content)
    if isinstance(content, list | tuple):
        return "\n".join(filter(None, map(text_of, content)))
    if isinstance(content, dict):
        part = lower_keys(content)
        if str(part.get("type", "text")).lower() not in ("text", "input_text", "output_text"):
            return ""
        for key in TEXT_FIELDS:
            if key in part:
                return text_of(part[key])
        if part.keys() & {
            "image",
            "image_url",
            "inline_data",
            "inlinedata",
            "functioncall",
            "functionresponse",
        }:
            return ""
    raise NrqError(f"a message's content must be text or a list of text parts, not {describe(content)}")


def sentences_of(value: Any, field: str) -> tuple[str, ...]:
    """A list of facts, or one string with a fact on each line."""
    entries = value.splitlines() if isinstance(value, str) else value
    if not isinstance(entries, list | tuple) or not all(isinstance(entry, str) for entry in entries):
        raise NrqError(f"'{field}' must be a list of sentences")
    return tuple(clean(entry) for entry in entries if entry.strip())
