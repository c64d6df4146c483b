"""The `parlai` command. It imports only the subcommand that is asked for."""

import ast
import atexit
import gc
import importlib
import importlib.util
import os
import re
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from parlai_nrq.errors import NrqError
from parlai_nrq.host import install
from parlai_nrq.host.suggestions import did_you_mean
from parlai_nrq.startup import collection_paused

_MAIN_COMMANDS = {
    "train_model": "Train a model",
    "eval_model": "Evaluate a model",
    "self_chat": "Let a model talk to itself",
    "interactive": "Talk to a model",
    "display_data": "Show a task's examples",
    "display_model": "Show a model's replies to a task's examples",
}
# ParlAI has these scripts, but gives them no command.
_UNREGISTERED = {"distributed_train": "DistributedTrain", "distributed_eval": "DistributedEval"}
_OUR_SCRIPTS = Path(__file__).parents[1] / "scripts"


def main(args: Sequence[str] | None = None) -> None:
    install()
    atexit.register(gc.freeze)  # Python's last collections would take a second, to free memory that is going
    with suppress(AttributeError):  # a terminal that cannot show a chat's accents or emoji gets their codes
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    args = sys.argv[1:] if args is None else args
    try:
        run(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except Exception as error:
        if "--debug" in args or not _is_for_the_user(error):
            raise
        named = isinstance(error, OSError) and error.filename
        message = f"{error.filename}: {error.strerror}" if named else str(error)  # type: ignore[attr-defined]
        sys.exit(f"parlai: error: {' '.join(message.split())}")


def run(args: Sequence[str]) -> Any:
    """Run a command line, and return what its script returns."""
    if not args or args[0] in ("help", "h", "-h", "--help"):
        return print(_overview())
    if args[0] not in _our_scripts() and args[0] not in _stock_scripts():
        return _run_through_parlai(args)
    script, parser, opt = parse(args[0], args[1:])
    return script._run_from_parser_and_opt(opt, parser)


@collection_paused()  # parsing imports the agent and the task
def parse(name: str, flags: Sequence[str]) -> tuple[Any, Any, Any]:
    """A command's script class, its parser and its options."""
    from parlai.core.script import SCRIPT_REGISTRY

    module = f"parlai_nrq.scripts.{name}" if name in _our_scripts() else _stock_scripts()[name]
    loaded = importlib.import_module(module)
    if name in _UNREGISTERED:
        script = getattr(loaded, _UNREGISTERED[name])
    else:
        script = next(entry.klass for key, entry in SCRIPT_REGISTRY.items() if name in (key, *entry.aliases))
    parser = script.setup_args()
    parser.prog = f"parlai {name}"
    return script, parser, parser.parse_args(list(flags))


def _run_through_parlai(args: Sequence[str]) -> Any:
    """`helpall`, `--version` and the user's own scripts, for which ParlAI must load every script."""
    from parlai.core.script import SCRIPT_REGISTRY, superscript_main

    registered = [name for key, entry in SCRIPT_REGISTRY.items() for name in (key, *entry.aliases)]
    has_private_scripts = importlib.util.find_spec("parlai_internal")
    if args[0] not in ("helpall", "--helpall", "--version", *registered) and not has_private_scripts:
        hint = did_you_mean(args[0], [*_our_scripts(), *_stock_scripts()]) or " See parlai --help."
        print(f"parlai: error: there is no command {args[0]}.{hint}", file=sys.stderr)
        sys.exit(2)
    if "helpall" in args[0]:
        for name in _our_scripts():
            importlib.import_module(f"parlai_nrq.scripts.{name}")
    return superscript_main.__wrapped__(list(args))


def _our_scripts() -> dict[str, Path]:
    return {
        path.stem: path
        for path in sorted(_OUR_SCRIPTS.glob("*.py"))
        if path.stem.startswith(("nrq_", "guesswhat_"))
    }


def _stock_scripts() -> dict[str, str]:
    """Each name and alias of a ParlAI command, with its module. Importing them to ask takes seconds."""
    scripts = {name: f"parlai.scripts.{name}" for name in _UNREGISTERED}
    for path in Path(importlib.import_module("parlai.scripts").__path__[0]).glob("*.py"):
        for call in re.findall(r"^@register_script\((.*)\)", path.read_text("utf-8"), re.MULTILINE):
            scripts |= dict.fromkeys(re.findall(r"['\"](\w+)['\"]", call), f"parlai.scripts.{path.stem}")
    return scripts


def _overview() -> str:
    ours = {
        name: (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n")[0].rstrip(".")
        for name, path in _our_scripts().items()
    }
    rows = "".join(f"  {name:<20}{summary}\n" for name, summary in (_MAIN_COMMANDS | ours).items())
    return (
        f"usage: parlai COMMAND [FLAGS]\n\n{rows}\n"
        "parlai COMMAND --help lists a command's flags, and parlai helpall lists all of ParlAI's commands."
    )


def _is_for_the_user(error: Exception) -> bool:
    """Whether the message says it all: ours, the system's, or one that ParlAI raised on purpose."""
    if isinstance(error, NrqError | OSError | ModuleNotFoundError):
        return True
    origin = traceback.extract_tb(error.__traceback__)[-1]
    in_parlai = Path(origin.filename).is_relative_to(importlib.import_module("parlai").__path__[0])
    return in_parlai and (origin.line or "").startswith("raise ") and bool(str(error))
