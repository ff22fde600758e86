"""Looks into libraries that the program may have imported, and never imports them itself."""

import sys
from typing import Any


def imported_torch() -> Any:
    """Returns the torch module, or None if the program has not imported it."""
    return sys.modules.get("torch")


def is_instance(value: object, module: str, name: str) -> bool:
    """isinstance, without importing the module."""
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(value, kind)
