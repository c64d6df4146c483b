"""A training step of nrq_bb2 beside stock BlenderBot 2, which needs one pass for each variant of a row.

Both fine-tune the same weights in full with Adam, on the same passages: three facts and 64 tokens of context.
"""

import argparse
import os
import random
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import stock
from parlai.core.agents import create_agent
from parlai.core.message import Message
from parlai.core.params import ParlaiParser
from timing import progress, seconds

from parlai_nrq.chats import find_questions, read_chats
from parlai_nrq.errors import NrqError
from parlai_nrq.generation.generator import Prompt
from parlai_nrq.redundancy.mining import replies_of
from parlai_nrq.redundancy.rows import Row, read_rows
from parlai_nrq.tasks.nrq.rows import STARTER, row_message

VARIANTS = {"mle": 1, "unlikelihood": 2, "unlikelihood_aug": 10}
CONTEXT_TOKENS = 64
# With the variant's own fact, at most the nine passages of the paper's code.
PARTNER_FACTS, OWN_FACTS = 14, 12
CHATS_READ = 100
SHARED_OPTIONS = {"optimizer": "adam", "learningrate": 1e-5, "lr_scheduler": "none", "datatype": "train"}


def usual_chats() -> Path | None:
    corpora = os.environ.get("NRQ_TEST_DATA")
    return Path(corpora, "chats", "msc.valid.jsonl.gz") if corpora else None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--chats",
        type=Path,
        default=usual_chats(),
        help="chats with facts (default: MSC from NRQ_TEST_DATA, or else the bundled starter rows)",
    )
    parser.add_argument("--batch", type=int, default=8, help="rows a step")
    stock.add_arguments(parser, default_shape="small")


def run(args: argparse.Namespace) -> dict[str, Any]:
    pool = (
        mine(args.chats) if args.chats else [row for row in read_rows(STARTER / "train.txt") if row.negatives]
    )
    if len(pool) < max(args.batch, max(VARIANTS.values())):
        raise NrqError(f"{args.chats} has too few questions that are followed by a fact.")
    rng = random.Random(0)
    messages = [as_message(row, pool, rng) for row in rng.sample(pool, args.batch)]
    texts = [text for row in pool for text in (row.text, row.reply, *row.partner_facts, *row.own_facts)]
    times: dict[str, float] = {}
    tokens: dict[str, dict[str, int]] = {}
    with tempfile.TemporaryDirectory() as folder:
        options = SHARED_OPTIONS | stock.hardware(args) | {"batchsize": args.batch}
        peer = stock.build_agent(
            Path(folder), list(dict.fromkeys(texts)), **options, **stock.SHAPES[args.shape]
        )
        model_file = stock.save(peer, Path(folder, "model"))
        for objective in VARIANTS:
            progress(f"Timing {objective}")
            build = partial(build_ours, model_file, objective, options)
            times[f"ours_{objective}_packed"] = time_ours(build(passage_layout="packed"), messages)
            agent = build(passage_layout="paper", facts_per_passage=3)
            times[f"ours_{objective}"] = time_ours(agent, messages)
            times[f"parlai_{objective}"], tokens[objective] = time_stock(peer, agent, messages, objective)
    ratios = {
        objective + layout: times[f"parlai_{objective}"] / times[f"ours_{objective}{layout}"]
        for layout in ("", "_packed")  # The packed layout reads the same facts, but the context only once.
        for objective in VARIANTS
    }
    data = args.chats.name if args.chats else "the starter set"
    return {
        "ratios": ratios,
        "seconds": times,
        "data": data,
        "shape": stock.SHAPES[args.shape],
        "tokens": tokens,
    }


def mine(path: Path) -> list[Row]:
    """Each reply that asks something, with the next turn's first fact. It need not answer, to be timed."""
    return [
        replace(row, span=(questions[0].start, questions[0].end), negatives=following.facts[:1])
        for chat in islice(read_chats(path), CHATS_READ)
        for row, _, following in replies_of(chat)
        if following and following.facts and (questions := find_questions(row.reply))
    ]


def as_message(row: Row, pool: Sequence[Row], rng: random.Random) -> dict[str, Any]:
    others = [other.negatives[0] for other in rng.sample(pool, 9)]
    row = replace(row, partner_facts=row.partner_facts[-PARTNER_FACTS:], own_facts=row.own_facts[-OWN_FACTS:])
    return row_message(row) | {
        "question_span": row.span,
        "part_persona_negative": row.negatives[:1],
        "part_persona_neutral": others[0],
        "hard_positives": others[1:5],
        "hard_negatives": others[5:],
        "episode_done": True,
    }


def build_ours(model_file: Path, objective: str, options: dict[str, Any], **layout: Any) -> Any:
    opt = ParlaiParser(True, True).parse_kwargs(
        model="nrq_bb2",
        init_model=str(model_file),
        datapath=str(model_file.parent),
        objective=objective,
        lora_rank=0,
        text_truncate=CONTEXT_TOKENS,
        **options | layout | {"fp16": False},
    )
    return create_agent(opt)


def time_ours(agent: Any, messages: list[dict[str, Any]]) -> float:
    step = partial(stock.act, [agent.clone() for _ in messages], messages)
    step()  # The first step also builds the optimiser's state.
    return seconds(step, repeats=3)


def time_stock(
    peer: Any, ours: Any, messages: list[dict[str, Any]], objective: str
) -> tuple[float, dict[str, int]]:
    """One update from a plain likelihood pass for each variant, and the tokens of the first pass."""
    examples = [ours.clone().observe(Message(message))["input"].example for message in messages]
    variants = list(zip(*(example.positives + example.negatives for example in examples), strict=True))
    assert len(variants) == VARIANTS[objective]
    passes = [
        [stock_message(ours, prompt, message) for prompt, message in zip(prompts, messages, strict=True)]
        for prompts in variants
    ]
    clones = [peer.clone() for _ in messages]
    clones[0].opt["update_freq"] = len(passes)

    def step(count: int) -> None:
        for prompts, batch in zip(variants[:count], passes, strict=False):
            longest = max(len(passage) for prompt in prompts for passage in prompt)
            stock.fit_to_input(peer, max(map(len, prompts)), longest, CONTEXT_TOKENS)
            stock.act(clones, batch)

    with stock.recorded_passages(peer) as passages:
        step(1)
    clones[0]._number_grad_accum = 0
    ours_read = sum(len(passage) for prompt in variants[0] for passage in prompt)
    return seconds(partial(step, len(passes)), repeats=3), {
        "ours": ours_read,
        "parlai": sum(map(len, passages)),
    }


def stock_message(ours: Any, prompt: Prompt, message: dict[str, Any]) -> dict[str, Any]:
    """The row as stock BlenderBot 2 takes it, with one memory for each of our passages."""
    texts = map(ours.generator.backbone.decode, prompt)
    memories = [text.partition("//")[0].strip(" /") for text in texts if "//" in text]
    return {"text": message["text"], "labels": message["labels"], "personas": memories, "episode_done": True}
