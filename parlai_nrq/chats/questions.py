"""The one question finder: where a reply asks its reader for something."""

import re
from dataclasses import dataclass

from parlai_nrq.chats import grammar
from parlai_nrq.chats.sentences import plain_prose, sentence_spans

_LIST_ITEMS = re.compile(r"(?:\s*\n•[^\n?]*(?=\n|\Z))+")
_LOOK_BACK = 200


@dataclass(frozen=True, slots=True)
class Question:
    start: int
    end: int
    text: str
    """The reply's characters from `start` up to `end`."""


def find_questions(text: str) -> list[Question]:
    """Each question or request for information in `text`, in order and without overlap.

    A span leaves out a statement that shares its sentence: of "I'm fine, how are you?" it holds
    "how are you?". Quoted and reported questions, headings, links and code ask nothing.
    """
    prose = plain_prose(text)
    questions: list[Question] = []
    for start, end in sentence_spans(prose):
        if questions and start < questions[-1].end:
            continue
        sentence = prose[start:end]
        marked = "?" in sentence
        opening = _opening(sentence, marked)
        if opening is None:
            continue
        if not marked and (statement := grammar.NEW_STATEMENT.search(sentence, opening)):
            end = start + len(sentence[: statement.start()].rstrip())
        elif sentence.rstrip("*").endswith(":") and (items := _LIST_ITEMS.match(prose, end)):
            end += len(items[0].rstrip())  # "Please give me:" asks for what is listed under it
        start += _with_its_lead_in(sentence, opening)
        questions.append(Question(start, end, text[start:end]))
    return questions


def _opening(sentence: str, marked: bool) -> int | None:
    """Where the sentence's question begins; None if it has none of its own."""
    clauses = [0, *(found.end() for found in grammar.CLAUSE_BREAK.finditer(sentence))]
    run_on = grammar.RUN_ON.search(sentence)
    opening = run_on.start() if run_on else None
    for clause in clauses:
        if opening is not None and clause > opening:
            break
        start = _after_filler(sentence, clause)
        if (
            grammar.CERTAIN.match(sentence, start)
            or (marked and grammar.LIKELY.match(sentence, start))
            or (clause == 0 and grammar.CERTAIN_FIRST.match(sentence, start))
        ):
            opening = start if opening is None else min(start, opening)
            break
    if opening is None:
        return 0 if marked else None
    if opening and grammar.REPORTING.search(sentence, max(0, opening - _LOOK_BACK), opening):
        return None
    return opening


def _with_its_lead_in(sentence: str, opening: int) -> int:
    """Step back over words that the question needs, as in "If you could fly, where would you go?"."""
    if opening == 0:
        return 0
    breaks = (found.end() for found in grammar.CLAUSE_BREAK.finditer(sentence, 0, opening))
    clause = _after_filler(sentence, max((end for end in breaks if end < opening), default=0))
    if clause >= opening:
        return opening
    if grammar.DEPENDENT.match(sentence, clause):
        return clause
    return opening if grammar.STATEMENT.search(sentence, 0, opening) else _after_filler(sentence, 0)


def _after_filler(sentence: str, start: int) -> int:
    filler = grammar.FILLER.match(sentence, start)
    return filler.end() if filler else start
