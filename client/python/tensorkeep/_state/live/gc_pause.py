"""Pauses Python's cyclic garbage collector during a walk over a state."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def gc_paused() -> Iterator[None]:
    """Describing a tensor allocates a dozen objects, none of them garbage. For 100,000 tensors, the
    full collections that they trigger would take as long as the work itself."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
