"""Subcommands. The module `X` here registers `parlai X`, and its docstring's first line goes in the help."""
