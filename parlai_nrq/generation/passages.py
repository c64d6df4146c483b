"""The one passage formatter: a context and both speakers' facts, as the model's input."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, groupby
from typing import NamedTuple

from jinja2 import TemplateError

from parlai_nrq.errors import NrqError
from parlai_nrq.generation.backbone import Backbone
from parlai_nrq.generation.generator import Prompt

Ids = tuple[int, ...]

PARTNER_PREFIX = "partner's persona:"
OWN_PREFIX = "your persona:"
_FACT_TOKENS = 48
_INSTRUCTION = (
    "You are chatting with a friend. Reply in one or two short sentences, and be curious about them."
)
# A chat template adds several tokens to each turn, which in many short turns would crowd out the reply.
_POSITIONS_A_TURN = 80
_SLOT = "\x00"


class Line(NamedTuple):
    """A turn of the context."""

    own: bool
    text: str


@dataclass(frozen=True, slots=True)
class Situation:
    """All that a reply is conditioned on."""

    lines: tuple[Line, ...]
    partner_facts: tuple[str, ...] = ()
    own_facts: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Layout:
    passage_layout: str = "packed"
    """`packed` encodes the context once, and the facts apart. `paper` puts it after each group of facts."""
    facts_per_passage: int = 6
    context_tokens: int = 128


class Formatter:
    """Passages for Fusion-in-Decoder."""

    def __init__(self, backbone: Backbone, layout: Layout) -> None:
        self.backbone, self.layout = backbone, layout
        self.encode = lru_cache(maxsize=1 << 19)(self._encode)
        # The inputs of one example differ in one group of facts, and share the others.
        self._group = lru_cache(maxsize=4096)(self._format_group)
        self._room = backbone.max_positions - len(backbone.passage_prefix) - len(backbone.passage_suffix)
        self._separator = (
            self.encode(backbone.turn_separator) if backbone.model.config.model_type != "t5" else ()
        )

    def _encode(self, text: str) -> Ids:
        return tuple(self.backbone.encode(text))

    def context(self, lines: Sequence[Line]) -> Ids:
        """The last tokens of the chat. Only as many turns as fit are read."""
        budget = min(self.layout.context_tokens, self._room)
        ids: Ids = ()
        for line in reversed(lines):
            if len(ids) >= budget:
                break
            if self._separator:
                ids = self.encode(line.text) + (self._separator if ids else ()) + ids
            else:
                # T5 has no token for a line break, so turns are told apart by who speaks.
                ids = self.encode("you:" if line.own else "partner:") + self.encode(line.text) + ids
        return ids[-budget:]

    def prompt(self, situation: Situation) -> Prompt:
        context = self.context(situation.lines)
        if self.layout.passage_layout == "packed":
            return tuple(map(self._passage, (context, *self._fact_groups(situation, "", (), self._room))))
        # The context's share is fixed, so that changing one fact changes nothing else.
        tail = context[-(self._room // 2) :]
        facts = self._fact_groups(situation, " / ", self.encode(" // "), self._room - len(tail))
        return tuple(self._passage(ids + tail) for ids in facts) or (self._passage(context),)

    def told(self, texts: Sequence[str]) -> tuple[Ids, ...]:
        """Facts or turns, for a critic."""
        return tuple(self.encode(f" {text}")[-_FACT_TOKENS:] for text in texts)

    def _passage(self, ids: Ids) -> Ids:
        backbone = self.backbone
        return backbone.passage_prefix + ids + backbone.passage_suffix or (backbone.end_id,)

    def _fact_groups(self, situation: Situation, opening: str, closing: Ids, room: int) -> Iterator[Ids]:
        size = self.layout.facts_per_passage
        for prefix, facts in ((PARTNER_PREFIX, situation.partner_facts), (OWN_PREFIX, situation.own_facts)):
            for start in range(0, len(facts), size):
                yield self._group(opening + prefix, facts[start : start + size], closing, room)

    def _format_group(self, heading: str, facts: tuple[str, ...], closing: Ids, room: int) -> Ids:
        head = self.encode(heading)
        share = min(_FACT_TOKENS, max(1, (room - len(head) - len(closing)) // self.layout.facts_per_passage))
        body = chain.from_iterable(self.encode(f" {fact}")[:share] for fact in facts)
        return (*head, *body, *closing)[-room:]


class ChatTemplateFormatter(Formatter):
    """A causal model's own chat template, with the facts in the system message."""

    def __init__(self, backbone: Backbone, layout: Layout) -> None:
        super().__init__(backbone, layout)
        if not backbone.tokenizer.chat_template:
            raise NrqError(
                f"{backbone.tokenizer.name_or_path} has no chat template; name a chat or instruct model"
            )
        self._frames = lru_cache(maxsize=None)(self._frame)

    def context(self, lines: Sequence[Line]) -> Ids:
        return tuple(chain.from_iterable(ids for _, ids in self._turns(lines)))

    def _turns(self, lines: Sequence[Line]) -> list[tuple[bool, Ids]]:
        """The last turns that fit. Templates want them to alternate, and to start and end with the user."""
        budget = min(self.layout.context_tokens, self._room // 3)
        turns: list[tuple[bool, Ids]] = []
        for own, run in groupby(reversed(lines), key=lambda line: line.own):
            ids = self.encode(" ".join(line.text for line in reversed(list(run))))
            if turns and (len(ids) > budget or len(turns) >= self._room // _POSITIONS_A_TURN):
                break
            turns.insert(0, (own, ids[-budget:]))
            budget -= len(ids)
        if turns and turns[0][0]:
            turns.pop(0)
        return turns if turns and not turns[-1][0] else [*turns, (False, self.encode("Hi!"))]

    def _frame(self, turns: int) -> list[Ids]:
        """The template's own tokens around the system text and each turn. Users' text never passes
        through the template, so it cannot end a turn or forge one."""
        tokenizer = self.backbone.tokenizer
        chat = [{"role": ("user", "assistant")[turn % 2], "content": _SLOT} for turn in range(turns)]
        try:
            system = [{"role": "system", "content": _SLOT}]
            text = tokenizer.apply_chat_template(system + chat, tokenize=False, add_generation_prompt=True)
        except TemplateError:  # this model has no system role
            chat[0]["content"] = f"{_SLOT}\n\n{_SLOT}"
            text = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
        pieces = tokenizer(text.split(_SLOT), add_special_tokens=False, split_special_tokens=False)
        return [tuple(ids) for ids in pieces["input_ids"]]

    def prompt(self, situation: Situation) -> Prompt:
        system = self.encode(_INSTRUCTION)
        sections = ("About you:", situation.own_facts), ("Your friend has told you:", situation.partner_facts)
        share = min(_FACT_TOKENS, self._room // 3 // max(1, sum(len(facts) for _, facts in sections)))
        for heading, facts in sections:
            if facts:
                system += self.encode(f"\n{heading}")
                system += tuple(chain.from_iterable(self.encode(f"\n- {fact}")[:share] for fact in facts))
        contents = [system, *(ids for _, ids in self._turns(situation.lines))]
        frame = self._frames(len(contents) - 1)
        return (*(before + ids for before, ids in zip(frame, contents, strict=False)), frame[-1])


def build_formatter(backbone: Backbone, layout: Layout) -> Formatter:
    return (ChatTemplateFormatter if backbone.is_causal else Formatter)(backbone, layout)
