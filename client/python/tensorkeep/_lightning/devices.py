"""Applies `map_location` as torch.load would. A stored tensor has no device, so a note records
where the weights were."""

from typing import Any

import torch

from tensorkeep._client import Checkpoint

_DEVICE_NOTE = "lightning.device"


def notes_for(checkpoint: dict[str, Any]) -> dict[str, str]:
    """Notes the first weight's device, to which `load_from_checkpoint` moves the module."""
    first = next(iter(_weights_in(checkpoint).values()), None)
    return {} if first is None or first.is_cpu else {_DEVICE_NOTE: str(first.device)}


def mapped(saved_on: str, map_location: Any) -> torch.device:
    """Returns the device onto which `map_location` sends a tensor that was saved on `saved_on`."""
    if callable(map_location):
        moved = map_location(torch.empty(0).untyped_storage(), saved_on)
        return torch.device(saved_on if moved is None else moved.device)
    if isinstance(map_location, dict):
        return torch.device(map_location.get(saved_on, saved_on))
    return torch.device("cpu" if map_location is None else map_location)


def move_weights(loaded: dict[str, Any], source: Checkpoint, map_location: Any) -> None:
    if saved_on := source.notes.get(_DEVICE_NOTE):
        device = mapped(saved_on, map_location)
        for name, tensor in _weights_in(loaded).items():
            loaded["state_dict"][name] = tensor.to(device)


def _weights_in(checkpoint: dict[str, Any]) -> dict[str, torch.Tensor]:
    state = checkpoint.get("state_dict")
    values = state.items() if isinstance(state, dict) else ()
    return {name: value for name, value in values if isinstance(value, torch.Tensor)}
