"""All that makes ParlAI find this plugin, and run on today's libraries. ParlAI's files stay unmodified."""

import sys

from parlai_nrq.host.finder import PluginFinder


def install() -> None:
    """Start answering ParlAI's imports. The package's .pth file calls this when ParlAI is first imported."""
    if PluginFinder not in sys.meta_path:
        sys.meta_path.insert(0, PluginFinder)
