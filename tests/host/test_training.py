import json
import resource
import signal
import subprocess
import sys
import time
from collections import Counter

import pytest
import torch
from parlai.agents.repeat_label.repeat_label import RepeatLabelAgent
from parlai.agents.transformer.transformer import TransformerGeneratorAgent
from parlai.core.loader import AGENT_REGISTRY
from parlai.core.opt import Opt
from parlai.core.worlds import create_task
from parlai.scripts.train_model import TrainModel
from parlai.utils.torch import atomic_save

from parlai_nrq.checkpoints import read_checkpoint
from parlai_nrq.errors import InputError
from parlai_nrq.host.command import main, run
from parlai_nrq.host.patches import training

PARLAI = [sys.executable, "-m", "parlai_nrq.host"]


def same_weights(first, second):
    first, second = read_checkpoint(first)["model"], read_checkpoint(second)["model"]
    return all(torch.equal(first[name], second[name]) for name in first)


def stats(model_file):
    return json.loads(model_file.with_name(f"{model_file.name}.trainstats").read_text())


def interrupt(monkeypatch, method, call):
    """Press Ctrl-C as the agent's `method` is called for the `call`-th time."""
    stock, calls = getattr(TransformerGeneratorAgent, method), Counter()

    def counted(*args):
        calls[method] += 1
        if calls[method] == call:
            signal.raise_signal(signal.SIGINT)
        return stock(*args)

    monkeypatch.setattr(TransformerGeneratorAgent, method, counted)


def test_the_seed_decides_the_weights(tiny, tmp_path):
    for name, seed in [("a", "1"), ("b", "1"), ("c", "2")]:
        run(["train_model", *tiny, "-tstep", "2", "-mf", str(tmp_path / name), "--seed", seed])
    assert same_weights(tmp_path / "a", tmp_path / "b")
    assert not same_weights(tmp_path / "a", tmp_path / "c")


@pytest.mark.parametrize(
    ("method", "call", "flags", "saved_parleys"),
    [
        ("train_step", 3, [], 3),
        ("train_step", 3, ["--update-freq", "2"], 4),
        ("eval_step", 1, ["-vstep", "5"], 5),
    ],
)
def test_ctrl_c_saves_first(method, call, flags, saved_parleys, tiny, tmp_path, monkeypatch):
    interrupt(monkeypatch, method, call)
    with pytest.raises(SystemExit, match="130"):
        main(["train_model", *tiny, "-tstep", "6", *flags])
    assert stats(tmp_path / "model.checkpoint")["parleys"] == saved_parleys
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_resumed_run_ends_where_an_unbroken_one_does(tiny, tmp_path, monkeypatch):
    command = ["train_model", *tiny, "-tstep", "6"]
    unbroken, _ = run([*command, "-mf", str(tmp_path / "unbroken")])
    interrupt(monkeypatch, "train_step", 3)
    with pytest.raises(KeyboardInterrupt):
        run(command)
    resumed, _ = run(command)
    assert same_weights(tmp_path / "model", tmp_path / "unbroken")
    assert same_weights(tmp_path / "model.checkpoint", tmp_path / "unbroken")
    assert resumed["ppl"] == unbroken["ppl"]


def test_a_resumed_run_keeps_and_reports_its_best_model(tiny, tmp_path, monkeypatch):
    # No label is truncated, so ltrunc is always 0 and the first validation stays the best.
    command = ["train_model", *tiny, "-tstep", "9", "-vstep", "2", "-vmt", "ltrunc", "-vmm", "max"]
    interrupt(monkeypatch, "train_step", 5)
    with pytest.raises(KeyboardInterrupt):
        run(command)
    valid, _ = run(command)
    assert read_checkpoint(tmp_path / "model")["number_training_updates"] == 2
    reports = stats(tmp_path / "model")["valid_reports"]
    assert [report["train_steps"] for report in reports] == [2, 4, 6, 8]
    assert valid["ppl"].value() == pytest.approx(reports[0]["ppl"])


def test_a_run_resumes_after_kill_9(tiny, tmp_path):
    checkpoint = tmp_path / "model.checkpoint"
    command = [*PARLAI, "train_model", *tiny, "-stim", "0.001", "-ttim", "120"]  # nearly always saving
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (tmp_path / "model.checkpoint.trainstats").exists():
            time.sleep(0.05)
        time.sleep(0.2)
        process.kill()
    done = stats(checkpoint)["parleys"]
    run(["train_model", *tiny, "-tstep", str(done + 2)])
    assert read_checkpoint(tmp_path / "model")["number_training_updates"] >= done + 2
    assert not list(tmp_path.glob("*.tmp"))


@pytest.mark.parametrize(
    "save",
    [
        lambda size, path: atomic_save({"w": torch.ones(size)}, path),
        lambda size, path: Opt(w="x" * size).save(path),
    ],
)
def test_a_full_disk_leaves_the_old_file(save, tmp_path):
    path = tmp_path / "model"
    save(1, str(path))
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(InputError, match="cannot be written"):
            save(100_000, str(path))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_skip_generation_and_background_workers(tiny, tmp_path):
    run(["train_model", *tiny, "-tstep", "3", "-vstep", "2", "--num-workers", "1"])
    saved = stats(tmp_path / "model")
    assert saved["best_valid"] == saved["valid_reports"][0]["ppl"]


def test_a_mistyped_validation_metric_loses_no_work(tiny, tmp_path, fails):
    message = fails("train_model", *tiny, "-tstep", "3", "-vstep", "2", "-vmt", "pple")[1]
    assert "token_acc" in message
    assert stats(tmp_path / "model.checkpoint")["parleys"] == 2


class OwnDefaultsAgent(RepeatLabelAgent):
    builds_dictionary = False

    @classmethod
    def add_cmdline_args(cls, parser, partial_opt=None):
        parser.set_defaults(max_train_steps=3, batchsize=2, validation_max_exs=2, short_final_eval=True)
        return super().add_cmdline_args(parser, partial_opt)

    def next_steps(self):
        return [f"try -mf {self.opt['model_file']}"]


def test_an_agent_of_ours_trains_with_no_other_flag(monkeypatch, tmp_path, capsys):
    monkeypatch.setitem(AGENT_REGISTRY, "own_defaults", OwnDefaultsAgent)
    monkeypatch.setattr(training, "is_ours", lambda kind, name: name == "own_defaults")
    TrainModel.main(task="integration_tests", model="own_defaults", datapath=str(tmp_path))
    (first,) = (tmp_path / "runs").iterdir()
    assert capsys.readouterr().out.endswith(f"try -mf {first / 'model'}\n")
    assert stats(first / "model")["parleys"] == 3
    assert not list(first.glob("*.dict"))

    run(["train_model", "-t", "integration_tests", "-m", "own_defaults", "-tstep", "1", "-dp", str(tmp_path)])
    assert sorted(stats(folder / "model")["parleys"] for folder in (tmp_path / "runs").iterdir()) == [1, 3]


def draws(tasks, batchsize, steps):
    opt = TrainModel.setup_args().parse_kwargs(task=tasks, batchsize=batchsize, tasks_in_turn=True)
    world = create_task(opt, RepeatLabelAgent(opt))
    for _ in range(steps):
        world.parley()
        yield [row.world_idx for row in (world.worlds if batchsize > 1 else [world])]


def test_tasks_in_turn():
    single = "integration_tests,integration_tests:nocandidate"
    assert list(draws(single, 1, 4)) == [[0], [1], [0], [1]]
    assert list(draws(single, 4, 2)) == [[0, 1, 0, 1], [1, 0, 1, 0]]
    # An episode of the second task has four turns.
    assert [row for (row,) in draws("integration_tests,integration_tests:multiturn", 1, 16)].count(0) == 8


@pytest.mark.parametrize("launcher", ["multiprocessing", "torchrun"])
def test_two_processes_train_on_cpus(launcher, tiny, tmp_path):
    if launcher == "torchrun":
        run(["build_dict", *tiny[:4], "--dict-file", str(tmp_path / "model.dict")])
        torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
        command = [sys.executable, *torchrun, "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        command += ["--no-python", "--", *PARLAI, "distributed_train"]
    else:
        command = [*PARLAI, "multiprocessing_train", "--distributed-world-size", "2"]
    subprocess.run([*command, *tiny, "-tstep", "3", "-vstep", "2"], check=True, timeout=300)
    saved = stats(tmp_path / "model")
    assert saved["train_reports"][0]["exs"] == 2 * 2 * 2  # steps, rows and workers
    assert saved["final_valid_report"]["ppl"] == pytest.approx(saved["best_valid"])
