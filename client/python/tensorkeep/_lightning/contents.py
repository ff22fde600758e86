"""Inspects and adapts the dict that Lightning calls a checkpoint."""

import operator
from pathlib import PurePath
from typing import Any

from tensorkeep._client import Checkpoint
from tensorkeep._lightning.tags import folder_path
from tensorkeep.errors import UnsupportedError

_WEIGHTS_ONLY_NOTE = "lightning.weights_only"
# Carries the description of the module's models from the Trainer to the plug-in.
MODELS_KEY = "tensorkeep_models"

# Beside hyper-parameters that are an OmegaConf container, Lightning puts the container's class.
# Only pickle could store a class, so it is left out, and taken from the container on loading.
_CLASS_KEYS = {
    "hparams_type": "hyper_parameters",
    "datamodule_hparams_type": "datamodule_hyper_parameters",
}


class _ForcePickle:
    """Makes the encoder pickle an object of which it would otherwise save only the state."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ([self._value], 0)


def to_store(checkpoint: dict[str, Any], allow_pickle: bool) -> dict[str, Any]:
    stored = checkpoint
    if MODELS_KEY in checkpoint:
        stored = {name: value for name, value in stored.items() if name != MODELS_KEY}
    for class_key, key in _CLASS_KEYS.items():
        values = checkpoint.get(key)
        if _is_omegaconf(values) and checkpoint.get(class_key) is type(values):
            stored = {name: value for name, value in stored.items() if name != class_key}
        elif isinstance(values, dict) and _holds_a_module(values):
            stored = stored | {key: _with_whole_modules(values, allow_pickle)}
    return stored


def _with_whole_modules(values: dict[str, Any], allow_pickle: bool) -> dict[str, Any]:
    """Has the modules among the hyper-parameters pickled. `load_from_checkpoint` passes them to a
    constructor, which needs the objects and not just their states."""
    names = [name for name, value in values.items() if _holds_a_module(value)]
    if not allow_pickle:
        raise UnsupportedError(
            f"the hyper-parameters {names} hold modules, which only pickle can bring back; call "
            f"save_hyperparameters(ignore={names}), or pass allow_pickle=True"
        )
    return values | {name: _ForcePickle(values[name]) for name in names}


def _holds_a_module(value: object) -> bool:
    """Any object with a `state_dict`, such as an optimizer, counts as a module here."""
    if isinstance(value, dict | list | tuple):
        return any(map(_holds_a_module, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, type) and callable(getattr(type(value), "state_dict", None))


def from_store(stored: dict[str, Any]) -> dict[str, Any]:
    if _is_from_trainer(stored):
        for key, values in _CLASS_KEYS.items():
            if _is_omegaconf(stored.get(values)):
                stored.setdefault(key, type(stored[values]))
    return stored


def progress_of(checkpoint: dict[str, Any]) -> dict[str, float]:
    """Returns the metrics that say how far training had come."""
    values = {key: checkpoint.get(key) for key in ("epoch", "global_step")}
    return {key: value for key, value in values.items() if isinstance(value, int | float)}


def dirpaths_of(checkpoint: dict[str, Any]) -> list[PurePath]:
    """Returns the folders to which the Trainer's ModelCheckpoints save."""
    states = checkpoint.get("callbacks", {}) if _is_from_trainer(checkpoint) else {}
    dirpaths = (
        state.get("dirpath")
        for state in states.values()
        if isinstance(state, dict) and "last_model_path" in state
    )
    return [folder_path(dirpath) for dirpath in dirpaths if dirpath]


def notes_for(checkpoint: dict[str, Any]) -> dict[str, str]:
    weights_only = _is_from_trainer(checkpoint) and "optimizer_states" not in checkpoint
    return {_WEIGHTS_ONLY_NOTE: "true"} if weights_only else {}


def has_only_weights(checkpoint: Checkpoint) -> bool:
    return _WEIGHTS_ONLY_NOTE in checkpoint.notes


def _is_from_trainer(checkpoint: object) -> bool:
    """Whether a Trainer made the dict. Fabric's, and other programs', may hold anything."""
    return isinstance(checkpoint, dict) and "pytorch-lightning_version" in checkpoint


def _is_omegaconf(value: object) -> bool:
    return type(value).__module__.startswith("omegaconf.")
