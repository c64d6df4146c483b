"""Writing replies, and writing them again when the guard objects."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from parlai_nrq.chats import find_questions
from parlai_nrq.generation.critique import costs
from parlai_nrq.generation.forced_question import sentence_ends
from parlai_nrq.generation.generator import Encoding, Generator
from parlai_nrq.generation.passages import Formatter, Ids, Line, Situation
from parlai_nrq.generation.reranking import Candidates, asking_first, on_topic_first
from parlai_nrq.generation.search import Request, SearchOptions, represent_turns, search
from parlai_nrq.objectives.losses import likelihood
from parlai_nrq.redundancy.conversation import Conversation, told_in
from parlai_nrq.redundancy.guard import Case, Guard
from parlai_nrq.redundancy.index import Index
from parlai_nrq.redundancy.mining import CONTEXT_TURNS
from parlai_nrq.redundancy.text import Ask, Statement, asks_in
from parlai_nrq.redundancy.verdict import Verdict

_RETRIES = 3
_REPRESENTED_AT_ONCE = 64  # turns; each token of each has a whole vocabulary's logits
# A retry may not start its question the same way. Blocking all of it would only move its last word.
_BLOCKED_WORDS = 5
# A model that repeats its earlier turns word for word would do so in every retry.
_RETRY_NGRAM = 4
# A question this short ("How about you?") takes its meaning from the words before it.
_ELLIPTICAL_WORDS = 4
_ACKNOWLEDGEMENT = "I see."


@dataclass
class Draft:
    """One reply in the making."""

    situation: Situation
    statements: Sequence[Statement] = ()
    seed: int = 0
    history: Sequence[Tensor] = ()
    index: Index | None = None
    text: str = ""
    candidates: Candidates = field(default_factory=list)
    """What the first search found, with its scores."""
    verdicts: dict[str | Ask, Verdict] = field(default_factory=dict)

    @property
    def objections(self) -> list[Verdict]:
        return [verdict for verdict in self.verdicts.values() if verdict.redundant]

    def asks(self, reply: str) -> dict[str | Ask, Ask]:
        """A reply's questions. Beams that differ only in their other sentences share a key."""
        previous = next((line.text for line in reversed(self.situation.lines) if not line.own), "")
        return {
            ask.question if len(ask.question.split()) > _ELLIPTICAL_WORDS else ask: ask
            for ask in asks_in(reply, previous)
        }


@dataclass
class Responder:
    generator: Generator
    formatter: Formatter
    options: SearchOptions
    block_list: tuple[Ids, ...] = ()
    block_full_context: bool = False
    question_bonus: float = 0.0
    topic_weight: float = 0.0

    def write(
        self, drafts: Sequence[Draft], guard: Guard | None = None, encoding: Encoding | None = None
    ) -> None:
        """Give each draft its text.

        Under a guard, a redundant best reply gives way to the best one that asks something new. If the
        search holds none, it runs again with the answer in view and the question blocked. Only when that
        fails too is the question dropped: a bot that stops asking has solved nothing.
        """
        for draft, found in zip(drafts, self._search(drafts, self.options, encoding), strict=True):
            draft.candidates, draft.text = found, found[0][0] if found else ""
        if guard is None:
            return
        waiting = [draft for draft in drafts if draft.statements and find_questions(draft.text)]
        waiting = self._choose(waiting, [draft.candidates for draft in waiting], guard)
        ngram = self.options.context_block_ngram if self.options.context_block_ngram > 0 else _RETRY_NGRAM
        anew = replace(self.options, force_question=True, context_block_ngram=ngram)
        hopeless: list[Draft] = []
        for _ in range(_RETRIES):
            if waiting:
                objections = {id(draft): len(draft.objections) for draft in waiting}
                retried = self._search(waiting, anew)
                failed = self._choose(waiting, retried, guard)
                # With no new objection, another search would find the same.
                hopeless += [draft for draft in failed if len(draft.objections) == objections[id(draft)]]
                waiting = [draft for draft in failed if len(draft.objections) > objections[id(draft)]]
        for draft in hopeless + waiting:
            draft.text = _last_resort(draft)

    def rank(self, draft: Draft, candidates: Sequence[str]) -> list[str]:
        """The candidates, likeliest first, by their mean log-probability."""
        if not candidates:
            return []
        end, limit = self.generator.backbone.end_id, self.options.max_length
        targets = [(*self.formatter.encode(text), end)[:limit] for text in candidates]
        scored = self.generator([self.formatter.prompt(draft.situation)] * len(targets), targets)
        nll = likelihood(scored.logits, scored.tokens) + scored.penalty
        losses = torch.stack([part.sum() for part in nll.split([len(target) for target in targets])])
        if critic := self.generator.critic:
            told = [self.formatter.told(told_in(draft.situation, draft.statements))] * len(targets)
            losses += costs(critic, targets, told, sentence_ends(self.generator.backbone)).sum(1)
        losses /= losses.new_tensor([len(target) for target in targets])
        return [candidates[at] for at in losses.argsort().tolist()]

    def represent(self, *conversations: Conversation) -> None:
        """Compute the states that contrastive decoding needs, for the turns that have none yet."""
        new = [(chat, at) for chat in conversations for at in range(len(chat.states), len(chat.lines))]
        prompts, turns = [], []
        for chat, at in new:
            speaker, text = chat.lines[at]
            # Each turn is read as its own speaker wrote it.
            before = chat.lines[max(0, at - CONTEXT_TURNS) : at]
            prompts.append(
                self.formatter.prompt(Situation(tuple(Line(own == speaker, said) for own, said in before)))
            )
            turns.append(self.formatter.encode(text)[: self.options.max_length - 1])
        for start in range(0, len(new), _REPRESENTED_AT_ONCE):
            part = slice(start, start + _REPRESENTED_AT_ONCE)
            found = represent_turns(self.generator, prompts[part], turns[part])
            for (chat, _), states in zip(new[part], found, strict=True):
                chat.states.append(states)

    def _search(
        self, drafts: Sequence[Draft], options: SearchOptions, encoding: Encoding | None = None
    ) -> list[Candidates]:
        found = search(self.generator, [self._request(draft) for draft in drafts], options, encoding)
        decode = self.generator.backbone.decode
        texts = [[(decode(each.tokens).strip(), each.score) for each in hypotheses] for hypotheses in found]
        return [self._reranked(*pair) for pair in zip(drafts, texts, strict=True)]

    def _reranked(self, draft: Draft, candidates: Candidates) -> Candidates:
        if self.question_bonus:
            candidates = asking_first(candidates, self.question_bonus)
        if not self.topic_weight:
            return candidates
        turns, embeddings = (
            [line.text for line in draft.situation.lines],
            self.generator.model.get_input_embeddings(),
        )
        return on_topic_first(candidates, turns, self.formatter.encode, embeddings, self.topic_weight)

    def _request(self, draft: Draft) -> Request:
        situation, encode, objections = draft.situation, self.formatter.encode, draft.objections
        answers = (verdict.evidence[0].text for verdict in objections)
        facts = tuple(dict.fromkeys([*situation.partner_facts, *answers]))
        openings = {" ".join(str(v.question).rstrip("?!. ").split()[:_BLOCKED_WORDS]) for v in objections}
        blocked = {encode(space + opening) for opening in openings for space in ("", " ")}
        if self.block_full_context:
            context = tuple(token for line in situation.lines for token in encode(line.text))
        else:
            context = self.formatter.context(situation.lines)
        situation = replace(situation, partner_facts=facts)
        return Request(
            self.formatter.prompt(situation),
            context=context,
            blocked=(*self.block_list, *sorted(filter(None, blocked))),
            seed=draft.seed + len(objections),
            history=draft.history,
            told=self.formatter.told(told_in(situation, draft.statements)) if self.generator.critic else (),
        )

    @staticmethod
    def _choose(drafts: Sequence[Draft], candidates: Sequence[Candidates], guard: Guard) -> list[Draft]:
        """Settle each draft on its best candidate whose questions are all new. Returns the others.

        Candidates are judged in rounds, best first, so most replies cost one check.
        """
        queues = [
            (draft, [text for text, _ in found if find_questions(text)])
            for draft, found in zip(drafts, candidates, strict=True)
        ]
        failed = []
        while queues:
            unjudged = [
                (draft, key, ask)
                for draft, queue in queues
                for text in queue[:1]
                for key, ask in draft.asks(text).items()
                if key not in draft.verdicts
            ]
            verdicts = guard.judge(
                [Case([ask], draft.statements, vectors=draft.index) for draft, _, ask in unjudged]
            )
            for (draft, key, _), verdict in zip(unjudged, verdicts, strict=True):
                draft.verdicts[key] = verdict
            remaining = []
            for draft, queue in queues:
                if not queue:
                    failed.append(draft)
                elif any(draft.verdicts[key].redundant for key in draft.asks(queue[0])):
                    remaining.append((draft, queue[1:]))
                else:
                    draft.text = queue[0]
            queues = remaining
        return failed


def _last_resort(draft: Draft) -> str:
    """The best reply less its redundant questions, if it has another. Otherwise the best candidate that asks
    nothing, or else what is left of the best reply."""
    redundant = {ask.question for key, ask in draft.asks(draft.text).items() if draft.verdicts[key].redundant}
    text, kept, done = draft.text, "", 0
    for question in find_questions(text):
        if question.text in redundant:
            # The cut takes the question's whole sentence: "So," cannot stand alone.
            kept += text[done : max(text.rfind(mark, done, question.start) for mark in ".!?\n") + 1]
        else:
            kept += text[done : question.end]
        done = question.end
    rest = " ".join((kept + text[done:]).split())
    if find_questions(rest):
        return rest
    plain = (text for text, _ in draft.candidates if text and not find_questions(text))
    return next(plain, rest or _ACKNOWLEDGEMENT)
