"""Loading libraries and models without waiting for the garbage collector."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

# Python 3.12 freezes a few hundred objects of its own. More means that the program froze its heap.
FROZEN_BY_PYTHON = 1000


@contextmanager
def collection_paused() -> Iterator[None]:
    """torch and transformers make a million lasting objects, which the collector would scan many times."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            if gc.get_freeze_count() < FROZEN_BY_PYTHON:
                # Together, these move the new objects to the oldest generation without a scan.
                gc.freeze()
                gc.unfreeze()
            gc.enable()
