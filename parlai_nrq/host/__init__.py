"""All that makes ParlAI find this plugin, and run on today's libraries. ParlAI's files stay unmodified."""

import sys
from importlib.machinery import ModuleSpec

from parlai_nrq.host.finder import PluginFinder


def install() -> None:
    """Start answering ParlAI's imports."""
    if PluginFinder not in sys.meta_path:
        sys.meta_path.insert(0, PluginFinder)


def find_first(name: str) -> ModuleSpec | None:
    """What the package's .pth file calls when a program first imports ParlAI."""
    install()
    return PluginFinder.find_spec(name)
