"""Opening a model cannot run code, and saving one cannot destroy the last good one."""

import glob
import json
import pickle
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

from parlai_nrq.errors import InputError
from parlai_nrq.files import atomic_write
from parlai_nrq.host.patches.wrapping import Function, around


def read_models_safely(parlai_pickle: Any) -> None:
    """ParlAI opens model files with `torch.load(file, pickle_module=...)`, a full unpickler."""
    import torch

    from parlai_nrq.checkpoints import read_checkpoint

    @around(torch, "load")
    def _(stock: Function, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("pickle_module") is not parlai_pickle:
            return stock(*args, **kwargs)
        return read_checkpoint(args[0].name)


def read_opts_safely(opt_module: Any) -> None:
    """An .opt file that is not text is unpickled. Old models have those, so plain data stays readable."""

    class PlainUnpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if module.startswith("parlai.") and name == "Opt":
                return opt_module.Opt
            raise pickle.UnpicklingError(f"it could run code ({module}.{name})")

    opt_module.pickle = SimpleNamespace(load=lambda file: PlainUnpickler(file).load())

    @around(opt_module.Opt, "load")
    def _(stock: Function, cls: type, optfile: str) -> Any:
        try:
            return stock(cls, optfile)
        except json.JSONDecodeError as error:
            raise InputError(optfile, error.lineno, f"not valid JSON: {error.msg}") from error
        except (pickle.UnpicklingError, EOFError, TypeError, ValueError) as error:
            raise InputError(optfile, None, f"not opened as options: {error}") from error


class _AtomicPathManager:
    def __init__(self, stock: Any) -> None:
        self._stock = stock

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stock, name)

    def open(self, path: str, mode: str = "r", **kwargs: Any) -> Any:
        return atomic_write(path) if mode == "w" else self._stock.open(path, mode, **kwargs)


def write_text_atomically(module: Any) -> None:
    """.opt, .dict, .codecs and .trainstats files are written in place, so a crash leaves them torn."""
    module.PathManager = _AtomicPathManager(module.PathManager)


def write_models_atomically(torch_utils: Any) -> None:
    """ParlAI renames without syncing, and answers a full disk with a traceback and a leftover file."""

    @around(torch_utils, "atomic_save")
    def _(stock: Function, state_dict: Any, path: str) -> None:
        target = Path(path)
        for draft in target.parent.glob(f".{glob.escape(target.name)}.{'[0-9a-f]' * 8}.tmp"):
            draft.unlink()  # left by a kill, and as large as a model
        with atomic_write(path, "wb") as file:
            _save(state_dict, file)


def _save(state_dict: Any, file: IO[bytes]) -> None:
    import torch

    try:
        torch.save(state_dict, file)
    except RuntimeError as error:
        if isinstance(error.__context__, OSError):  # torch hides it behind a failure to close the archive
            raise error.__context__ from None
        raise
