"""Fixtures that the tests of agents, tasks, objectives and scripts share."""

import json
import multiprocessing
import os
import re
import shlex
import signal
import warnings
import zlib
from functools import cache
from types import SimpleNamespace

import pytest

TOPICS = {
    "pets": {"pets", "dog", "cat", "cats"},
    "work": {"job", "living", "teach", "nurse"},
    "home": {"live", "dublin", "paris"},
    "food": {"eat", "vegan", "pasta"},
}


def topics_of(text):
    words = set(re.findall(r"\w+", text.lower()))
    return {topic for topic, members in TOPICS.items() if words & members}


class KeywordClassifier:
    """A statement answers a question if they share one of TOPICS."""

    def __init__(self):
        import torch

        self.device, self.seen = torch.device("cpu"), []

    def probabilities(self, pairs):
        self.seen += pairs
        return [0.95 if topics_of(ask.question) & topics_of(said.text) else 0.05 for ask, said in pairs]


class KeywordEmbedder:
    def __init__(self):
        self.seen = []

    def __call__(self, texts):
        import torch

        self.seen += texts
        rows = [[topic in topics_of(t) for topic in TOPICS] + [zlib.crc32(t.encode()) / 2**36] for t in texts]
        return torch.nn.functional.normalize(torch.tensor(rows).reshape(len(texts), len(TOPICS) + 1), dim=1)


@pytest.fixture
def keyword_models(monkeypatch):
    """Keyword rules in place of the shipped helper models. A fact is a sentence that starts with "I"."""
    from parlai_nrq import zoo
    from parlai_nrq.redundancy.classifier import Classifier
    from parlai_nrq.redundancy.embedder import Embedder
    from parlai_nrq.redundancy.facts import FactExtractor, sentences_in
    from parlai_nrq.weights import Weights

    models = SimpleNamespace(classifier=KeywordClassifier(), embed=KeywordEmbedder(), extracted=[])

    def extract(self, turns):
        models.extracted += turns
        return [tuple(s for s in sentences_in(text) if re.match(r"I\b.*[^?]$", s)) for text, _ in turns]

    monkeypatch.setattr(zoo, "weights", lambda name: Weights("classifier", name))
    monkeypatch.setattr(Classifier, "for_inference", lambda *args, **kwargs: models.classifier)
    monkeypatch.setattr(Embedder, "for_search", lambda *args, **kwargs: models.embed)
    monkeypatch.setattr(FactExtractor, "__init__", lambda *args, **kwargs: None)
    monkeypatch.setattr(FactExtractor, "extract", extract)
    return models


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    """Gives the Hugging Face folder of a random model, by its name in tiny_models.MODELS."""
    import tiny_models

    return cache(lambda name: tiny_models.save(name, tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="session")
def parlai():
    """Runs a command line in this process, and returns what its script returns."""
    from parlai_nrq.host.command import run

    return lambda line: run(shlex.split(line))


@pytest.fixture
def refusal():
    """Runs a command line that must fail, and returns its one line."""
    from parlai_nrq.host.command import main

    def run(line):
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line))
        assert isinstance(stop.value.code, str) and "\n" not in stop.value.code
        return stop.value.code

    return run


@pytest.fixture
def kill_9():
    """Runs `work` in a child process, which is killed as it is about to make its nth write final."""

    def doomed(work, writes):
        left = iter(range(writes - 1, -1, -1))
        os.fsync = lambda _: next(left) or os.kill(os.getpid(), signal.SIGKILL)
        work()

    def run(work, writes):
        child = multiprocessing.get_context("fork").Process(target=doomed, args=(work, writes), daemon=True)
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # forking with threads
            child.start()
        child.join(60)
        assert child.exitcode == -signal.SIGKILL

    return run


@pytest.fixture(scope="session")
def jsonl():
    def write(path, records):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        return path

    return write


@pytest.fixture(scope="session")
def few_rows(tmp_path_factory):
    """A dataset folder with the first rows of the starter set."""
    from parlai_nrq.tasks.nrq.rows import STARTER

    folder = tmp_path_factory.mktemp("rows")
    for name, count in (("train.txt", 12), ("valid.txt", 3), ("test.txt", 2)):
        (folder / name).write_bytes(b"".join((STARTER / name).read_bytes().splitlines(True)[:count]))
    return folder


@pytest.fixture(scope="session")
def corpora(tmp_path_factory):
    """A ParlAI data folder with a few invented dialogues in the format of each of the paper's corpora."""
    import tiny_corpora

    return tiny_corpora.write(tmp_path_factory.mktemp("corpora"))
