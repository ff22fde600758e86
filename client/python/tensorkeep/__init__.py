"""Checkpoint storage for training jobs. docs/python.md is the guide.

The modules `dcp`, `huggingface` and `lightning` need those libraries, and load on first use.
"""

import importlib
import pkgutil
from types import ModuleType

from tensorkeep._client import Checkpoint, MetricPoint
from tensorkeep._estimate import Estimate
from tensorkeep._follow import Follower, follow
from tensorkeep._functions import load, pull, push, save
from tensorkeep._manage import copy, delete, ls, mark, metric, tag, undelete
from tensorkeep._native import VERSION
from tensorkeep._notices import Removal
from tensorkeep._programs import Server, serve
from tensorkeep._ranks.preemption import shield_worker
from tensorkeep._ranks.restore import RestoreReport
from tensorkeep._run import Run
from tensorkeep._state.codecs import Uninterpreted, register_codec
from tensorkeep._state.sharding import Shard
from tensorkeep._state.stateful import RNG, PerRank
from tensorkeep._watch import Watch
from tensorkeep.errors import (
    ConflictError,
    DamagedError,
    DeniedError,
    Error,
    InputError,
    MismatchError,
    NoSpaceError,
    NotFoundError,
    UnavailableError,
    UnsupportedError,
    UsageError,
)

# Users' generated gRPC stubs are named tensorkeep.v1, and live in another folder on the path.
__path__ = pkgutil.extend_path(__path__, __name__)
__version__ = VERSION
__all__ = [
    "RNG",
    "Checkpoint",
    "ConflictError",
    "DamagedError",
    "DeniedError",
    "Error",
    "Estimate",
    "Follower",
    "InputError",
    "MetricPoint",
    "MismatchError",
    "NoSpaceError",
    "NotFoundError",
    "PerRank",
    "Removal",
    "RestoreReport",
    "Run",
    "Server",
    "Shard",
    "UnavailableError",
    "Uninterpreted",
    "UnsupportedError",
    "UsageError",
    "Watch",
    "copy",
    "delete",
    "follow",
    "load",
    "ls",
    "mark",
    "metric",
    "pull",
    "push",
    "register_codec",
    "save",
    "serve",
    "shield_worker",
    "tag",
    "undelete",
]


def __getattr__(name: str) -> ModuleType:
    if name in ("dcp", "huggingface", "lightning"):
        return importlib.import_module(f"tensorkeep.{name}")
    raise AttributeError(f"module 'tensorkeep' has no attribute {name!r}")
