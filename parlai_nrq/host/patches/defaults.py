"""eval_model, self_chat and interactive work when typed bare."""

import sys
from collections.abc import Sequence
from typing import Any

from parlai_nrq.host.patches.wrapping import Function, around

_SHIPPED = {None: "chat", "nrq_bb2": "chat", "nrq_detector": "detector", "nrq_facts": "facts"}
_WEIGHTS = {"model_file", "init_model", "backbone"}
# Flags that only ParlAI's own worlds understand, so that typing one asks for those worlds.
_STOCK_WORLD_FLAGS = {
    "seed_messages_from_task",
    "seed_messages_from_file",
    "selfchat_task",
    "interactive_task",
}


def default_to_shipped_model(script: Any) -> None:
    """These commands fail without a model file and a task."""

    @around(script, "setup_args")
    def _(stock: Function, parser: Any = None) -> Any:
        made = stock(parser)
        made.defaults_to_nrq = parser is None  # another script's parser keeps its own defaults
        return made


def add_implied_flags(params: Any) -> None:
    """The default model and task must be known while parsing, because they bring flags of their own."""

    def with_implied_flags(stock: Function, parser: Any, args: Any = None, *rest: Any, **kwargs: Any) -> Any:
        if getattr(parser, "defaults_to_nrq", False):
            typed = params.fix_underscores(list(sys.argv[1:] if args is None else args))
            args = [*_implied_flags(_named(parser, typed, params.Opt)), *typed]
        return stock(parser, args, *rest, **kwargs)

    around(params.ParlaiParser, "add_extra_args")(with_implied_flags)
    around(params.ParlaiParser, "parse_args")(with_implied_flags)


def _named(parser: Any, args: Sequence[str], opt_class: Any) -> dict[str, Any]:
    """The options that the user named, on the command line or in a preset."""
    parsed = vars(parser.parse_known_args(args, nohelp=True)[0])
    named = dict(opt_class.load_init(parsed["init_opt"])) if parsed.get("init_opt") else {}
    for flag in (arg.lstrip("-") for arg in args if arg.startswith("-")):
        action = parser._option_string_actions.get(f"--{flag}")
        key = action.dest if action else flag  # --backbone is unknown until its agent is
        named[key] = parsed.get(key) or True
    return {key: value for key, value in named.items() if value is not None}


def _implied_flags(named: dict[str, Any]) -> list[str]:
    flags = []
    if named.get("model") in _SHIPPED and not _WEIGHTS & named.keys():
        flags += ["--model-file", f"zoo:nrq/{_SHIPPED[named.get('model')]}/model"]
    if "task" not in named and not _STOCK_WORLD_FLAGS & named.keys():
        flags += ["--task", "nrq"]
    return flags
