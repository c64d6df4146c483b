"""`parlai self_chat` on 16 chats: nrq_bb2 beside stock BlenderBot 2, with the same random weights.

Each speaker has 27 facts, three to a passage, and replies with beam 10 and 24 tokens. Neither agent extracts
facts or runs a guard. The clock runs from the first reply to the end of the script, so loading is left out.
"""

import argparse
import json
import random
import tempfile
import time
from itertools import cycle
from pathlib import Path
from typing import Any
from unittest.mock import patch

import stock
from parlai.core.torch_agent import TorchAgent
from parlai.scripts.self_chat import SelfChat
from parlai.tasks.self_chat.worlds import SelfChatWorld
from timing import progress

from parlai_nrq.errors import NrqError

PASSAGES, FACTS_PER_PASSAGE, FACT_WORDS = 9, 3, 9  # Enough to fill each passage's 128 tokens.
CONTEXT_TOKENS, STEPS = 64, 24
SEARCH = {
    "inference": "beam",
    "beam_size": 10,
    "beam_min_length": STEPS - 1,
    "label_truncate": STEPS,
    "beam_block_ngram": 3,
    "beam_context_block_ngram": 3,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--chats", type=int, default=16)
    parser.add_argument("--pairs", type=int, default=1, help="pairs of turns a chat")
    parser.add_argument(
        "--stock-chats",
        type=int,
        default=2,
        help="stock ParlAI runs chats one by one, so this many are timed and the time is scaled up",
    )
    stock.add_arguments(parser, default_shape="medium")


def run(args: argparse.Namespace) -> dict[str, Any]:
    words, rng = stock.invented_words(6000), random.Random(0)
    # For each chat and speaker: their facts, and what they have just heard.
    openings = [
        [
            (
                [
                    " ".join(rng.choices(words, k=FACT_WORDS)) + "."
                    for _ in range(PASSAGES * FACTS_PER_PASSAGE)
                ],
                " ".join(rng.choices(words, k=CONTEXT_TOKENS)),
            )
            for _ in range(2)
        ]
        for _ in range(args.chats)
    ]
    stock_chats = min(args.stock_chats, args.chats)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        options = stock.SHAPES[args.shape] | {
            "n_docs": PASSAGES,
            "memory_key": "full_text",
            "datatype": "valid",
        }
        # With a prefix space, stock ParlAI crashes on a reply that starts inside a word, as random ones do.
        options["bpe_add_prefix_space"] = False
        model_file = stock.save(stock.build_agent(folder, words, **options), folder / "model")
        settings = SEARCH | stock.hardware(args) | {"datapath": name}
        times = {"parlai_timed": time_stock(model_file, openings[:stock_chats], words, args.pairs, settings)}
        times["parlai"] = times["parlai_timed"] * args.chats / stock_chats
        for key, layout in {"ours": "paper", "ours_packed": "packed"}.items():
            times[key] = time_ours(model_file, openings, layout, args.pairs, settings)
    # The packed layout reads the same facts, but the context only once.
    ratios = {
        "parlai": times["parlai"] / times["ours"],
        "parlai_packed": times["parlai"] / times["ours_packed"],
    }
    counts = {"chats": args.chats, "stock_chats_timed": stock_chats, "turns_a_chat": 2 * args.pairs}
    return {"ratios": ratios, "seconds": times, "shape": stock.SHAPES[args.shape], **counts}


def time_stock(
    model_file: Path, openings: list[Any], words: list[str], pairs: int, settings: dict[str, Any]
) -> float:
    progress("Timing stock ParlAI")

    def context(facts: list[str], heard: str) -> str:
        groups = [facts[at : at + FACTS_PER_PASSAGE] for at in range(0, len(facts), FACTS_PER_PASSAGE)]
        return "\n".join([*(f"your persona: {' '.join(group)}" for group in groups), heard])

    contexts = cycle([[context(*side) for side in opening] for opening in openings])
    # A task gives its self-chats their personas through `get_contexts`, which takes the first pair of turns.
    with stock.offline(words), patch.object(SelfChatWorld, "get_contexts", lambda _: next(contexts)):
        return time_script(
            len(openings) * pairs * 2,
            task="self_chat",
            model_file=str(model_file),
            num_self_chats=len(openings),
            selfchat_max_turns=pairs + 1,
            outfile=str(model_file.with_name("stock")),
            **settings,
        )


def time_ours(
    model_file: Path, openings: list[Any], layout: str, pairs: int, settings: dict[str, Any]
) -> float:
    progress(f"Timing parlai_nrq, {layout} layout")
    seeds = model_file.with_name("seeds.jsonl")
    with seeds.open("w") as file:
        for opening in openings:
            texts = [
                "\n".join([*(f"your persona: {fact}" for fact in facts), heard]) for facts, heard in opening
            ]
            turns = [
                {"role": role, "content": text}
                for role, text in zip(("user", "assistant"), texts, strict=True)
            ]
            print(json.dumps({"messages": turns}), file=file)
    return time_script(
        len(openings) * pairs * 2,
        task="nrq",
        model="nrq_bb2",
        init_model=str(model_file),
        nrq_seeds=[str(seeds)],
        nrq_turns=2 * pairs,
        batchsize=len(openings),
        passage_layout=layout,
        facts_per_passage=FACTS_PER_PASSAGE,
        text_truncate=CONTEXT_TOKENS,
        precision="fp32" if settings["no_cuda"] else "bf16",
        guard=False,
        fact_extractor="none",
        selfchat_judge=False,
        outfile=str(model_file.with_name(layout)),
        **settings | {"fp16": False},
    )


def time_script(replies: int, **options: Any) -> float:
    starts: list[float] = []
    batch_act = TorchAgent.batch_act

    def timed_batch_act(agent: TorchAgent, observations: list[Any]) -> Any:
        starts.extend([time.perf_counter()] * len(observations))
        return batch_act(agent, observations)

    with patch.object(TorchAgent, "batch_act", timed_batch_act):
        SelfChat.main(display_examples=False, **options)
    if len(starts) != replies:
        raise NrqError(
            f"self_chat wrote {len(starts)} replies, not {replies}, so the times would not compare."
        )
    return time.perf_counter() - starts[0]
