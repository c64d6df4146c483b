import shlex
from types import SimpleNamespace

import pytest
from parlai.core.agents import create_agent, create_agent_from_shared
from parlai.core.params import ParlaiParser
from stock import act

SHORT = "--label-truncate 12 --beam-min-length 2 --beam-size 3"


@pytest.fixture
def agent(tiny_folder):
    """Builds an agent from flags, on a tiny backbone unless that is None. `-dt train` makes it train."""

    def build(flags="", backbone="t5"):
        if backbone:
            model = "nrq_generator" if backbone == "llama" else "nrq_bb2"
            flags = f"-m {model} --backbone {tiny_folder(backbone)} {SHORT} {flags}"
        return create_agent(ParlaiParser(True, True).parse_args(shlex.split(f"--no-cuda -dt valid {flags}")))

    return build


@pytest.fixture
def train(parlai, few_rows, tmp_path):
    """Runs train_model for two steps. Gives the model file and its report on the valid rows."""

    def run(flags, name="model", command="train_model"):
        path = tmp_path / name
        task = "" if "-t " in flags else f"-t nrq --nrq-data {few_rows}"
        reports = parlai(f"{command} -mf {path} {task} --max-train-steps 2 -bs 2 --seed 1 --no-cuda {flags}")
        return SimpleNamespace(path=path, report=values(reports[0]))

    return run


@pytest.fixture
def evaluate(parlai, few_rows):
    return lambda flags: values(
        parlai(f"eval_model -t nrq --nrq-data {few_rows} --no-cuda --skip-generation true {flags}")
    )


@pytest.fixture
def say():
    def run(agent, text):
        agent.observe({"text": text, "episode_done": False})
        return agent.act()["text"]

    return run


@pytest.fixture
def in_one_batch():
    """The replies of an agent's clones to a message each."""
    return lambda agent, messages: act([create_agent_from_shared(agent.share()) for _ in messages], messages)


def values(report):
    return {name: float(metric) for name, metric in report.items()}
