"""Coherence: how near a question lies to what was being said."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any

from parlai_nrq.chats import find_questions
from parlai_nrq.metrics.rates import Mean, signature

CONTEXT_TURNS = 2


def coherence(
    chats: Iterable[Iterable[tuple[Sequence[str], str]]],
    embed: Callable[[list[str]], Any],
    name: str = "",
    context_turns: int = CONTEXT_TURNS,
) -> Mean:
    """The mean cosine of each question and its context.

    Each chat gives its replies as (earlier turns, reply). A question's context is the last
    `context_turns` turns and the words of its reply before it, never the question itself.
    `embed` turns texts into unit vectors, as an array or a tensor; `name` names it in the signature.
    """
    by_chat = [[pair for reply in chat for pair in _in_context(*reply, context_turns)] for chat in chats]
    pairs = [pair for chat in by_chat for pair in chat]
    cosines: list[float] = []
    if pairs:
        contexts, questions = (embed(list(texts)) for texts in zip(*pairs, strict=True))
        cosines = (contexts * questions).sum(1).tolist()
    remaining = iter(cosines)
    settings = signature(encoder=name or "unnamed", context=context_turns, questions=len(pairs))
    return Mean.of((islice(remaining, len(chat)) for chat in by_chat), settings)


def _in_context(history: Sequence[str], reply: str, context_turns: int) -> list[tuple[str, str]]:
    before = history[max(0, len(history) - context_turns) :]
    pairs = [
        (" ".join([*before, reply[: found.start]]).strip(), found.text) for found in find_questions(reply)
    ]
    return [pair for pair in pairs if pair[0]]
