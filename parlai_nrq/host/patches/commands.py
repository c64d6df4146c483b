"""Running subcommands."""

import sys
from collections.abc import Sequence
from typing import Any

from parlai_nrq.host import command
from parlai_nrq.host.patches.wrapping import Function, around


def load_one_command(script: Any) -> None:
    """ParlAI's own entry point imports all its scripts, and none of ours, before it runs one."""

    @around(script, "superscript_main")
    def _(stock: Function, args: Sequence[str] | None = None) -> Any:
        return command.run(sys.argv[1:] if args is None else args)
