"""An optimizer's state, which PyTorch keys by its parameters' positions, and we by their names."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tensorkeep._state.nodes import Outline
from tensorkeep._state.sharding import Shard
from tensorkeep._state.stateful import is_optimizer
from tensorkeep._state.tensors import Tensor, dtype_name, is_lazy
from tensorkeep._state.walking import Known, Parameters

# Begins the name of a parameter that the state does not hold, which is named by its position.
UNNAMED = "#"


class Member(NamedTuple):
    """One of an optimizer's parameters."""

    # Its key in the `state_dict`.
    number: int
    group: int
    name: str
    tensor: Tensor
    known: Known | None

    @property
    def shard(self) -> Shard | None:
        return self.known.shard if self.known else None

    @property
    def outline(self) -> Outline | None:
        """Of the whole parameter. None while it is lazy."""
        if is_lazy(self.tensor):
            return None
        return Outline(dtype_name(self.tensor.dtype), tuple((self.shard or self.tensor).shape))


def innermost(optimizer: Any) -> Any:
    """The optimizer that a wrapper, such as Accelerate's, leaves the work and the state to."""
    while inner := [each for each in vars(optimizer).values() if is_optimizer(each)]:
        optimizer = inner[0]
    return optimizer


def _has_usual_form(optimizer: Any, state: Any) -> bool:
    if type(state) is not dict or not isinstance(state.get("state"), Mapping):
        return False
    groups = state.get("param_groups")
    return (
        type(groups) is list
        and all(type(group) is dict and type(group.get("params")) is list for group in groups)
        and all(type(number) is int for group in groups for number in group["params"])
        and [len(group["params"]) for group in groups]
        == [len(group["params"]) for group in optimizer.param_groups]
    )


def members_of(optimizer: Any, state: Any, parameters: Parameters) -> list[Member] | None:
    """None unless `state`, its `state_dict`, has the form that PyTorch's optimizers give it."""
    if not _has_usual_form(optimizer, state):
        return None
    members, names = [], set()
    for group, live in enumerate(optimizer.param_groups):
        unnamed = 0
        for number, tensor in zip(
            state["param_groups"][group]["params"], live["params"], strict=True
        ):
            known = parameters.find(tensor)
            if known and known.name not in names:
                name = known.name
            else:
                name, unnamed = f"{UNNAMED}{group}.{unnamed}", unnamed + 1
            names.add(name)
            members.append(Member(number, group, name, tensor, known))
    return members
