"""Checking a reply against all that the partner has said: an embedding search, then the classifier."""

from collections.abc import Callable, Iterable, Sequence
from threading import Lock
from typing import Any, NamedTuple

import torch

from parlai_nrq.chats import ASSISTANT, Chat, chat_from_messages
from parlai_nrq.chats.messages import ChatBuilder
from parlai_nrq.errors import NrqError
from parlai_nrq.files import StrPath
from parlai_nrq.redundancy.classifier import Classifier, Pair
from parlai_nrq.redundancy.embedder import Embedder
from parlai_nrq.redundancy.index import Index
from parlai_nrq.redundancy.text import Ask, Statement, asks_in, statements_in
from parlai_nrq.redundancy.verdict import Evidence, Verdict
from parlai_nrq.startup import collection_paused
from parlai_nrq.zoo import find_weights


class Case(NamedTuple):
    """One reply's questions, and what may have answered them: the first `known` of `statements`."""

    asks: Sequence[Ask]
    statements: Sequence[Statement]
    known: int | None = None
    vectors: Index | None = None
    """Keeps the vectors of a running chat's statements from one check to the next."""


class Guard:
    """Tells whether a reply asks for something that the other side has already said.

    >>> verdict = Guard().check([{"role": "user", "content": "I teach piano."}], "What is your job?")
    >>> verdict.redundant, verdict.evidence[0].text
    (True, 'I teach piano.')

    `model` is "detector" (small and fast), "judge" (more accurate) or a model file of `-m nrq_detector`.
    The classifier reads only the few statements nearest to each question, so a check costs about the
    same however long the chat is. One Guard serves any number of chats and threads. `strict` takes the
    model's lower threshold, for a chatbot that would rather write a good reply again than send a bad one.
    """

    @collection_paused()
    def __init__(
        self,
        model: StrPath = "detector",
        threshold: float | None = None,
        device: torch.device | str | None = None,
        search: Embedder | None = None,
        strict: bool = False,
    ) -> None:
        if threshold is not None and not 0 < threshold < 1:
            raise NrqError(f"the threshold must lie between 0 and 1, not {threshold}")
        weights = find_weights(model, "classifier")
        device = None if device is None else torch.device(device)
        self.name = str(model)
        usual = weights.settings.get("threshold", 0.5)
        self.threshold: float = threshold or (
            weights.settings.get("reply_threshold", usual) if strict else usual
        )
        self.nearest: int = weights.settings.get("nearest", 5)
        self.classifier = Classifier.for_inference(weights, device)
        self.embed = search or Embedder.for_search(device=device)
        self._lock = Lock()  # a fast tokenizer cannot be used by two threads at once

    def check(self, messages: Iterable[Any], reply: str) -> Verdict:
        """Judge `reply` as the assistant's next turn after `messages`, which are `{"role", "content"}`.

        Where no message is the assistant's or the user's, the reply answers whoever spoke last.
        """
        if not isinstance(reply, str):
            raise NrqError(f"the reply must be text, not {type(reply).__name__}")
        turns = chat_from_messages(messages).turns
        speaker = ASSISTANT
        if turns and all(turn.speaker != ASSISTANT for turn in turns):
            speaker = next((t.speaker for t in reversed(turns) if t.speaker != turns[-1].speaker), ASSISTANT)
        builder = ChatBuilder()
        builder.add(speaker, reply)
        chat = Chat("", (*turns, *builder.build().turns))
        return self.review(chat, [len(turns)])[0] if len(chat.turns) > len(turns) else Verdict()

    def review(self, chat: Chat, positions: Sequence[int]) -> list[Verdict]:
        """Judge `chat.turns[p]` for each p, against what the other speakers said before it."""
        return self.judge(cases_of(chat, positions))

    def judge(
        self, cases: Sequence[Case], probabilities: Callable[[Sequence[Pair]], list[float]] | None = None
    ) -> list[Verdict]:
        """A verdict on each case. `probabilities` takes the classifier's place."""
        probabilities = probabilities or self.classifier.probabilities
        with self._lock:
            suspects = self._search(cases)
            scores = iter(probabilities([(ask.beside(s.text), s) for pairs in suspects for ask, s in pairs]))
        return [
            self._verdict(case, [(next(scores), *pair) for pair in pairs])
            for case, pairs in zip(cases, suspects, strict=True)
        ]

    def _search(self, cases: Sequence[Case]) -> list[list[Pair]]:
        """For each case, its questions paired with the statements nearest to them."""
        live = [case for case in cases if case.asks and case.statements and case.known != 0]
        # Cases of one chat share one list of statements, which is embedded and stacked once.
        lists = {id(case.statements): case.statements for case in live if not case.vectors}
        texts = [str(ask) for case in live for ask in case.asks]
        vectors = self.embed([*(str(said) for statements in lists.values() for said in statements), *texts])
        *matrices, questions = vectors.split([*map(len, lists.values()), len(texts)])
        matrix_of, question_vectors = dict(zip(lists, matrices, strict=True)), iter(questions)
        matrix_of |= {id(c.statements): c.vectors.of(c.statements, self.embed) for c in live if c.vectors}
        suspects: dict[int, list[Pair]] = {}
        for case in live:
            matrix = matrix_of[id(case.statements)][: case.known]
            pairs = suspects[id(case)] = []
            for ask in case.asks:
                # No floor on the similarity: an answer buried in a longer turn can lie far away.
                rows = (matrix @ next(question_vectors)).topk(min(self.nearest, len(matrix))).indices
                pairs += [(ask, case.statements[row]) for row in rows.tolist()]
        return [suspects.get(id(case), []) for case in cases]

    def _verdict(self, case: Case, scored: list[tuple[float, Ask, Statement]]) -> Verdict:
        if not scored:
            return Verdict(question=case.asks[-1].question if case.asks else None)
        scored.sort(key=lambda item: -item[0])
        best, worst_ask, _ = scored[0]
        evidence = [
            Evidence(said.turn, said.text)
            for score, ask, said in scored
            if ask == worst_ask and score >= self.threshold
        ]
        return Verdict(best >= self.threshold, worst_ask.question, best, tuple(evidence))


def cases_of(chat: Chat, positions: Sequence[int]) -> list[Case]:
    wanted = set(positions)
    heard: dict[str, dict[str, Statement]] = {chat.turns[position].speaker: {} for position in wanted}
    found: dict[int, tuple[list[Ask], int]] = {}
    previous = ""  # the other side's latest turn
    for position, turn in enumerate(chat.turns[: max(wanted, default=-1) + 1]):
        if position and chat.turns[position - 1].speaker != turn.speaker:
            previous = chat.turns[position - 1].text
        if position in wanted:
            found[position] = asks_in(turn.text, previous), len(heard[turn.speaker])
        for listener, statements in heard.items():
            if listener != turn.speaker:
                for statement in statements_in(turn.text, previous, turn.index):
                    # A repeated turn would take several of the few places that the classifier reads.
                    statements.setdefault(str(statement), statement)
    lists = {listener: list(statements.values()) for listener, statements in heard.items()}
    return [Case(found[p][0], lists[chat.turns[p].speaker], found[p][1]) for p in positions]
