"""Loading libraries and models without waiting for the garbage collector."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collection_paused() -> Iterator[None]:
    """torch and transformers make a million lasting objects, which the collector would scan many times."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            if not gc.get_freeze_count():
                # Together, these move the new objects to the oldest generation without a scan.
                gc.freeze()
                gc.unfreeze()
            gc.enable()
