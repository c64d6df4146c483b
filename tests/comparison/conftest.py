import re
import zlib
from threading import Lock
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

from parlai_nrq.comparison import grading
from parlai_nrq.redundancy.guard import Guard

TOPICS = {"pets": "dog", "job": "teach"}


def embed_words(texts):
    vectors = torch.zeros(len(texts), 64)
    for row, text in enumerate(texts):
        for word in re.findall(r"\w+", text.lower()):
            vectors[row, zlib.crc32(word.encode()) % 64] += 1
    return F.normalize(vectors, dim=1)


class TopicGuard(Guard):
    """The real search and verdicts, around a classifier that knows two topics."""

    def __init__(self, model):
        self.name, self.threshold, self.nearest = model, 0.5, 99
        self.embed, self._lock = embed_words, Lock()
        self.classifier = SimpleNamespace(probabilities=lambda pairs: [self.answers(*pair) for pair in pairs])

    @staticmethod
    def answers(ask, said):
        return float(any(topic in ask.question and word in said.text for topic, word in TOPICS.items()))


@pytest.fixture
def topic_guard():
    return TopicGuard("topics")


@pytest.fixture
def loaded(monkeypatch):
    """Puts fakes in place of the grader's models, and lists each that is loaded."""
    names = []
    monkeypatch.setattr(grading, "Guard", lambda name: names.append(name) or TopicGuard(name))
    monkeypatch.setattr(grading, "Embedder", lambda name: names.append(name) or embed_words)
    return names
