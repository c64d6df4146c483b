"""Hundreds of lines of options would bury what our agents have to say. `--verbose` brings them back."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from logging import LogRecord
from typing import Any

from parlai_nrq.host.finder import is_ours
from parlai_nrq.host.patches.wrapping import Function, around

_NOISE = (
    "building dictionary first",
    "Saving dictionary",
    "your model is being loaded with opts",
    "Overriding opt[",
    "No model with opt yet",
    "WARNING: Neither the specified dict file",
)


def _is_quiet(model: str | None, opt: dict) -> bool:
    wants_all = opt.get("verbose") or opt.get("loglevel") in ("debug", "verbose")
    return is_ours("agents", model) and not wants_all


def skip_opt_listing(opt_module: Any) -> None:
    @around(opt_module.Opt, "log")
    def _(stock: Function, opt: dict, header: str = "Opt") -> None:
        if not _is_quiet(opt.get("model"), opt):
            stock(opt, header)


def skip_opt_warnings(agents: Any) -> None:
    def create_quietly(stock: Function, opt: dict, *args: Any, **kwargs: Any) -> Any:
        with _quietly(opt):
            return stock(opt, *args, **kwargs)

    around(agents, "create_agent")(create_quietly)
    around(agents, "create_agent_from_opt_file")(create_quietly)


def skip_dictionary_notice(train_model: Any) -> None:
    @around(train_model.TrainLoop, "__init__")
    def _(stock: Function, loop: Any, opt: dict) -> None:
        with _quietly(opt):
            stock(loop, opt)


def skip_placeholder_notice(dictionary: Any) -> None:
    @around(dictionary.DictionaryAgent, "save")
    def _(stock: Function, agent: Any, *args: Any, **kwargs: Any) -> None:
        with _quietly(agent.opt) if agent.opt.get("is_placeholder") else nullcontext():
            stock(agent, *args, **kwargs)


@contextmanager
def _quietly(opt: dict) -> Iterator[None]:
    from parlai.core.params import get_model_name
    from parlai.utils.logging import logger

    quiet = _is_quiet(get_model_name(opt), opt)

    def is_worth_saying(record: LogRecord) -> bool:
        return not (quiet and str(record.msg).startswith(_NOISE))

    logger.addFilter(is_worth_saying)
    try:
        yield
    finally:
        logger.removeFilter(is_worth_saying)
