"""Keeps an optimizer's tensors through its `load_state_dict`, which puts new ones in their places.

A CUDA graph that has captured the optimizer's step goes on using the old tensors, such as the step
counts and the learning rate. So does a job that sets the rate through a tensor of its own.
"""

from collections.abc import Callable, Iterator
from typing import Any

from tensorkeep._imported import is_instance
from tensorkeep._state.tensors import Tensor, assign, identity_of, is_plain


def _dicts_of(optimizer: Any) -> Iterator[tuple[object, dict[Any, Any]]]:
    """Yields each group's settings and each parameter's state, with a key that outlasts a load."""
    for number, group in enumerate(optimizer.param_groups):
        yield ("group", number), group
    for parameter, slots in optimizer.state.items():
        if isinstance(slots, dict):
            yield id(parameter), slots


def _is_torch_tensor(value: Any) -> bool:
    return is_instance(value, "torch", "Tensor") and is_plain(value)


def _form_of(tensor: Tensor) -> tuple[object, ...]:
    return tensor.dtype, tensor.device, tensor.shape, tensor.stride(), tensor.requires_grad


def _as_tensor(loaded: Any, held: Tensor) -> Any:
    """A rate may have been saved as a float, by a job that did not keep it in a tensor."""
    if isinstance(loaded, float) and held.numel() == 1 and held.is_floating_point():
        return held.new_full(held.shape, loaded, requires_grad=held.requires_grad)
    return loaded


class HeldTensors:
    def __init__(self, optimizer: Any) -> None:
        """Notes the optimizer's tensors of one element, or all of them if a graph may hold them."""
        self._optimizer = optimizer
        is_capturable = any(group.get("capturable") for group in optimizer.param_groups)
        self._held = {
            (place, key): value
            for place, values in _dicts_of(optimizer)
            for key, value in values.items()
            if _is_torch_tensor(value) and (is_capturable or value.numel() == 1)
        }

    def put_back(self, is_restored: Callable[[Tensor], bool], written: set[object]) -> None:
        """Moves the loaded values into the noted tensors, and gives the optimizer those again.

        A tensor gets values only once: not if it `is_restored` in its own right, or is in
        `written`, which all optimizers share. It then returns only where those are the loaded ones.
        """
        places = [
            (values, key, old, new)
            for place, values in _dicts_of(self._optimizer)
            for key, loaded in values.items()
            if (old := self._held.get((place, key))) is not None
            and _is_torch_tensor(new := _as_tensor(loaded, old))
        ]
        written.update(identity_of(old) for _, _, old, new in places if new is old)
        for values, key, old, new in places:
            if new is old or _form_of(new) != _form_of(old):
                continue
            if not is_restored(old) and identity_of(old) not in written:
                written.add(identity_of(old))
                assign(old, new)
                values[key] = old
            elif old.equal(new):
                values[key] = old
