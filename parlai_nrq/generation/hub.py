"""Loading from Hugging Face: quietly, and without the network once a model is cached."""

from typing import Any

from parlai_nrq.errors import NrqError


def from_pretrained(loader: Any, name: str, **options: Any) -> Any:
    """`loader.from_pretrained(name)`, with a one-line error for a name that is no model."""
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        try:
            return loader.from_pretrained(name, local_files_only=True, **options)
        except (OSError, ValueError, TypeError):
            return loader.from_pretrained(name, **options)
    except (OSError, ValueError) as error:
        raise NrqError(f"{name} is not a model folder, and could not be fetched from Hugging Face") from error
