"""A user's mistake gets one line, before any work is done."""

import functools
import importlib
import os
import pkgutil
import sys
from collections.abc import Sequence
from typing import Any

from parlai_nrq.errors import InputError, NrqError
from parlai_nrq.files import check_writable
from parlai_nrq.host.finder import is_ours
from parlai_nrq.host.patches.wrapping import Function, around
from parlai_nrq.host.suggestions import did_you_mean


def shorten_usage_errors(params: Any) -> None:
    """A bad flag prints the whole help."""

    @around(params.ParlaiParser, "error")
    def _(stock: Function, parser: Any, message: str) -> None:
        hint = ""
        if message.startswith("unrecognized arguments: "):
            hint = did_you_mean(message.split()[2], parser._option_string_actions)
        print(f"{parser.prog}: error: {message}.{hint or ' See --help.'}", file=sys.stderr)
        sys.exit(2)


def accept_flag_equals_value(params: Any) -> None:
    """ParlAI turns a_b into a-b in `--flag=a_b` and in a quoted value such as "-mf a_b".

    After an equals sign, it also lets a model file's own value win.
    """

    @around(params, "fix_underscores")
    def _(stock: Function, args: Sequence[str] | None) -> Sequence[str] | None:
        if not args:
            return args
        fixed: list[str] = []
        for arg in args:
            flag, equals, value = arg.partition("=")
            if not flag.startswith("-") or " " in flag:
                fixed.append(arg)
            elif value.startswith("-"):  # on its own, it would be taken for a flag
                fixed.append(f"{stock([flag])[0]}={value}")
            else:
                fixed += stock([flag]) + ([value] if equals else [])
        return fixed


def _names_in(*packages: str) -> list[str]:
    paths = [path for package in packages for path in importlib.import_module(package).__path__]
    return [module.name for module in pkgutil.iter_modules(paths)]


def _is_mistyped(error: Exception, name: str) -> bool:
    """Whether `name` was not found, as opposed to something that its module needs."""
    if isinstance(error, ModuleNotFoundError):
        missing = error.name or ""
        return missing.startswith(("parlai.", "projects.")) or f"{name.split(':')[0]}.".startswith(
            f"{missing}."
        )
    innermost = error.__traceback__
    while innermost and innermost.tb_next:
        innermost = innermost.tb_next
    return innermost is not None and innermost.tb_frame.f_globals["__name__"] == "parlai.core.loader"


def name_unknown_agents_and_tasks(loader: Any) -> None:
    """A mistyped name gives an import traceback. And an .opt file may name any callable as its model."""

    @around(loader, "load_agent_module")
    def _(stock: Function, agent_path: str) -> type:
        try:
            agent = stock(agent_path)
        except (ModuleNotFoundError, AttributeError, IndexError) as error:
            if not _is_mistyped(error, agent_path):
                raise
            hint = did_you_mean(
                agent_path, set(_names_in("parlai.agents", "parlai_nrq.agents")) - {agent_path}
            )
            raise NrqError(f"there is no model {agent_path}.{hint}") from error
        if not (hasattr(agent, "act") and hasattr(agent, "observe")):
            raise NrqError(f"the model {agent_path} is not a ParlAI agent")
        return agent

    @around(loader, "load_teacher_module")
    def _(stock: Function, taskname: str) -> type:
        try:
            return stock(taskname)
        except (ModuleNotFoundError, AttributeError, IndexError) as error:
            if not _is_mistyped(error, taskname):
                raise
            if isinstance(error, ModuleNotFoundError):
                known = _names_in("parlai.tasks", "parlai_nrq.tasks")
            else:
                teachers = [
                    name for name in dir(loader.load_task_module(taskname)) if name.endswith("Teacher")
                ]
                task = taskname.partition(":")[0]
                known = [f"{task}:{name[0].lower()}{name[1:].removesuffix('Teacher')}" for name in teachers]
            raise NrqError(f"there is no task {taskname}.{did_you_mean(taskname, known)}") from error


def check_model_files(agents: Any) -> None:
    """A mistyped --init-model is ignored, and an agent with no model file is scored on random weights."""

    @around(agents, "create_agent")
    def _(stock: Function, opt: dict, requireModelExists: bool = False) -> Any:
        model, datapath = opt.get("model"), opt.get("datapath")
        model_file = agents.modelzoo_path(datapath, opt.get("model_file"))
        is_saved = bool(model_file) and os.path.exists(model_file)
        # Saved options may name a first model that is long gone, and which nothing will open.
        if opt.get("override", {}).get("init_model") or (is_ours("agents", model) and not is_saved):
            require_file(agents.modelzoo_path(datapath, opt.get("init_model")), "--init-model")
        has_opt = bool(model_file) and os.path.exists(f"{model_file}.opt")
        if requireModelExists or not (model or has_opt):
            require_file(model_file, "--model-file")
        if not (model or has_opt):
            lacking = f"{model_file}.opt is missing, so " if model_file else ""
            raise NrqError(f"{lacking}name a model with -m, or a saved one with -mf")
        if requireModelExists and is_ours("agents", model) and not (model_file or opt.get("init_model")):
            agent = agents.load_agent_module(model)
            if start := opt.get("backbone") or getattr(agent, "default_start", None):
                agents.logging.warning(
                    f"No model file is named, so this is {start} with no further training."
                )
            elif hasattr(agent, "load"):
                raise NrqError(f"{model} would have untrained weights; name a trained model with -mf")
            return stock(opt)
        return stock(opt, requireModelExists)


def require_file(path: str | None, flag: str) -> None:
    if path and not os.path.isfile(path):
        cause = "is a folder, not a model file" if os.path.isdir(path) else "no such file"
        raise InputError(path, None, f"{cause} ({flag})")


def require_model(script: Any) -> None:
    """display_model shows untrained weights if its model file is mistyped."""
    script.create_agent = functools.partial(script.create_agent, requireModelExists=True)


def check_report_files(script: Any) -> None:
    """eval_model first opens its outputs after the whole evaluation."""

    @around(script, "eval_model")
    def _(stock: Function, opt: dict) -> Any:
        report = opt.get("report_filename") or ""
        if report.startswith(("./", "../")):  # ParlAI would take it for a suffix of the model file
            report = opt["report_filename"] = os.path.abspath(report)
        if report.startswith("."):
            report = f"{opt['model_file']}{report}"
        for path in filter(None, (report, opt.get("world_logs"))):
            if os.path.isdir(path) or not os.access(path, os.W_OK):
                check_writable(path)
        return stock(opt)
