"""Saves and loads OmegaConf's containers, without resolving interpolations or missing values."""

import importlib
import importlib.util
import warnings
from typing import Any

_FLAGS = "struct", "readonly", "allow_objects"


def split_config(config: Any) -> list[Any]:
    """Returns the arguments for `make_config`: the config's plain values, its flags and, if it has
    interpolations that may refer to its root, the root's values and its own path from there."""
    library = importlib.import_module("omegaconf").OmegaConf
    to_plain = library.to_container
    if (schema := library.get_type(config)) not in (dict, list, None):
        warnings.warn(f"a config is saved without its schema, {schema.__qualname__}", stacklevel=1)
    plain = to_plain(config, resolve=False)
    flags = {flag: config._get_flag(flag) for flag in _FLAGS}
    path: list[Any] = []
    root = config
    while "${" in repr(plain) and root._get_parent() is not None:
        path.insert(0, root._key())
        root = root._get_parent()
    return [plain, flags, to_plain(root, resolve=False) if path else None, path]


def make_config(plain: Any, flags: dict[str, Any], root: Any, path: list[Any]) -> Any:
    if importlib.util.find_spec("omegaconf") is None:
        warnings.warn("OmegaConf is not installed, so its values are loaded plain", stacklevel=1)
        return plain
    create = importlib.import_module("omegaconf").OmegaConf.create
    config = create(root if path else plain, flags={"allow_objects": flags["allow_objects"]})
    for key in path:
        config = config._get_node(key)
    config._set_flag(list(flags), list(flags.values()))
    return config
