"""A whole turn of the shipped chatbot (extract, generate, guard), early and late in a long chat.

Both chats end in the same turns and then hear the same messages, so only the size of the memory differs.
"""

import argparse
import statistics
from functools import partial
from pathlib import Path
from typing import Any

import stock
from parlai.core.agents import create_agent_from_model_file
from timing import progress, seconds
from train import usual_chats

from parlai_nrq.chats import Turn, read_chats
from parlai_nrq.errors import NrqError
from parlai_nrq.redundancy.mining import merged_turns


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--chats",
        type=Path,
        default=usual_chats(),
        required=not usual_chats(),
        help="chats with facts, which are read as one (default: MSC from NRQ_TEST_DATA)",
    )
    parser.add_argument("--turns", type=int, nargs=2, default=[50, 1000], help="the two chats' lengths")
    parser.add_argument("--replies", type=int, default=20, help="replies to time in each")
    parser.add_argument("--precision", default="auto")


def reply_seconds(history: list[Turn], messages: list[Turn], precision: str) -> list[float]:
    progress(f"Timing replies after {len(history):,} turns")
    agent = create_agent_from_model_file("zoo:nrq/chat/model", {"precision": precision})
    conversation = agent.conversation
    for at, turn in enumerate(history):
        conversation.replay((len(history) - at) % 2 == 1, turn.text, turn.facts or ())
    # A real chat would have loaded its models and embedded these turns as it went.
    agent.prepare_to_chat()
    conversation.index.of(conversation.statements(), agent.helpers.guard.embed)
    heard = ({"text": turn.text, "episode_done": False} for turn in messages)
    return [seconds(partial(stock.act, [agent], [message]), repeats=1) for message in heard][1:]


def run(args: argparse.Namespace) -> dict[str, Any]:
    turns = [turn for chat in read_chats(args.chats) for turn in merged_turns(chat)]
    early, late = sorted(args.turns)
    messages = turns[late::2][: args.replies + 1]
    if len(messages) <= args.replies:
        raise NrqError(f"{args.chats} has too few turns for {args.replies} replies after {late:,}.")
    times = {
        length: reply_seconds(turns[late - length : late], messages, args.precision)
        for length in (early, late)
    }
    return {
        "ratios": {},  # It has no peer.
        "late_over_early": sum(times[late]) / sum(times[early]),
        "seconds": {
            length: {"mean": statistics.mean(each), "median": statistics.median(each), "longest": max(each)}
            for length, each in times.items()
        },
    }
