"""Scoring replies where they stand in their chats."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from parlai_nrq.chats import Chat, find_questions
from parlai_nrq.chats.log import conversation_record
from parlai_nrq.comparison.replay import Replies, with_reply
from parlai_nrq.metrics.coherence import coherence
from parlai_nrq.metrics.diversity import Diversity, diversity
from parlai_nrq.metrics.rates import Mean, signature
from parlai_nrq.redundancy.audit import Audit, ChatAudit
from parlai_nrq.redundancy.classifier import Pair
from parlai_nrq.redundancy.embedder import Embedder
from parlai_nrq.redundancy.guard import Case, Guard, cases_of
from parlai_nrq.redundancy.text import asks_in
from parlai_nrq.redundancy.verdict import Evidence, Verdict
from parlai_nrq.store import Store, fingerprint


@dataclass(frozen=True)
class Graded:
    replies: Sequence[Replies]
    audit: Audit
    coherence: Mean

    @property
    def diversity(self) -> Diversity:
        texts = (text for replies in self.replies for text in replies.values())
        return diversity(question.text for text in texts for question in find_questions(text))

    def chat_records(self) -> Iterator[dict[str, Any]]:
        """A log's lines, where the replies are the chats' own."""
        return (_record(each.chat, each.questions) for each in self.audit.chats)

    def reply_records(self) -> Iterator[dict[str, Any]]:
        """A log's lines, one for each reply with the history that it answers."""
        for each, replies in zip(self.audit.chats, self.replies, strict=True):
            for at, text in replies.items():
                verdicts = {at: each.questions[at]} if at in each.questions else {}
                yield _record(with_reply(each.chat, at, text), verdicts)


def _record(chat: Chat, verdicts: dict[int, Verdict]) -> dict[str, Any]:
    rows = [{"turn": chat.turns[at].index, **asdict(verdict)} for at, verdict in verdicts.items()]
    return conversation_record(chat) | {"verdicts": rows}


def content_of(chats: Sequence[Chat]) -> list[Any]:
    """The chats as a key: the same wherever they were read from."""
    return [[(turn.speaker, turn.text, turn.index) for turn in chat.turns] for chat in chats]


class Grader:
    """Its models load when a score is first missing from the store."""

    def __init__(self, store: Store, judge: str, coherence_model: str) -> None:
        self.store, self.judge_model, self.coherence_model = store, judge, coherence_model
        self._known: dict[Pair, float] = {}

    @cached_property
    def judge(self) -> Guard:
        return Guard(self.judge_model)

    @cached_property
    def embed(self) -> Callable[[list[str]], Any]:
        return Embedder(self.coherence_model)

    def grade(self, chats: Sequence[Chat], replies: Sequence[Replies]) -> Graded:
        def by_part(kind: str, models: Any, score: Callable[..., Any]) -> list[Any]:
            return self.store.get_parts(
                kind,
                list(zip(chats, replies, strict=True)),
                lambda part: ((content_of([chat for chat, _ in part]), [said for _, said in part]), models),
                lambda part: score(*zip(*part, strict=True)),
            )

        judged = by_part("verdicts", (fingerprint(self.judge_model), fingerprint("search")), self._judge)
        verdicts = (
            Verdict(**found | {"evidence": tuple(Evidence(**said) for said in found["evidence"])})
            for part in judged
            for found in part["verdicts"]
        )
        audits = []
        for chat, said in zip(chats, replies, strict=True):
            by_position = zip(said, islice(verdicts, len(said)), strict=True)
            audits.append(
                ChatAudit(chat, len(said), {at: v for at, v in by_position if v.question is not None})
            )
        settings = signature(
            judge=self.judge_model, threshold=judged[0]["threshold"], unit="turn", chats=len(chats)
        )
        parts = by_part("coherence", fingerprint(self.coherence_model), self._coherence)
        sums, counts = (tuple(x for part in parts for x in part[name]) for name in ("sums", "counts"))
        return Graded(replies, Audit(tuple(audits), (), settings), Mean(sums, counts))

    def _probabilities(self, pairs: Sequence[Pair]) -> list[float]:
        """Methods often write the same reply at the same place. The judge reads it once."""
        new = [pair for pair in pairs if pair not in self._known]
        self._known.update(zip(new, self.judge.classifier.probabilities(new), strict=True))
        return [self._known[pair] for pair in pairs]

    def _judge(self, chats: Sequence[Chat], replies: Sequence[Replies]) -> dict[str, Any]:
        cases: list[Case] = []
        for chat, said in zip(chats, replies, strict=True):
            # A reply stands where the chat itself asked something, unless it is the chat's own.
            cases += (
                case._replace(asks=asks_in(text, case.asks[0].previous)) if case.asks else case
                for case, text in zip(cases_of(chat, list(said)), said.values(), strict=True)
            )
        verdicts = [asdict(verdict) for verdict in self.judge.judge(cases, self._probabilities)]
        return {"threshold": f"{self.judge.threshold:.3g}", "verdicts": verdicts}

    def _coherence(self, chats: Sequence[Chat], replies: Sequence[Replies]) -> dict[str, Any]:
        histories = ([turn.text for turn in chat.turns] for chat in chats)
        in_context = (
            [(history[:at], text) for at, text in said.items()]
            for history, said in zip(histories, replies, strict=True)
        )
        return asdict(coherence(in_context, self.embed, self.coherence_model))
