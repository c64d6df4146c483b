"""Fact extraction: what a turn says about its speaker, as whole sentences."""

import re
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from parlai_nrq.chats import Chat
from parlai_nrq.checkpoints import read_checkpoint
from parlai_nrq.generation.generator import Generator
from parlai_nrq.generation.passages import Formatter, Layout, Line, Situation
from parlai_nrq.generation.search import Request, SearchOptions, search
from parlai_nrq.generation.stored import open_for_inference
from parlai_nrq.redundancy.encoder import best_device
from parlai_nrq.redundancy.text import Statement, statements_in
from parlai_nrq.weights import Weights
from parlai_nrq.zoo import find_weights, is_shipped

NO_FACTS = "none"
MAX_TOKENS = 56
_BB2_NO_FACTS = "__NO__PERSONA__BEAM__MIN__LEN__20__"
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b(?:St|Mr|Dr|Mt)\.)(?<!\bMrs\.)\s+")
_BATCH = {"cpu": 64, "cuda": 1024}
_REMEMBERED_TURNS = 4096


def sentences_in(text: str) -> list[str]:
    return [sentence for sentence in _SENTENCE_END.split(text.strip()) if sentence]


def situation_of(statement: Statement) -> Situation:
    """The extractor's input: a turn, with the question before it on the line above."""
    prompt = (Line(True, statement.prompt),) if statement.prompt else ()
    return Situation((*prompt, Line(False, statement.text)))


def with_previous(chat: Chat) -> Iterator[tuple[int, str]]:
    """Each turn's position, and the other speaker's turn just before it, if there is one."""
    for position, turn in enumerate(chat.turns):
        before = chat.turns[position - 1]
        yield position, before.text if position and before.speaker != turn.speaker else ""


class FactExtractor:
    """`model` is "facts", a model file of `-m nrq_facts`, or BlenderBot 2's memory decoder."""

    def __init__(self, model: str = "facts", device: torch.device | None = None) -> None:
        ours = is_shipped(model) or "nrq" in read_checkpoint(model)
        weights = find_weights(model, "facts") if ours else Weights("facts", model)
        self._device = device or best_device()
        self._generator: Generator = open_for_inference(weights, self._device)
        self._formatter = Formatter(self._generator.backbone, Layout(**weights.settings))
        self._options = SearchOptions(method="greedy", max_length=MAX_TOKENS)
        # Both sides of a self-chat hear each turn; it is read once.
        self._known: OrderedDict[str, tuple[str, ...]] = OrderedDict()

    def extract(self, turns: Sequence[tuple[str, str]]) -> list[tuple[str, ...]]:
        """The facts in each (turn, the other speaker's turn before it)."""
        pieces = [statements_in(text, previous) for text, previous in turns]
        new = {str(piece): piece for turn in pieces for piece in turn if str(piece) not in self._known}
        order, size = sorted(new, key=len), _BATCH[self._device.type]
        for start in range(0, len(order), size):
            keys = order[start : start + size]
            requests = [Request(self._formatter.prompt(situation_of(new[key]))) for key in keys]
            for key, found in zip(keys, search(self._generator, requests, self._options), strict=True):
                self._known[key] = self._parse(found[0].tokens if found else ())
        facts = [
            tuple(dict.fromkeys(f for piece in turn for f in self._known[str(piece)])) for turn in pieces
        ]
        while len(self._known) > _REMEMBERED_TURNS:
            self._known.popitem(last=False)
        return facts

    def _parse(self, tokens: Sequence[int]) -> tuple[str, ...]:
        text = self._generator.backbone.decode(tokens).strip()
        if text.casefold().rstrip(".") == NO_FACTS or _BB2_NO_FACTS in text.upper().replace(" ", ""):
            return ()
        facts = sentences_in(text)
        cut_short = len(tokens) >= MAX_TOKENS - 1 and not text.endswith(".")
        return tuple(facts[:-1] if cut_short else facts)

    def annotate(self, chats: Sequence[Chat]) -> list[Chat]:
        """The chats, with facts on each turn that had none."""
        wanted = [
            (chat.turns[position].text, previous)
            for chat in chats
            for position, previous in with_previous(chat)
            if chat.turns[position].facts is None
        ]
        found = iter(self.extract(wanted))
        return [
            replace(
                chat,
                turns=tuple(t if t.facts is not None else replace(t, facts=next(found)) for t in chat.turns),
            )
            for chat in chats
        ]
