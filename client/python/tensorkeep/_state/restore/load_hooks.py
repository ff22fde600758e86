"""Predicts what a module's `load_state_dict` may do to each key, from its hooks and overrides."""

import collections
from typing import Any

from tensorkeep._imported import imported_torch
from tensorkeep._state.stateful import plain_name


class LoadHooks:
    """Knows which of a module's keys pass through custom code, and which package defines it."""

    def __init__(self, module: Any) -> None:
        base = imported_torch().nn.Module
        # For each submodule that has hooks or overrides, by name, the Python modules that define
        # them.
        self._defining_modules: dict[str, list[str]] = collections.defaultdict(list)
        for name, inner in module.named_modules(remove_duplicate=False):
            functions = [
                *inner._load_state_dict_pre_hooks.values(),
                *inner._load_state_dict_post_hooks.values(),
            ]
            for method in ["_load_from_state_dict"] + ["load_state_dict"] * (inner is module):
                function = getattr(inner, method)
                if getattr(function, "__func__", None) is not getattr(base, method):
                    functions.append(function)
            if functions:
                self._defining_modules[plain_name(name)] += map(_defining_module, functions)

    def _has_code_outside(self, key: object, packages: tuple[str, ...]) -> bool:
        steps = str(key).split(".") if self._defining_modules else []
        prefixes = (".".join(steps[:count]) for count in range(len(steps)))
        return any(
            not defined_in.startswith(packages)
            for p in prefixes
            for defined_in in self._defining_modules.get(p, ())
        )

    def may_rename(self, key: object) -> bool:
        return self._has_code_outside(key, ("torch.distributed.",))

    def may_resize(self, key: object) -> bool:
        return self._has_code_outside(key, ("torch.distributed.", "torch.nn."))

    def is_third_party(self, key: object) -> bool:
        """Whether code from outside PyTorch loads the key. Such code may change the module's
        tensors before it reads the new ones."""
        return self._has_code_outside(key, ("torch.",))

    @property
    def has_third_party(self) -> bool:
        return any(
            not defined_in.startswith("torch.")
            for each in self._defining_modules.values()
            for defined_in in each
        )


def _defining_module(function: Any) -> str:
    function = getattr(function, "hook", function)
    return getattr(getattr(function, "func", function), "__module__", None) or ""
