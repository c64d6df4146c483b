"""The one search loop. It follows ParlAI's rules, for many requests side by side."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import torch
from torch import Tensor

from parlai_nrq.errors import NrqError
from parlai_nrq.generation.blocking import Blocker
from parlai_nrq.generation.contrastive import Contrastive, represent_turns
from parlai_nrq.generation.critique import Critique
from parlai_nrq.generation.forced_question import (
    QuestionForcer,
    QuestionTokens,
    question_tokens,
    sentence_ends,
)
from parlai_nrq.generation.generator import Decoder, Encoding, Generator, HiddenStateDecoder, check_prompts
from parlai_nrq.generation.options import BANNED, Hypothesis, Request, SearchOptions
from parlai_nrq.generation.selection import Beam, Greedy, Sampler
from parlai_nrq.generation.veto import Veto

__all__ = ["Decoder", "Hypothesis", "Request", "SearchOptions", "represent_turns", "run_search", "search"]

# Dropping requests moves the others' caches, so it waits until this share of the batch has finished.
DROP_SHARE = 0.25


def search(
    generator: Generator,
    requests: Sequence[Request],
    options: SearchOptions,
    encoding: Encoding | None = None,
) -> list[list[Hypothesis]]:
    """Each request's hypotheses, best first. `encoding`, from `generator.encode`, saves encoding again."""
    if not requests:
        return []
    check_prompts([request.prompt for request in requests])
    backbone = generator.backbone
    question = question_tokens(backbone) if options.force_question else None
    start_id = backbone.decoder_start[-1] if backbone.decoder_start else -1
    lookahead = int(options.method == "contrastive")
    # A request that is short of positions must not shorten its neighbours' replies.
    groups = defaultdict(list)
    for index, request in enumerate(requests):
        room = generator.room(request.prompt)
        if room is not None and room <= lookahead:
            raise NrqError(f"The prompt leaves no room for a reply in {backbone.max_positions} positions.")
        groups[options.max_length if room is None else min(options.max_length, room - lookahead)].append(
            index
        )
    results: dict[int, list[Hypothesis]] = {}
    for max_length, members in groups.items():
        batch = [requests[index] for index in members]
        prompts = [request.prompt for request in batch]
        with (
            generator.inferring(),
            generator.decoding(prompts, options.width, max_length + lookahead, encoding) as decoder,
        ):
            fitted = replace(options, max_length=max_length)
            # With no rival, a hypothesis has nothing to lose.
            veto, critic = (generator.veto, generator.critic) if options.hypotheses > 1 else (None, None)
            critique = None
            if critic and options.critic_weight:
                told = [request.told for request in batch]
                critique = Critique(critic, told, sentence_ends(backbone), options.critic_weight)
            found = run_search(decoder, batch, fitted, backbone.end_id, start_id, question, veto, critique)
        results.update(zip(members, found, strict=True))
    return [results[index] for index in range(len(requests))]


@torch.inference_mode()
def run_search(
    decoder: Decoder,
    requests: Sequence[Request],
    options: SearchOptions,
    end_id: int,
    start_id: int = -1,
    question: QuestionTokens | None = None,
    veto: Veto | None = None,
    critique: Critique | None = None,
) -> list[list[Hypothesis]]:
    """Search with any `Decoder` that has `options.width` rows for each request. Prompts are not read here.

    As in ParlAI, `start_id` counts as the first token of a reply's first n-gram.
    """
    if options.force_question and question is None:
        raise NrqError("This model cannot be forced to ask a question.")
    selector: Greedy = Beam() if options.method == "beam" else Greedy()
    if options.method == "contrastive":
        decoder = selector = Contrastive(cast(HiddenStateDecoder, decoder), requests, options)
    logits = decoder.step(None)
    device, width = logits.device, options.hypotheses
    if options.method in ("topk", "nucleus"):
        selector = Sampler(requests, options, device)
    scores = torch.zeros(len(requests), width, device=device)
    written = torch.full((len(requests), width, 1), start_id, device=device)
    blocker = Blocker(requests, options, device)
    forcer = QuestionForcer(question, end_id, options.max_length, scores) if question else None
    outcomes = [Outcome(options) for _ in requests]
    active = outcomes

    for step in range(options.max_length):
        if options.temperature != 1:
            logits = logits / options.temperature
        logprobs = logits.log_softmax(-1, dtype=torch.float32).view(len(active), width, -1)
        if veto:
            penalty = veto.penalty(veto(cast(HiddenStateDecoder, decoder).hidden))
            scores = scores - penalty.view_as(scores)
        if step < options.min_length:
            logprobs[..., end_id] = BANNED
        blocker.apply(logprobs, written)
        if forcer:
            forcer.apply(logprobs, step)
        choice = selector.choose(logprobs, scores, step)
        if forcer:
            forcer.follow(choice, step)
        tokens, scores, parents = choice
        if parents is not None:
            written = written.gather(1, parents[..., None].expand_as(written))
        written = torch.cat([written, tokens[..., None]], 2)
        if critique:
            scores = scores - critique.follow(choice, written)

        if step >= options.min_length:  # Until then the host has no reason to wait for the device.
            ended = tokens == end_id
            _collect(active, ended, written, scores)
            scores = scores.masked_fill(ended, BANNED)
        unfinished = [index for index, outcome in enumerate(active) if not outcome.done]
        if not unfinished or step + 1 == options.max_length:
            break
        if len(unfinished) <= (1 - DROP_SHARE) * len(active):
            kept = torch.tensor(unfinished, device=device)
            decoder.reorder(
                _rows(kept, torch.arange(width, device=device) if parents is None else parents[kept])
            )
            active = [active[index] for index in unfinished]
            tokens, scores, written = tokens[kept], scores[kept], written[kept]
            for part in (selector, blocker, forcer, critique):
                if part:
                    part.keep(kept)
        elif parents is not None:
            decoder.reorder(_rows(torch.arange(len(active), device=device), parents))
        logits = decoder.step(tokens.flatten())

    for outcome, texts, totals in zip(active, written.tolist(), scores.tolist(), strict=True):
        outcome.cut_short(texts, totals)
    return [sorted(outcome.finished, key=lambda hypothesis: -hypothesis.score) for outcome in outcomes]


@dataclass
class Outcome:
    """One request's finished hypotheses."""

    options: SearchOptions
    finished: list[Hypothesis] = field(default_factory=list)
    ended_rows: set[int] = field(default_factory=set)

    @property
    def done(self) -> bool:
        if self.options.method == "beam":  # ParlAI's rule: enough have ended, and one was then the best.
            return 0 in self.ended_rows and len(self.finished) >= self.options.beam_size
        return len(self.ended_rows) == self.options.hypotheses

    def end(self, row: int, written: list[int], score: float) -> None:
        """Note that a row wrote the end token, the last of `written`."""
        # A beam's row is taken over by another hypothesis. A sample's row runs on beside the others.
        is_new = score > BANNED / 2 if self.options.method == "beam" else row not in self.ended_rows
        self.ended_rows.add(row)
        if is_new:
            self._add(written, score)

    def cut_short(self, written: list[list[int]], scores: list[float]) -> None:
        """At the length limit, the end token takes the place of the last one."""
        if self.options.method != "beam":
            rows = [row for row in range(len(written)) if row not in self.ended_rows]
        else:
            rows = [] if self.finished else [0]
        for row in rows:
            self._add(written[row], scores[row])

    def _add(self, written: list[int], score: float) -> None:
        penalty = ((1 + len(written)) / 6) ** self.options.length_penalty  # Wu et al. 2016
        self.finished.append(Hypothesis(tuple(written[1:-1]), score / penalty))


def _collect(active: list[Outcome], ended: Tensor, written: Tensor, scores: Tensor) -> None:
    places = ended.nonzero()
    if len(places):
        where = places.unbind(1)
        done = [outcome.done for outcome in active]  # Those that wait to be dropped gain nothing more.
        for (request, row), text, score in zip(
            places.tolist(), written[where].tolist(), scores[where].tolist(), strict=True
        ):
            if not done[request]:
                active[request].end(row, text, score)


def _rows(requests: Tensor, parents: Tensor) -> Tensor:
    return (requests[:, None] * parents.shape[-1] + parents).flatten()
