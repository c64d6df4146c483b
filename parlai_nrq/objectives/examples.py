"""From a row to what the losses need: its positive and negative inputs, and which tokens count."""

import random
from dataclasses import dataclass, replace

from parlai_nrq.generation.generator import Prompt
from parlai_nrq.generation.passages import Formatter, Ids, Situation

# Section 4.1: "What do" or "Do you" starts good questions too.
_SPARED_TOKENS = 2


@dataclass(frozen=True, slots=True)
class Contrast:
    """A reply's question, and facts that would or would not have answered it."""

    span: tuple[int, int]
    positives: tuple[str, ...] = ()
    negatives: tuple[str, ...] = ()
    redundant: bool = False
    """The situation answers it already, with no fact added."""


@dataclass(frozen=True, slots=True)
class Example:
    target: Ids
    positives: tuple[Prompt, ...]
    negatives: tuple[Prompt, ...] = ()
    question: range = range(0)
    """The question's tokens within the target."""
    told: tuple[Ids, ...] = ()
    """For a critic: what the partner has told. Then the fact that each positive, and each negative, adds."""
    harmless: tuple[Ids, ...] = ()
    answers: tuple[Ids, ...] = ()

    @property
    def penalised(self) -> range:
        return self.question[_SPARED_TOKENS:]


def build_example(
    formatter: Formatter,
    situation: Situation,
    reply: str,
    contrast: Contrast | None,
    max_tokens: int,
    rng: random.Random,
    told: tuple[Ids, ...] = (),
) -> Example:
    """Every input of an example has one added fact, in the same place: neither the number of facts nor
    their order tells a positive from a negative."""
    backbone = formatter.backbone
    if contrast is None:
        target = (*formatter.encode(reply), backbone.end_id)[:max_tokens]
        return Example(target, (formatter.prompt(situation),), told=told)

    ids, offsets = backbone.encode_with_offsets(reply)
    target = (*ids, backbone.end_id)[:max_tokens]
    start, end = contrast.span
    inside = [at for at, (left, right) in enumerate(offsets[:max_tokens]) if left < end and right > start]
    question = range(inside[0], inside[-1] + 1) if inside else range(0)

    known = situation.partner_facts
    slot = rng.randint(0, len(known))

    def adding(fact: str) -> Prompt:
        return formatter.prompt(replace(situation, partner_facts=(*known[:slot], fact, *known[slot:])))

    if contrast.redundant:
        return Example(target, (), (formatter.prompt(situation),), question, told)
    positives = tuple(map(adding, contrast.positives)) or (formatter.prompt(situation),)
    answers = contrast.negatives if question else ()
    added = formatter.told(contrast.positives), formatter.told(answers)
    return Example(target, positives, tuple(map(adding, answers)), question, told, *added)
