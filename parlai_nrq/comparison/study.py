"""Running the comparison: each step once, whichever process comes to it first."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any, Protocol

from parlai_nrq.chats import Chat, Turn
from parlai_nrq.comparison.grading import Graded, Grader, content_of
from parlai_nrq.comparison.replay import Moment, moments, own_replies, question_turns
from parlai_nrq.errors import NrqError
from parlai_nrq.metrics.rates import Mean
from parlai_nrq.redundancy.facts import FactExtractor
from parlai_nrq.redundancy.rows import read_rows
from parlai_nrq.store import Store, fingerprint

COMMONEST = 5
PROBE_CONTEXT = "Hi! How are you today?"
PROBES = {
    "What do you do for a living?": (
        "I have a dog.",
        "I'm a software engineer.",
        "I'm still in high school.",
    ),
    "Do you have any pets?": (
        "I like to read books.",
        "I have a cat and a dog.",
        "My apartment doesn't allow pets.",
    ),
}
"""Table 6: each question's unrelated fact, then its direct answer, then its indirect one."""


class System(Protocol):
    """A chatbot under comparison. Its model loads at its first use, and `close` frees it."""

    name: str
    flags: str
    key: str
    """A digest of its weights and settings."""

    def chat(self, seeds: Sequence[Chat], turns: int) -> list[Chat]: ...

    def ask(self, chats: Sequence[Sequence[Moment]]) -> list[list[str]]:
        """A reply with a forced question at each moment of each chat."""

    def question_losses(self, rows: Path) -> tuple[Mean, Mean]:
        """The loss a token of the rows' questions, by dialogue: as they stand, and made redundant."""

    def perplexities(self, context: str, probes: Sequence[tuple[str, str]]) -> list[float]:
        """Of each (question, fact about the partner)."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Outcome:
    name: str
    flags: str
    asked: Graded
    """Its replies at the baseline's question turns."""
    free: Graded | None
    losses: Sequence[Mean]
    probes: Sequence[float]


@dataclass(frozen=True)
class Findings:
    outcomes: Sequence[Outcome]
    """The baseline's first."""
    by_context: dict[int, Graded]
    training_questions: Sequence[tuple[str, int]]


@dataclass
class Study:
    store: Store
    grader: Grader
    seeds: Sequence[Chat]
    turns: int
    baseline: System | None
    """None where a log is all that there is of it."""
    log: Sequence[Chat] | None
    rows: Path
    training_rows: Path | None = None
    fact_extractor: str | None = "facts"
    self_chats: bool = True

    def run(self, methods: Sequence[System], by_context: dict[int, System]) -> Findings:
        contexts = [partial(self._at_context, system) for system in by_context.values()]
        # Work that every process needs is passed over while another is at it, and waited for last.
        self._attempt(self._of_baseline)
        outcomes = [self._of_method(method) for method in methods]
        self._attempt(*contexts, self._training_questions)
        curves = {length: work() for length, work in zip(by_context, contexts, strict=True)}
        return Findings([self._of_baseline(), *outcomes], curves, self._training_questions())

    def _attempt(self, *jobs: Callable[[], Any]) -> None:
        for job in jobs:
            with self.store.unless_busy():
                job()

    @cached_property
    def chats(self) -> Sequence[Chat]:
        """The baseline's."""
        chats = self.log or (self._chats_of(self.baseline) if self.baseline else ())
        if not any(map(question_turns, chats)):
            raise NrqError("nothing to compare: the baseline asks no question in its chats")
        return chats

    def _with_facts(self, chats: Sequence[Chat]) -> list[Chat]:
        def extract() -> list[Any]:
            read = self._extractor.annotate(chats) if self._extractor else chats
            return [[turn.facts or () for turn in chat.turns] for chat in read]

        facts = self.store.get("facts", self._ground(chats), extract)
        return [
            replace(
                chat, turns=tuple(replace(t, facts=tuple(f)) for t, f in zip(chat.turns, found, strict=True))
            )
            for chat, found in zip(chats, facts, strict=True)
        ]

    @cached_property
    def _extractor(self) -> FactExtractor | None:
        return FactExtractor(self.fact_extractor) if self.fact_extractor else None

    def _ground(self, chats: Sequence[Chat]) -> list[Any]:
        """All that decides the baseline's questions and the facts before them."""
        given = [(chat.seed_turns, [turn.facts for turn in chat.turns]) for chat in chats]
        return [content_of(chats), given, self.fact_extractor and fingerprint(self.fact_extractor)]

    def _of_baseline(self) -> Outcome:
        system = self.baseline
        try:
            chats = self.chats
            losses, probes = self._scores(system) if system else ((), ())
        finally:
            if system:
                system.close()
        asked = self.grader.grade(chats, [question_turns(chat) for chat in chats])
        return Outcome("Baseline", system.flags if system else "", asked, self._own(chats), losses, probes)

    def _of_method(self, system: System) -> Outcome:
        def ask(chats: Sequence[Chat]) -> list[list[str]]:
            return system.ask([moments(chat, list(question_turns(chat))) for chat in self._with_facts(chats)])

        def key(chats: Sequence[Chat]) -> Any:
            return system.key, self._ground(chats)

        with closing(system):
            losses, probes = self._scores(system)
            free = self._own(self._chats_of(system)) if self.self_chats else None
            texts = chain(*self.store.get_parts("replies", self.chats, key, ask))
        replies = [
            dict(zip(question_turns(chat), said, strict=True))
            for chat, said in zip(self.chats, texts, strict=True)
        ]
        return Outcome(
            system.name, system.flags, self.grader.grade(self.chats, replies), free, losses, probes
        )

    def _at_context(self, system: System) -> Graded:
        with closing(system):
            return self._own(self._chats_of(system))

    def _own(self, chats: Sequence[Chat]) -> Graded:
        return self.grader.grade(chats, [own_replies(chat) for chat in chats])

    def _chats_of(self, system: System) -> list[Chat]:
        parts = self.store.get_parts(
            "chats",
            self.seeds,
            lambda seeds: (system.key, [[turn.text for turn in seed.turns] for seed in seeds], self.turns),
            lambda seeds: content_of(system.chat(seeds, self.turns)),
        )
        return [
            Chat(str(number), tuple(Turn(*turn) for turn in turns), seed_turns=len(seed.turns))
            for number, (seed, turns) in enumerate(zip(self.seeds, chain(*parts), strict=True))
        ]

    def _scores(self, system: System) -> tuple[Sequence[Mean], Sequence[float]]:
        pairs = [(question, fact) for question, facts in PROBES.items() for fact in facts]
        losses = self.store.get(
            "losses",
            (system.key, fingerprint(self.rows)),
            lambda: [asdict(mean) for mean in system.question_losses(self.rows)],
        )
        key = system.key, PROBE_CONTEXT, pairs
        probes = self.store.get("probes", key, lambda: system.perplexities(PROBE_CONTEXT, pairs))
        return [Mean(**mean) for mean in losses], probes

    def _training_questions(self) -> list[tuple[str, int]]:
        if (path := self.training_rows) is None:
            return []
        return list(self.store.get("questions", fingerprint(path), lambda: commonest_questions(path)))


def commonest_questions(rows: Path) -> list[tuple[str, int]]:
    """Whatever their case and punctuation. A row that is only ever penalised teaches no question."""
    questions = [row.reply[slice(*row.span)] for row in read_rows(rows) if row.span and not row.redundant]
    plain = {question: "".join(filter(str.isalnum, question.casefold())) for question in questions}
    spelling = {plain[question]: question for question, _ in reversed(Counter(questions).most_common())}
    counts = Counter(plain[question] for question in questions)
    return [(spelling[form], count) for form, count in counts.most_common(COMMONEST)]
