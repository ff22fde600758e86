"""What a run will need, before its first step."""

import collections
import dataclasses
import warnings
from typing import Any

from tensorkeep._state.nodes import Blob
from tensorkeep._state.snapshot import Encoder
from tensorkeep._state.tensors import dtype_name, imported_torch, is_instance, is_tensor
from tensorkeep.errors import NoSpaceError


@dataclasses.dataclass(frozen=True)
class Estimate:
    name: str
    # Of one checkpoint: its values, and the most that storing it can take.
    logical_bytes: int
    max_stored_bytes: int
    # How many more must fit: those that the run keeps, and one in flight, less those that it has.
    checkpoint_count: int
    available_bytes: int
    limited_by: str

    @property
    def needed_bytes(self) -> int:
        return self.checkpoint_count * self.max_stored_bytes

    @property
    def fits(self) -> bool:
        return self.needed_bytes <= self.available_bytes

    def require_fit(self) -> "Estimate":
        if not self.fits:
            raise NoSpaceError(
                f"{self.name} needs room for {self.checkpoint_count} x {self.max_stored_bytes:,} "
                f"bytes, but {self.available_bytes:,} are available under {self.limited_by}"
            )
        return self


def _is_optimizer(value: object) -> bool:
    return is_instance(value, "torch.optim", "Optimizer")


def _slots_to_come(optimizer: Any, group: dict[str, Any], parameter: Any) -> dict[str, Any]:
    """What one step makes of a small stand-in for the parameter, scaled up to its shape."""
    torch = imported_torch()
    stand_in_shape = range(2, 2 + parameter.ndim)
    stand_in = torch.ones(
        tuple(stand_in_shape), dtype=parameter.dtype, device=parameter.device, requires_grad=True
    )
    stand_in.grad = torch.ones_like(stand_in)
    if isinstance(optimizer, torch.optim.SparseAdam):
        stand_in.grad = stand_in.grad.to_sparse()
    twin: Any = object.__new__(type(optimizer))
    # Without the hooks, and without the `step` that a scheduler binds to the real optimizer.
    own = {key: value for key, value in vars(optimizer).items() if key != "step"}
    vars(twin).update({key: {} if key.endswith("_hooks") else value for key, value in own.items()})
    twin.state = collections.defaultdict(dict)
    twin.param_groups = [{**group, "params": [stand_in]}]
    twin.step()
    extents = dict(zip(stand_in_shape, parameter.shape, strict=True))
    return {
        key: Blob(
            "",
            dtype_name(slot.dtype),
            tuple(extents.get(n, n) for n in slot.shape),
            slot.device.type,
        )
        if is_tensor(slot)
        else slot
        for key, slot in twin.state[stand_in].items()
    }


class LookaheadEncoder(Encoder):
    """Describes each optimizer as it will be after its first step."""

    def state_of(self, stateful: Any, state: Any) -> Any:
        if not _is_optimizer(stateful):
            return state
        # A wrapper's step would move the real parameters.
        while inner := [each for each in vars(stateful).values() if _is_optimizer(each)]:
            stateful = inner[0]
        slots = dict(state["state"])
        try:
            for group, packed in zip(stateful.param_groups, state["param_groups"], strict=True):
                for parameter, number in zip(group["params"], packed["params"], strict=True):
                    if parameter.requires_grad and not slots.get(number):
                        slots[number] = _slots_to_come(stateful, group, parameter)
        except Exception as error:
            # LBFGS, for one, needs a closure.
            warnings.warn(
                f"the estimate lacks {type(stateful).__name__}'s state to come: {error!r}",
                stacklevel=1,
            )
        return {**state, "state": slots}
