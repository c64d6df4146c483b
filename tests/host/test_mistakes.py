import json
import os
import pickle

import numpy as np
import pytest
import torch
from parlai.agents.repeat_label.repeat_label import RepeatLabelAgent
from parlai.core.loader import AGENT_REGISTRY
from parlai.core.opt import Opt

from parlai_nrq.checkpoints import read_checkpoint
from parlai_nrq.errors import InputError
from parlai_nrq.host.command import main, run

EVAL = "eval_model -t integration_tests"


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ("trian_model", 2, "Did you mean train_model?"),
        (f"{EVAL} -m repeat_label --batchsise 2", 2, "Did you mean --batchsize?"),
        (f"{EVAL} -m repeat_label -bs many", 2, "invalid int value"),
        (f"{EVAL} -m nrq_bb", 1, "Did you mean nrq_bb2?"),
        (f"{EVAL} -m transformer/generater", 1, "no model transformer/generater"),
        (f"{EVAL} -m my.module:Agent", 1, "no model my.module:Agent"),
        (f"{EVAL} -mf missing/model", 1, "missing/model: no such file"),
        (f"{EVAL} -mf .", 1, "is a folder"),
        (f"{EVAL} -mf zoo:nope/model", 1, "no such model"),
        (f"{EVAL} -m repeat_label --init-model typo", 1, "typo: no such file (--init-model)"),
        (f"{EVAL} -m repeat_label -o nrq/nope", 1, "nrq/nope"),
        (f"{EVAL} -m repeat_label --report-filename file/report.json", 1, "cannot be written"),
        (f"{EVAL} -m repeat_label -dt train", 1, "train:evalmode"),
        ("display_model -t integration_tests -m repeat_label -mf typo", 1, "typo: no such file"),
        ("display_data -t nrg", 1, "Did you mean nrq?"),
        ("display_data -t nrq:chat", 1, "Did you mean nrq:chats?"),
        ("display_data -t fromfile --fromfile-datapath gone.txt", 1, "gone.txt"),
        ("train_model -t integration_tests", 1, "-m"),
        ("train_model -m repeat_label -mf model", 1, "-t"),
        ("train_model -t integration_tests -m repeat_label -mf file/model", 1, "cannot be written"),
        ("distributed_train -t integration_tests -m repeat_label", 1, "torchrun"),
    ],
)
def test_a_mistake_gets_one_line(command, status, words, fails, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").write_text("")
    got_status, message = fails(*command.split())
    assert got_status == status
    assert words in message


def test_a_fault_in_an_agents_own_code_keeps_its_traceback(tmp_path, monkeypatch):
    (tmp_path / "faulty_agent.py").write_text("None.attribute")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(AttributeError):
        main([*EVAL.split(), "-m", "faulty_agent:Agent"])


def test_our_agents_are_never_silently_scored_untrained(fails, monkeypatch):
    agent, warnings = type("LoadableAgent", (RepeatLabelAgent,), {"load": None}), []
    monkeypatch.setitem(AGENT_REGISTRY, "nrq_generator", agent)
    monkeypatch.setattr("parlai.utils.logging.warning", warnings.append)
    command = [*EVAL.split(), "-m", "nrq_generator", "-ne", "1"]
    assert "untrained" in fails(*command)[1]

    agent.default_start = "some/backbone"
    run(command)
    assert warnings == ["No model file is named, so this is some/backbone with no further training."]


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_opening_a_model_runs_no_code(tiny, fails, tmp_path):
    run(["train_model", *tiny, "-tstep", "1"])
    model, marker = tmp_path / "model", tmp_path / "ran"
    evaluate = [*EVAL.split(), "-mf", model]

    torch.save({"model": MakesFolder(marker)}, model)
    assert "could run code" in fails(*evaluate)[1]
    assert "could run code" in fails("vacuum", "-mf", model)[1]

    model.with_suffix(".opt").write_bytes(pickle.dumps({"model": MakesFolder(marker)}))
    assert "could run code" in fails(*evaluate)[1]

    model.with_suffix(".opt").write_text(json.dumps({"model": "builtins:print"}))
    assert "not a ParlAI agent" in fails(*evaluate)[1]
    assert not marker.exists()


def test_an_old_pickled_opt_still_opens(tmp_path):
    (tmp_path / "old.opt").write_bytes(pickle.dumps(Opt(batchsize=3)))
    assert Opt.load(str(tmp_path / "old.opt")) == {"batchsize": 3}


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("numpy_package", [b"numpy._core", b"numpy.core"])
def test_checkpoints_of_both_formats_open_with_the_schedulers_scalar(zipped, numpy_package, tmp_path):
    path = tmp_path / "model"
    states = {"model": {"w": torch.ones(2)}, "lr_scheduler": {"decay_factor": np.sqrt(4)}}
    torch.save(states, path, _use_new_zipfile_serialization=False)
    path.write_bytes(path.read_bytes().replace(b"numpy._core", numpy_package))
    if zipped:
        torch.save(read_checkpoint(path), path)
    read = read_checkpoint(path)
    assert (read["model"]["w"].tolist(), read["lr_scheduler"]) == ([1, 1], {"decay_factor": 2})


@pytest.mark.parametrize("kept_bytes", [0, 10, 500])
def test_a_cut_off_checkpoint_is_named(kept_bytes, tmp_path):
    path = tmp_path / "model"
    torch.save({"model": torch.ones(1000)}, path)
    path.write_bytes(path.read_bytes()[:kept_bytes])
    with pytest.raises(InputError, match="cut short"):
        read_checkpoint(path)
