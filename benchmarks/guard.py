"""One guard check, against the paper's filter: a RoBERTa-large that reads the question beside every fact."""

import argparse
from functools import partial
from itertools import count
from typing import Any

import torch
import transformers
from timing import seconds

from parlai_nrq import Guard
from parlai_nrq.chats import chat_from_messages
from parlai_nrq.redundancy.audit import audit_chats
from parlai_nrq.redundancy.rows import Row, read_rows
from parlai_nrq.tasks.nrq.rows import STARTER

FEW, MANY, REPLIES = 30, 1000, 20
ROBERTA_LARGE = {
    "hidden_size": 1024,
    "num_hidden_layers": 24,
    "num_attention_heads": 16,
    "intermediate_size": 4096,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--audit-turns", type=int, nargs="*", default=[100, 400], help="log sizes to audit")


def chat_of(rows: list[Row]) -> list[dict[str, str]]:
    """A chat in which the user states one fact a turn, in answer to the assistant's question."""
    turns = ((("assistant", row.reply), ("user", row.negatives[0])) for row in rows)
    return [{"role": role, "content": text} for pair in turns for role, text in pair]


def check_seconds(guard: Guard, rows: list[Row], replies: list[Row]) -> dict[str, float]:
    """The first check of a chat embeds all of it. Each later one meets a new user turn and a new question."""
    messages, numbers = chat_of(rows[:-1]), count()
    first = seconds(partial(guard.check, messages, replies[0].reply), repeats=1)

    def check_all() -> None:
        for row in replies:
            news = {
                "role": "user",
                "content": f"{row.text.rpartition(chr(10))[2]} ({len(rows)}, {next(numbers)})",
            }
            guard.check([*messages, news], row.reply)

    return {"first": first, "later": seconds(check_all, repeats=3) / len(replies)}


def peer_seconds(rows: list[Row], replies: list[Row], device: str) -> float:
    """Random weights, on the same words, in one batch that is padded only to its longest pair."""
    tokenizer = transformers.AutoTokenizer.from_pretrained("FacebookAI/roberta-base")
    config = transformers.RobertaConfig(vocab_size=len(tokenizer), **ROBERTA_LARGE)
    model = transformers.RobertaForSequenceClassification(config).eval()
    model.to(device, torch.bfloat16 if device == "cuda" else torch.float32)
    facts = [row.negatives[0] for row in rows]

    @torch.inference_mode()
    def check_all() -> None:
        for row in replies:
            asked = [f"{row.text.rpartition(chr(10))[2]}\n{row.reply}"] * len(facts)
            model(**tokenizer(asked, facts, padding=True, return_tensors="pt").to(device)).logits.tolist()

    seconds(check_all, repeats=int(device == "cuda") + 1, budget=1e-9)
    return seconds(check_all, repeats=3) / len(replies)


def run(args: argparse.Namespace) -> dict[str, Any]:
    rows = [row for split in ("train", "valid") for row in read_rows(STARTER / f"{split}.txt")]
    replies = list(read_rows(STARTER / "test.txt"))[:REPLIES]
    guard = Guard(device=args.device)
    guard.check(chat_of(replies[:2]), "What do you do?")  # warms the kernels up
    few, many = (check_seconds(guard, rows[:size], replies) for size in (FEW, MANY))
    peer = peer_seconds(rows[:FEW], replies[:2], args.device)
    audits = {}
    for turns in args.audit_turns:
        judge = Guard("judge", device=args.device)
        chats = [chat_from_messages(chat_of(rows[start : start + 25])) for start in range(0, turns // 2, 25)]
        audits[turns] = seconds(partial(audit_chats, chats, judge, progress=False), repeats=1)
    return {
        "ratios": {"vs_roberta_large_all_facts": peer / few["later"]},
        "check_at_1000_over_30_facts": many["later"] / few["later"],
        "seconds": {
            "roberta_large": peer,
            f"guard_{FEW}": few,
            f"guard_{MANY}": many,
            "audit_by_turns": audits,
        },
    }
