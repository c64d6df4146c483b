"""train_model: where a run is saved, and how it stops and resumes."""

import json
import os
import tempfile
import time
from itertools import product
from pathlib import Path
from typing import Any

from parlai_nrq.errors import NrqError
from parlai_nrq.files import check_writable, remove_drafts
from parlai_nrq.host.finder import is_ours
from parlai_nrq.host.patches.wrapping import Function, around

CHECKPOINT_EVERY_SECS = 300


def prepare_runs(train_model: Any) -> None:
    """ParlAI needs a model file, first tries it after the work, and seeds only after making the weights."""

    @around(train_model.TrainLoop, "__init__")
    def _(stock: Function, loop: Any, opt: dict) -> None:
        from parlai_nrq.host.seeding import seed_everything

        model_file = opt.get("model_file")
        if not (opt.get("model") or (model_file and os.path.exists(f"{model_file}.opt"))):
            raise NrqError("name the model to train with -m, as in: parlai train_model -t nrq -m nrq_bb2")
        if not opt.get("task"):
            raise NrqError("name the task to train on with -t, as in: parlai train_model -t nrq -m nrq_bb2")
        if is_ours("agents", opt.get("model")):
            if not model_file:
                chosen = _fresh_model_file(opt) if train_model.is_primary_worker() else None
                model_file = opt["model_file"] = train_model.sync_object(chosen)
                train_model.logging.info(f"The model will be saved as {model_file}")
            if opt["save_every_n_secs"] <= 0 and "save_every_n_secs" not in opt.get("override", {}):
                opt["save_every_n_secs"] = CHECKPOINT_EVERY_SECS
        if model_file:
            if Path(model_file).is_relative_to(Path(opt["datapath"], "models", "nrq")):
                raise NrqError(
                    "-mf is where training saves; to continue a zoo model, name it with --init-model"
                )
            check_writable(model_file)
            for name in product([model_file], ("", ".checkpoint"), ("", ".opt", ".dict", ".trainstats")):
                remove_drafts("".join(name))  # a killed save may have left gigabytes
        if opt.get("seed") is not None:
            seed_everything(opt["seed"])
        stock(loop, opt)


def _fresh_model_file(opt: dict) -> str:
    runs = Path(opt["datapath"], "runs").absolute()
    runs.mkdir(parents=True, exist_ok=True)
    folder = tempfile.mkdtemp(prefix=f"{opt['model']}-{time.strftime('%Y%m%d-%H%M')}-", dir=runs)
    return os.path.join(folder, "model")


def resume_faithfully(train_model: Any) -> None:
    """Ctrl-C saves nothing, and a resumed run overwrites its best model or reports on another."""

    @around(train_model.TrainLoop, "train_steps")
    def _(stock: Function, loop: Any) -> Any:
        from parlai_nrq.host.steps import TrainingSteps

        opt = loop.opt
        if loop.valid_reports:
            loop._last_valid_steps = loop.valid_reports[-1].get("train_steps", 0)
        if opt.get("init_model") == f"{opt.get('model_file')}.checkpoint":
            _recall_best_model(loop)
        # From here on ParlAI opens a model only for the final report, which is about the best one.
        opt["load_from_checkpoint"] = False
        opt.get("override", {}).pop("load_from_checkpoint", None)
        loop.world = TrainingSteps(loop.world, loop)
        return stock(loop)


def _recall_best_model(loop: Any) -> None:
    stats = Path(f"{loop.opt['model_file']}.trainstats")  # may be newer than the checkpoint
    best = json.loads(stats.read_bytes()).get("best_valid") if stats.exists() else None
    if best is not None:
        loop.best_valid, loop.saved = best, True


def choose_validation_metric(train_model: Any) -> None:
    """A metric that is not reported is a KeyError, and so is the default under --skip-generation."""

    @around(train_model.TrainLoop, "__init__")
    def _(stock: Function, loop: Any, opt: dict) -> None:
        mode = opt.get("validation_metric_mode")
        stock(loop, opt)
        typed = "validation_metric" in opt.get("override", {})
        if (
            getattr(loop.agent, "skip_generation", False)
            and opt["validation_metric"] == "accuracy"
            and not typed
        ):
            opt["validation_metric"], mode = "ppl", None
        if mode is None and opt["validation_metric"].rpartition("/")[2] in ("ppl", "pos_ppl"):
            opt["validation_metric_mode"], loop.valid_optim = "min", -1

    @around(train_model.TrainLoop, "validate")
    def _(stock: Function, loop: Any) -> bool:
        try:
            return stock(loop)
        except KeyError as error:
            metric = loop.opt["validation_metric"]
            if error.args != (metric,):
                raise
            reported = ", ".join(loop.valid_reports.pop())
            loop.save_model(".checkpoint")
            raise NrqError(
                f"validation reports no {metric}. The run is saved; resume it with a --validation-metric "
                f"out of: {reported}"
            ) from error


def print_next_steps(train_model: Any) -> None:
    """An agent with `next_steps()` has the last word."""

    @around(train_model.TrainLoop, "train")
    def _(stock: Function, loop: Any) -> Any:
        reports = stock(loop)
        if hasattr(loop.agent, "next_steps") and train_model.is_primary_worker():
            print(*loop.agent.next_steps(), sep="\n")
        return reports


def build_dictionary_if_needed(build_dict: Any) -> None:
    """The pass over the data crashes with --num-workers, and is wasted on an agent with a tokenizer."""

    @around(build_dict, "build_dict")
    def _(stock: Function, opt: Any, skip_if_built: bool = False) -> Any:
        from parlai.core.params import get_model_name, load_agent_module

        model = get_model_name(opt)
        if model and not getattr(load_agent_module(model), "builds_dictionary", True):
            return None
        return stock(type(opt)(opt, num_workers=0) if opt.get("num_workers") else opt, skip_if_built)


def shield_background_workers(worlds: Any) -> None:
    """A terminal's Ctrl-C would kill the --num-workers processes while the last step still needs them."""

    @around(worlds.BackgroundWorkerDynamicBatchWorld, "launch_process")
    def _(stock: Function, *args: Any) -> None:
        os.setpgrp()
        stock(*args)
