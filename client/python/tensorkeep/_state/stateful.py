"""Stateful objects, such as modules, optimizers and generators, which are restored in place."""

import random
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensorkeep._imported import imported_torch, is_instance

_WRAPPED_NAMES = "_fsdp_wrapped_module", "_checkpoint_wrapped_module"


class PerRank:
    """Marks a part of the state that belongs to its rank, such as a data loader.

    Each rank saves its own, and gets that back. At another world size, a new rank keeps what it
    has, where without this wrapper it would get rank 0's. If `value` cannot be restored in place,
    as a number cannot, a restore replaces the attribute.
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
            # The generator's state is the raw bytes of a C struct.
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
    """An object's `state_dict` and `load_state_dict`, or their equivalents."""

    get: Callable[[], Any]
    set: Callable[[Any], object]


def unwrap(value: Any) -> Any:
    """Strips DDP's and torch.compile's wrappers, so that names do not depend on them."""
    if is_instance(value, "torch.nn.parallel", "DistributedDataParallel"):
        return unwrap(value.module)
    if is_instance(value, "torch._dynamo.eval_frame", "OptimizedModule"):
        return unwrap(value._orig_mod)
    return value


def plain_name(name: str) -> str:
    """Returns a parameter's or a submodule's name without the wrappers that a state_dict omits."""
    return ".".join(step for step in name.split(".") if step not in _WRAPPED_NAMES)


def is_module(value: object) -> bool:
    return is_instance(value, "torch.nn", "Module")


def is_optimizer(value: object) -> bool:
    return is_instance(value, "torch.optim", "Optimizer")


def is_scheduler(value: object) -> bool:
    return is_instance(value, "torch.optim.lr_scheduler", "LRScheduler")


def is_zero_redundancy(value: object) -> bool:
    return is_instance(value, "torch.distributed.optim", "ZeroRedundancyOptimizer")


def is_data_loader(value: object) -> bool:
    return is_instance(value, "torchdata.stateful_dataloader", "StatefulDataLoader")


def _zero_redundancy_accessors(zero: Any) -> Accessors:
    """Returns accessors for only this rank's share of a ZeroRedundancyOptimizer's state.

    The optimizer's own `state_dict` has the same form, but needs every rank's state gathered first.
    """

    def get() -> dict[str, Any]:
        state: dict[str, Any] = imported_torch().optim.Optimizer.state_dict(zero)
        parameters = enumerate(p for group in zero.param_groups for p in group["params"])
        own = {n: zero.optim.state[p] for n, p in parameters if p in zero.optim.state}
        return state | {"state": own}

    def set_(state: dict[str, Any]) -> None:
        zero.optim.state.clear()
        zero.load_state_dict(state)
        zero.state.clear()

    return Accessors(get, set_)


def _data_loader_accessors(loader: Any) -> Accessors:
    """Returns accessors for a StatefulDataLoader that leave the global generators unchanged.

    A restored loader starts an iterator when it is next used, and draws a seed for it from the
    global generator. The job that saved had its iterator already, and drew nothing at that point.
    """

    def start_without_drawing() -> Any:
        del loader._get_iterator
        generators = _GlobalGenerators()
        before = generators.state_dict()
        try:
            return loader._get_iterator()
        finally:
            generators.load_state_dict(before)

    def get() -> Any:
        # After a restore, `state_dict` would start the iterator before the job sets the sampler's
        # epoch.
        return loader.next_iter_state or loader.state_dict()

    def set_(state: Any) -> None:
        loader.load_state_dict(state)
        if state:
            loader._get_iterator = start_without_drawing

    return Accessors(get, set_)


def accessors_of(value: Any) -> Accessors | None:
    """Returns None if the value is not a stateful object."""
    if hasattr(type(value), "state_dict") and hasattr(type(value), "load_state_dict"):
        if is_zero_redundancy(value):
            return _zero_redundancy_accessors(value)
        if is_data_loader(value):
            return _data_loader_accessors(value)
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
