"""`-t nrq:chats` and `-t nrq:facts`: any chat log, as replies or as facts to extract."""

from collections.abc import Sequence
from typing import Any

from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser

from parlai_nrq.chats import Chat, read_chats
from parlai_nrq.errors import NrqError
from parlai_nrq.redundancy.facts import NO_FACTS, with_previous
from parlai_nrq.redundancy.mining import dialogue_of, replies_of
from parlai_nrq.redundancy.rows import Row
from parlai_nrq.redundancy.text import prompt_of
from parlai_nrq.tasks.nrq.base import Item, ListTeacher
from parlai_nrq.tasks.nrq.rows import row_message


class _LogTeacher(ListTeacher[Item]):
    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        super().add_cmdline_args(parser, partial_opt)
        group = parser.add_argument_group("NRQ data")
        # Not None, on which ParlAI fails where an --init-model's .opt holds a list.
        group.add_argument(
            "--nrq-chats", nargs="+", default=(), metavar="FILE", help="Chat logs, or folders of them."
        )
        return parser

    def chats(self) -> tuple[Sequence[Chat], str]:
        if not (paths := self.opt.get("nrq_chats")):
            raise NrqError(f"-t {self.name} needs --nrq-chats FILE")
        paths = [paths] if isinstance(paths, str) else paths
        return self.in_split(list(read_chats(paths)), dialogue_of), ", ".join(map(str, paths))


class ChatsTeacher(_LogTeacher[Row]):
    """Every reply, with the facts that the log gives for the turns before it."""

    name = "nrq:chats"

    def load(self) -> tuple[Sequence[Row], str]:
        chats, source = self.chats()
        return [reply.row for chat in chats for reply in replies_of(chat)], source

    def message(self, index: int) -> dict[str, Any]:
        return row_message(self.items[index])


class FactsTeacher(_LogTeacher[tuple[str, str, tuple[str, ...]]]):
    """A turn, under the question before it, to the facts that it states."""

    name = "nrq:facts"

    def load(self) -> tuple[Sequence[tuple[str, str, tuple[str, ...]]], str]:
        chats, source = self.chats()
        turns = [(chat.turns[at], previous) for chat in chats for at, previous in with_previous(chat)]
        return [
            (turn.text, previous, turn.facts) for turn, previous in turns if turn.facts is not None
        ], source

    def message(self, index: int) -> dict[str, Any]:
        text, previous, facts = self.items[index]
        lines = filter(None, [prompt_of(text, previous), " ".join(text.split())])
        sentences = (fact if fact[-1] in ".!?" else f"{fact}." for fact in facts)
        return {"text": "\n".join(lines), "labels": [" ".join(sentences) or NO_FACTS]}
