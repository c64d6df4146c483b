"""Where data, models and projects are found."""

import os
import pkgutil
from typing import Any

from platformdirs import user_cache_dir

from parlai_nrq.errors import NrqError
from parlai_nrq.host.patches.wrapping import Function, around


def default_datapath() -> str:
    return os.environ.get("PARLAI_DATAPATH") or user_cache_dir("parlai_nrq")


def keep_data_in_cache(params: Any) -> None:
    """ParlAI's default data folder is inside site-packages."""

    @around(params.ParlaiParser, "_infer_datapath")
    def _(stock: Function, parser: Any, opt: dict) -> dict:
        os.environ["PARLAI_DATAPATH"] = default_datapath()
        return stock(parser, opt)


def serve_our_zoo(build_data: Any) -> None:
    """`zoo:nrq/NAME/model` is built on every use, so that an upgrade of the package takes effect."""

    @around(build_data, "modelzoo_path")
    def _(stock: Function, datapath: str | None, path: str | None) -> str | None:
        if path is None or not path.startswith(("zoo:nrq/", "models:nrq/")):
            try:
                return stock(datapath, path)
            except ImportError as error:
                raise NrqError(f"{path}: ParlAI's model zoo has no such model") from error
        from parlai_nrq import zoo

        datapath, relative = datapath or default_datapath(), path.partition(":")[2]
        name, _, file = relative.removeprefix("nrq/").partition("/")
        if name not in zoo.names() or not file:
            known = ", ".join(f"zoo:nrq/{known}/model" for known in zoo.names())
            raise NrqError(f"{path}: no such model; there are {known}")
        zoo.build(datapath, name)
        return os.path.join(datapath, "models", relative)


def share_projects(projects: Any) -> None:
    """ParlAI's top-level `projects` package would hide the user's own folder of that name."""
    projects.__path__ = pkgutil.extend_path(projects.__path__, projects.__name__)
