"""Finds `-o` presets, ours included, in place of pkg_resources, which setuptools no longer has."""

from importlib.resources import files
from pathlib import Path

PRESETS = Path(__file__).parents[1] / "presets"


def resource_filename(package: str, resource: str) -> str:
    path = Path(resource)
    if path.is_relative_to("opt_presets/nrq"):
        return str(PRESETS / path.relative_to("opt_presets/nrq"))
    return str(files(package) / resource)


def resource_exists(package: str, resource: str) -> bool:
    return Path(resource_filename(package, resource)).is_file()
