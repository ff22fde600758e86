"""What a run will need, before its first step."""

import collections
import copy
import dataclasses
from typing import Any

from tensorkeep._snapshot import Encoder
from tensorkeep._tensors import dtype_name, imported_torch, is_instance, is_tensor
from tensorkeep._tree import Blob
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
    twin = copy.copy(optimizer)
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
        # LBFGS keeps a history that no one step foretells.
        if not is_instance(stateful, "torch.optim", "Optimizer") or is_instance(
            stateful, "torch.optim", "LBFGS"
        ):
            return state
        slots = dict(state["state"])
        for group, packed in zip(stateful.param_groups, state["param_groups"], strict=True):
            for parameter, number in zip(group["params"], packed["params"], strict=True):
                if parameter.requires_grad and not slots.get(number):
                    slots[number] = _slots_to_come(stateful, group, parameter)
        return {**state, "state": slots}
