"""What the subcommands share."""

import argparse
import sys
from collections.abc import Sequence

from parlai.core.params import CustomHelpFormatter, ParlaiParser


class _ShortHelp(CustomHelpFormatter):
    def _get_help_string(self, action: argparse.Action) -> str | None:
        return action.help if action.default in (None, "") else super()._get_help_string(action)


class _CommandParser(ParlaiParser):
    def add_extra_args(self, args: Sequence[str] | None = None) -> None:
        # ParlAI's trial parse leaves --help out, and would stop at a missing required argument.
        if not {"-h", "--help"} & set(sys.argv[1:] if args is None else args):
            super().add_extra_args(args)


def command_parser(description: str, example: str) -> ParlaiParser:
    """A parser with none of ParlAI's own flags, whose --help ends with `example`."""
    lines = "".join(f"\n  {line.strip()}" for line in example.strip().splitlines())
    return _CommandParser(False, False, description, epilog=f"example:{lines}", formatter_class=_ShortHelp)
