"""Checking a command's output paths before its work starts."""

from collections.abc import Iterable
from pathlib import Path

from parlai_nrq.errors import InputError
from parlai_nrq.files import StrPath, check_writable


def check_outputs(outputs: Iterable[StrPath | None], inputs: Iterable[StrPath]) -> None:
    """Each output that is given must be writable, and must not replace an input or another output."""
    taken = {Path(path).resolve(): "an input" for path in inputs}
    for output in filter(None, outputs):
        if use := taken.get(Path(output).resolve()):
            raise InputError(output, None, f"is also {use}, and would be overwritten")
        check_writable(output)
        taken[Path(output).resolve()] = "another output"
