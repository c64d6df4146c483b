import zlib
from types import SimpleNamespace

import pytest
from parlai.core.agents import Agent
from parlai.core.loader import AGENT_REGISTRY


class TallyAgent(Agent):
    """Says a checksum of its clone's seed and of all that it has heard and said."""

    @classmethod
    def add_cmdline_args(cls, parser, partial_opt=None):
        parser.add_argument("--tally-word", default="tally")
        return parser

    def __init__(self, opt, shared=None):
        super().__init__(opt, shared)
        self.facts = []
        self.reset()

    def reset(self):
        self.history = []

    def observe(self, message):
        self.history += [f"heard {message['text']}"] if "text" in message else []
        self.observation = {"seed": self.opt.get("seed"), "history": list(self.history)}
        return self.observation

    def self_observe(self, message):
        self.history.append(f"said {message['text']}")

    def batch_act(self, observations):
        self.batches.append(observations)
        return [{"text": f"{self.opt['tally_word']} {zlib.crc32(repr(o).encode())}"} for o in observations]

    def act(self):
        (reply,) = self.batch_act([self.observation])
        self.self_observe(reply)
        return reply

    def list_facts(self):
        return self.facts

    def add_fact(self, text):
        self.facts.append(SimpleNamespace(text=text, speaker="partner"))

    def forget_fact(self, number):
        del self.facts[number - 1]


@pytest.fixture
def tally(monkeypatch):
    """The agent `-m tally`. Its `batches` lists the observations of each call."""
    agent = type("TallyAgent", (TallyAgent,), {"batches": []})
    monkeypatch.setitem(AGENT_REGISTRY, "tally", agent)
    return agent
