"""Estimates the space that a run's checkpoints will need, before its first training step."""

import collections
import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorkeep._imported import imported_torch
from tensorkeep._native import format_size
from tensorkeep._state.live.optimizers import Param, innermost
from tensorkeep._state.nodes import Blob
from tensorkeep._state.save.encoder import Encoder
from tensorkeep._state.save.snapshot import FutureTensor
from tensorkeep._state.tensors import dtype_name, is_plain, is_tensor
from tensorkeep.errors import NoSpaceError

# The `like` of a FutureTensor that will be the same on every rank.
_SAME_ON_ALL_RANKS = np.zeros(1)


@dataclasses.dataclass(frozen=True, repr=False)
class Estimate:
    """The space that a run's checkpoints need, and the space that is available to them."""

    name: str
    # The size of one checkpoint's values, and the most space that storing it can take.
    logical_bytes: int
    max_stored_bytes: int
    # How many more checkpoints must fit: those that the run keeps, plus one upload, minus those
    # that it already has.
    checkpoint_count: int
    available_bytes: int
    limited_by: str
    # How long one save takes at the rate of the server's recent saves. None until it has seen one.
    expected_seconds: float | None

    def __repr__(self) -> str:
        needed = f"{self.checkpoint_count} x {format_size(self.max_stored_bytes)}"
        room = f"{format_size(self.available_bytes)} available under {self.limited_by}"
        time = "" if self.expected_seconds is None else f", {self.expected_seconds:.3g} s a save"
        verdict = "fits" if self.fits else "does NOT fit"
        return f"<Estimate for {self.name}: {needed} {verdict} in the {room}{time}>"

    def fits_notice(self, seconds: float) -> bool | None:
        """Whether a save would be durable within a notice of preemption, even after waiting for
        another that is still in flight. None until the server has seen a save."""
        return None if self.expected_seconds is None else 2 * self.expected_seconds <= seconds

    @property
    def needed_bytes(self) -> int:
        return self.checkpoint_count * self.max_stored_bytes

    @property
    def fits(self) -> bool:
        return self.needed_bytes <= self.available_bytes

    def require_fit(self) -> "Estimate":
        """Raises NoSpaceError unless the checkpoints fit. Returns this estimate."""
        if not self.fits:
            raise NoSpaceError(
                f"{self.name} needs room for {self.checkpoint_count} x {self.max_stored_bytes:,} "
                f"bytes, but {self.available_bytes:,} are available under {self.limited_by}"
            )
        return self


def _future_slots(optimizer: Any, group: dict[str, Any], param: Param) -> dict[str, Any]:
    """Predicts a parameter's optimizer state: runs one step of a copy of the optimizer on a small
    stand-in for the parameter, and scales the resulting tensors' shapes up."""
    torch, parameter = imported_torch(), param.tensor
    stand_in_shape = range(2, 2 + parameter.ndim)
    stand_in = torch.ones(
        tuple(stand_in_shape), dtype=parameter.dtype, device=parameter.device, requires_grad=True
    )
    stand_in.grad = torch.ones_like(stand_in)
    if isinstance(optimizer, torch.optim.SparseAdam):
        stand_in.grad = stand_in.grad.to_sparse()
    scratch: Any = object.__new__(type(optimizer))
    # The copy omits the hooks, and the `step` that a scheduler binds to the real optimizer.
    own = {key: value for key, value in vars(optimizer).items() if key != "step"}
    vars(scratch).update(
        {key: {} if key.endswith("_hooks") else value for key, value in own.items()}
    )
    scratch.state = collections.defaultdict(dict)
    scratch.param_groups = [{**group, "params": [stand_in]}]
    scratch.step()
    lengths = dict(zip(stand_in_shape, (param.shard or parameter).shape, strict=True))
    return {
        key: FutureTensor(
            Blob(
                "",
                dtype_name(slot.dtype),
                tuple(lengths.get(n, n) for n in slot.shape),
                slot.device.type,
            ),
            like=parameter
            if slot.ndim and is_plain(parameter) and not param.shard
            else _SAME_ON_ALL_RANKS,
        )
        if is_tensor(slot)
        else slot
        for key, slot in scratch.state[stand_in].items()
    }


class LookaheadEncoder(Encoder):
    """Describes each optimizer as it will be after its first step."""

    def slots_of(self, optimizer: Any, params: list[Param], slots: Mapping[Any, Any]) -> Any:
        # A wrapper's step would move the real parameters.
        holder, slots = innermost(optimizer), dict(slots)
        held = {id(parameter) for group in holder.param_groups for parameter in group["params"]}
        try:
            for param in params:
                is_trained = param.tensor.requires_grad and id(param.tensor) in held
                if is_trained and not slots.get(param.number):
                    group = optimizer.param_groups[param.group]
                    slots[param.number] = _future_slots(holder, group, param)
        except Exception as error:
            # LBFGS, for one, needs a closure.
            warnings.warn(
                f"the estimate lacks {type(holder).__name__}'s state to come: {error!r}",
                stacklevel=1,
            )
        return slots
