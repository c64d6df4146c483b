"""Errors that a user can fix. The `parlai` command prints them as one line."""

from os import PathLike


class NrqError(ValueError):
    """A mistake in the user's input, options or files."""


class InputError(NrqError):
    """A fault in a file, at a line where one is known."""

    def __init__(self, path: str | PathLike[str], line: int | None, cause: str) -> None:
        super().__init__(path, line, cause)
        self.path, self.line, self.cause = path, line, cause

    def __str__(self) -> str:
        place = self.path if self.line is None else f"{self.path}, line {self.line}"
        return f"{place}: {self.cause}"


def check_version(found: object, newest: int, path: str | PathLike[str] | None = None) -> None:
    """Refuse a stored format that this release does not know."""
    if found not in range(1, newest + 1):
        cause = f"has format version {found}, but this release reads version {newest}; upgrade parlai-nrq"
        raise NrqError(cause) if path is None else InputError(path, None, cause)
