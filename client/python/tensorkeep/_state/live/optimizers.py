"""Names an optimizer's parameters. PyTorch keys their state by position, and we key it by name."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tensorkeep._imported import imported_torch, is_instance
from tensorkeep._state.live.survey import Appearances, Survey
from tensorkeep._state.nodes import TensorSpec
from tensorkeep._state.sharding import Shard
from tensorkeep._state.stateful import is_optimizer
from tensorkeep._state.tensors import Tensor, dtype_name, is_lazy, is_tensor

# A parameter that is not in the saved state is named by this prefix and its position.
UNNAMED_PREFIX = "#"
# A tied parameter has several names, which are stored as one string with this separator.
NAME_SEPARATOR = "\n"
# Only this many items of a list are searched for optimizers. A longer list holds data.
_MAX_ITEMS_SEARCHED = 1024


class Param(NamedTuple):
    """One of an optimizer's parameters."""

    # The parameter's key in the optimizer's `state_dict`.
    number: int
    group: int
    names: list[str]
    tensor: Tensor
    # Where the parameter appears in the state being saved or restored, or None if it does not.
    in_state: Appearances | None

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def shard(self) -> Shard | None:
        return self.in_state.shard if self.in_state else None

    @property
    def spec(self) -> TensorSpec | None:
        """The dtype and shape of the whole parameter, not of its shard. None while it is lazy."""
        if is_lazy(self.tensor):
            return None
        return TensorSpec(dtype_name(self.tensor.dtype), tuple((self.shard or self.tensor).shape))


def optimizers_within(holder: Any) -> list[Any]:
    """Returns the optimizers among an object's attributes, or directly in its lists and dicts."""
    found = {}
    for attribute in getattr(holder, "__dict__", {}).values():
        if type(attribute) is dict:
            attribute = list(attribute.values())
        for each in (
            attribute[:_MAX_ITEMS_SEARCHED] if type(attribute) in (list, tuple) else [attribute]
        ):
            if is_optimizer(each) and each is not holder:
                found[id(each)] = each
    return list(found.values())


def innermost(optimizer: Any) -> Any:
    """Returns the optimizer that holds the state, inside any wrappers such as Accelerate's."""
    seen = {id(optimizer)}
    while inner := [e for e in vars(optimizer).values() if is_optimizer(e) and id(e) not in seen]:
        optimizer = inner[0]
        seen.add(id(optimizer))
    return optimizer


def could_be_state_of(optimizer: Any, state: Any) -> bool:
    """Whether `state` has the form of a PyTorch optimizer's `state_dict`, with as many parameters
    in each group as this optimizer has."""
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


def owner_of(state: Any, optimizers: Iterable[Any]) -> Any:
    """Returns the optimizer whose `state_dict` this is, or None unless exactly one fits."""
    owners = [each for each in optimizers if could_be_state_of(each, state)]
    if len(owners) > 1:
        # A `state_dict` shares its per-parameter dicts with its optimizer, so compare their ids.
        slots = set(map(id, state["state"].values()))
        owners = [each for each in owners if not slots.isdisjoint(map(id, each.state.values()))]
    return owners[0] if len(owners) == 1 else None


def params_of(optimizer: Any, state: Any, survey: Survey) -> list[Param]:
    """Lists the optimizer's parameters. `state` is its `state_dict`, and must pass
    `could_be_state_of`."""
    params, taken = [], set()
    for group, live in enumerate(optimizer.param_groups):
        unnamed = 0
        numbers = state["param_groups"][group]["params"]
        for number, tensor in zip(numbers, live["params"], strict=True):
            in_state = survey.find(tensor)
            names = in_state.names if in_state else []
            if not names or names[0] in taken:
                names, unnamed = [f"{UNNAMED_PREFIX}{group}.{unnamed}"], unnamed + 1
            taken.add(names[0])
            params.append(Param(number, group, names, tensor, in_state))
    return params


def undo_casts(optimizer: Any, params: list[Param], loaded: Mapping[int, Any]) -> None:
    """Gives a loaded optimizer's state its saved dtypes back.

    PyTorch's `load_state_dict` casts all state to its parameter's dtype. That would round the
    float32 moments of bfloat16 weights, turn integers into floats, and garble text.
    """
    if type(optimizer).state_dict is not imported_torch().optim.Optimizer.state_dict:
        # An optimizer with its own `state_dict` may cast on purpose, to reverse that method.
        return
    for param in params:
        saved, live = loaded.get(param.number), optimizer.state.get(param.tensor)
        if type(saved) is type(live) is dict:
            live.update({k: _as_saved(v, saved.get(k)) for k, v in live.items() if k != "step"})


def _as_saved(live: Any, saved: Any) -> Any:
    if is_tensor(live) and is_instance(saved, "torch", "Tensor"):
        return live if live.dtype == saved.dtype else saved.to(live.device)
    if type(live) is type(saved) is dict:
        return {key: _as_saved(value, saved.get(key)) for key, value in live.items()}
    if type(live) is type(saved) and type(live) in (list, tuple) and len(live) == len(saved):
        return type(live)(map(_as_saved, live, saved))
    return saved if type(live) is type(saved) is str else live
