"""Loading from Hugging Face: quietly, and without the network once a model is cached."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from parlai_nrq.errors import NrqError

_PLACEHOLDERS = 4


def from_pretrained(loader: Any, name: str, **options: Any) -> Any:
    """`loader.from_pretrained(name)`, with a one-line error for a name that is no model."""
    return _load(loader.from_pretrained, name, options)


def load_tokenizer(name: str, **options: Any) -> Any:
    from transformers import AutoTokenizer

    def load(name: str, **options: Any) -> Any:
        tokenizer = AutoTokenizer.from_pretrained(name, **options)
        # Without its files, as in a cache that holds only the weights so far, transformers raises nothing.
        # It builds a tokenizer of little but the special tokens, to which every word is unknown.
        if len(tokenizer) <= len(tokenizer.all_special_ids) + _PLACEHOLDERS:
            raise ValueError("it has no tokenizer. Save one beside the model, as tokenizer.json.")
        return tokenizer

    return _load(load, name, options)


def _load(load: Callable[..., Any], name: str, options: dict[str, Any]) -> Any:
    path = Path(name)
    if not path.is_dir() and (path.is_absolute() or name.startswith(".") or len(path.parts) > 2):
        raise NrqError(f"{name}: no such model file or folder.")
    for offline in (True, False):
        try:
            with quiet_transformers(show_progress=not offline):  # a download may take minutes
                return load(name, local_files_only=offline, trust_remote_code=False, **options)
        except Exception as error:  # The hub, safetensors and tokenizers share no narrower base class.
            failure = error
    if isinstance(failure, OSError) and not path.is_dir():
        raise NrqError(
            f"{name} is not a model folder, and could not be fetched from Hugging Face."
        ) from failure
    cause = str(failure).strip().partition("\n")[0]
    raise NrqError(f"{name} cannot be loaded: {cause}") from failure


@contextmanager
def quiet_transformers(show_progress: bool = False) -> Iterator[None]:
    """Hold back transformers' load reports and progress bars, and leave the user's settings as they were."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if not show_progress:
        logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
