"""Reading PyTorch checkpoints without running code from them."""

import pickle
import re
import zipfile
from typing import Any

import numpy as np
import torch

from parlai_nrq.errors import InputError
from parlai_nrq.files import StrPath

# ParlAI's invsqrt scheduler stores one numpy float, under a name that depends on numpy's version.
_SCALAR = np.float64(0).__reduce__()[0]
_NUMPY_FLOAT: list[Any] = [
    _SCALAR,
    (_SCALAR, "numpy.core.multiarray.scalar"),
    np.dtype,
    np.dtypes.Float64DType,
]


def read_checkpoint(path: StrPath) -> dict[str, Any]:
    """The tensors and plain data in a model file, on the CPU, and memory-mapped if its format allows."""
    try:
        with torch.serialization.safe_globals(_NUMPY_FLOAT):
            states = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(path, None, f"cannot be read ({error.strerror})") from error
    except Exception as error:  # torch reports a damaged file through many kinds of error
        refused = isinstance(error, pickle.UnpicklingError) and re.search(r"GLOBAL (\S+)", str(error))
        if refused:
            raise InputError(path, None, f"not opened, because it could run code ({refused[1]})") from error
        raise InputError(path, None, "is not a model file, or is cut short") from error
    if not isinstance(states, dict):
        raise InputError(path, None, "is not a model file")
    return states
