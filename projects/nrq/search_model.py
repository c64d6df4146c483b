"""Tuning the sentence encoder so that a question lies near what answers it."""

import random
from collections import defaultdict

import torch
import torch.nn.functional as F
from layout import Run
from ship import ship, update

from parlai_nrq.files import atomic_write
from parlai_nrq.generation.lora import add_lora
from parlai_nrq.redundancy.embedder import SENTENCE_MODEL, Embedder
from parlai_nrq.redundancy.pairs import read_pairs
from parlai_nrq.weights import Weights, snapshot

RANK, STEPS, BATCH, RATE, TEMPERATURE = 16, 700, 192, 1e-3, 0.05


def train(run: Run) -> None:
    """InfoNCE. A question's negatives are the batch's other statements, and one labelled as no answer."""
    torch.manual_seed(0)
    rng = random.Random(0)
    pairs = list(dict.fromkeys(read_pairs(run.out / "pairs" / "train.jsonl")))
    non_answers = defaultdict(list)
    for pair in pairs:
        if not pair.redundant:
            non_answers[pair.id].append(pair.persona)
    answers = [pair for pair in pairs if pair.redundant]

    embedder = Embedder(SENTENCE_MODEL)
    embedder.model.pooler = None
    add_lora(embedder.model, RANK)
    embedder.train()
    steps = run.scaled(STEPS)
    optimizer = torch.optim.AdamW([p for p in embedder.parameters() if p.requires_grad], RATE)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, RATE, steps, pct_start=0.1, anneal_strategy="linear"
    )
    for step in range(steps):
        # One pair for each question, or its other answers would count against it.
        batch = list({pair.id: pair for pair in rng.sample(answers, run.scaled(BATCH))}.values())
        others = [rng.choice(non_answers[pair.id]) for pair in batch if pair.id in non_answers]
        texts = [*(str(pair.ask) for pair in batch), *(pair.persona for pair in batch), *others]
        vectors = embedder.run(embedder.vectors, texts)
        logits = vectors[: len(batch)] @ vectors[len(batch) :].T / TEMPERATURE
        loss = F.cross_entropy(logits, torch.arange(len(batch), device=logits.device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
    with atomic_write(run.model("search"), "wb") as file:
        torch.save(snapshot(embedder.model, Weights("search", SENTENCE_MODEL, RANK)).to_checkpoint(), file)
    ship("search", run.model("search"))


def score(run: Run) -> None:
    """How often an answer is among a question's five nearest, in a memory of 100 held-out statements."""
    pairs = list(read_pairs(run.out / "pairs" / "mined_valid.jsonl"))
    answers, embed = [pair for pair in pairs if pair.redundant], Embedder.for_search()
    others = embed([pair.persona for pair in random.Random(0).sample(pairs, 99)])
    questions = embed([str(pair.ask) for pair in answers])
    similarity = (questions * embed([pair.persona for pair in answers])).sum(1, keepdim=True)
    found = ((questions @ others.T > similarity).sum(1) < 5).float().mean().item()
    on = f"{len(answers)} held-out answers, each among 99 random statements"
    update("search", scores={"on": on, "recall_at_5": round(found, 3)})
