"""The `parlai` command."""

import importlib
import sys

from parlai_nrq.errors import NrqError
from parlai_nrq.host import install
from parlai_nrq.host.finder import is_ours


def main() -> None:
    install()
    from parlai.core.script import SCRIPT_REGISTRY, superscript_main

    args = sys.argv[1:]
    try:
        if args and is_ours("scripts", args[0]):
            importlib.import_module(f"parlai_nrq.scripts.{args[0]}")
            SCRIPT_REGISTRY[args[0]].klass._run_args(args[1:])
        else:
            superscript_main()
    except NrqError as error:
        sys.exit(f"parlai: {error}")
