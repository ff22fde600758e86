"""Objects that are saved as their state, and restored in place."""

import random
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensorkeep._state.tensors import imported_torch, is_instance


class PerRank:
    """Marks a part of the state that differs between ranks, such as a data loader.

    Each rank saves its own, and gets that back. If `value` cannot be restored in place, as a
    number cannot, a restore replaces the attribute.
    """

    def __init__(self, value: Any) -> None:
        self.value = value


class _GlobalGenerators:
    def state_dict(self) -> dict[str, Any]:
        state = {"python": random.getstate(), "numpy": np.random.get_state(legacy=False)}
        if torch := imported_torch():
            state |= {"torch": torch.get_rng_state(), "byte_order": sys.byteorder}
            if torch.cuda.is_initialized():
                state["cuda"] = torch.cuda.get_rng_state()
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        random.setstate(state["python"])
        np.random.set_state(state["numpy"])
        torch = imported_torch()
        if torch is None or "torch" not in state:
            return
        if state["byte_order"] != sys.byteorder:
            # Its bytes are a C struct.
            warnings.warn(
                "PyTorch's generator was saved in another byte order, and is not restored",
                stacklevel=1,
            )
            return
        torch.set_rng_state(state["torch"])
        if "cuda" in state and torch.cuda.is_available():
            torch.cuda.set_rng_state(state["cuda"])


class RNG(PerRank):
    """This rank's global generators: Python's, NumPy's, PyTorch's, and its current GPU's."""

    def __init__(self) -> None:
        super().__init__(_GlobalGenerators())


class Accessors(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], object]


def unwrap(value: Any) -> Any:
    """The module within DDP and torch.compile, whose names do not depend on how it is run."""
    if is_instance(value, "torch.nn.parallel", "DistributedDataParallel"):
        return unwrap(value.module)
    if is_instance(value, "torch._dynamo.eval_frame", "OptimizedModule"):
        return unwrap(value._orig_mod)
    return value


def accessors_of(value: Any) -> Accessors | None:
    if hasattr(type(value), "state_dict") and hasattr(type(value), "load_state_dict"):
        return Accessors(value.state_dict, value.load_state_dict)
    if isinstance(value, random.Random):
        return Accessors(value.getstate, value.setstate)
    if isinstance(value, np.random.RandomState):
        return Accessors(lambda: value.get_state(legacy=False), value.set_state)
    if isinstance(value, np.random.Generator):
        bits = value.bit_generator
        return Accessors(lambda: bits.state, lambda state: setattr(bits, "state", state))
    if is_instance(value, "torch", "Generator"):
        return Accessors(value.get_state, value.set_state)
    return None
