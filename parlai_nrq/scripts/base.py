"""What the subcommands share."""

import argparse

from parlai.core.params import CustomHelpFormatter, ParlaiParser


class _ShortHelp(CustomHelpFormatter):
    def _get_help_string(self, action: argparse.Action) -> str | None:
        return action.help if action.default in (None, "") else super()._get_help_string(action)


def command_parser(description: str, example: str) -> ParlaiParser:
    """A parser with none of ParlAI's own flags, whose --help ends with `example`."""
    lines = "".join(f"\n  {line.strip()}" for line in example.strip().splitlines())
    return ParlaiParser(False, False, description, epilog=f"example:{lines}", formatter_class=_ShortHelp)
