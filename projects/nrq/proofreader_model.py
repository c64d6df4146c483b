"""Training the proofreader on a chatbot's model-labelled sentences."""

import gzip
import json
import random
import zlib
from collections.abc import Iterator
from itertools import islice

import torch
import torch.nn.functional as F
from layout import HERE, Run
from ship import ship, update
from sklearn.metrics import roc_auc_score

from parlai_nrq.files import atomic_write
from parlai_nrq.redundancy.classifier import Classifier
from parlai_nrq.redundancy.embedder import SENTENCE_MODEL
from parlai_nrq.redundancy.proofreader import KIND, Proofreader
from parlai_nrq.weights import Weights, snapshot

RANK, STEPS, BATCH, RATE = 8, 1200, 48, 2e-3
TARGETS = {"sound": 0.0, "odd": 0.5, "broken": 1.0}


def labelled(held_out: bool) -> list[tuple[str, float]]:
    """The beams of one search are near copies, so a tenth of the searches is held out whole."""
    with gzip.open(HERE / "data" / "sentence_labels.jsonl.gz", "rt", encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    return [
        (row["text"], TARGETS[row["label"]])
        for row in rows
        if (zlib.crc32(row["search"].encode()) % 10 == 0) == held_out
    ]


def batches(rows: list[tuple[str, float]]) -> Iterator[list[tuple[str, float]]]:
    """Without end. Sentences of like lengths go together, which halves the work."""
    rng = random.Random(0)
    while True:
        rows.sort(key=lambda row: len(row[0]) + rng.uniform(0, 8))
        starts = range(0, len(rows), BATCH)
        yield from (rows[at : at + BATCH] for at in rng.sample(starts, len(starts)))


def train(run: Run) -> None:
    torch.manual_seed(0)
    classifier, header = Classifier.for_training(Weights(KIND, SENTENCE_MODEL), RANK)
    classifier.train()
    steps = run.scaled(STEPS)
    optimizer = torch.optim.AdamW([p for p in classifier.parameters() if p.requires_grad], RATE)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, RATE, steps, pct_start=0.1, anneal_strategy="linear"
    )
    for step, batch in enumerate(islice(batches(labelled(held_out=False)), steps)):
        sentences, targets = zip(*batch, strict=True)
        logits = classifier(sentences)
        loss = F.binary_cross_entropy_with_logits(logits, logits.new_tensor(targets))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
    with atomic_write(run.model(KIND), "wb") as file:
        torch.save(snapshot(classifier.model, header).to_checkpoint(), file)
    ship(KIND, run.model(KIND))
    sentences, targets = zip(
        *(row for row in labelled(held_out=True) if row[1] != TARGETS["odd"]), strict=True
    )
    area = roc_auc_score(targets, Proofreader()(sentences))
    update(KIND, scores={"on": f"{len(sentences):,} held-out sentences", "roc_auc": round(area, 3)})
