"""Matching a saved `state_dict` with a module, whose own code may resize or rename as it loads."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tensorkeep._state import nodes
from tensorkeep._state.binding import Binder, outline_of
from tensorkeep._state.matching import Matching
from tensorkeep._state.nodes import Node, computed, join, kind_of
from tensorkeep._state.sharding import Shard
from tensorkeep._state.stateful import plain_name
from tensorkeep._state.tensors import imported_torch, is_lazy
from tensorkeep._state.walking import is_tensor_or_shard


class LoadingCode(NamedTuple):
    """The prefixes of the keys that pass through more than PyTorch's usual copying."""

    # These may be accepted although they do not match.
    lenient: tuple[str, ...]
    # These pass through code that is not PyTorch's, and that may change its tensors before it
    # reads the new ones.
    unknown: tuple[str, ...]

    @classmethod
    def of(cls, module: Any) -> "LoadingCode":
        base = imported_torch().nn.Module
        lenient, unknown = [], []
        for name, inner in module.named_modules(remove_duplicate=False):
            functions = [
                *inner._load_state_dict_pre_hooks.values(),
                *inner._load_state_dict_post_hooks.values(),
            ]
            for method in ["_load_from_state_dict"] + ["load_state_dict"] * (inner is module):
                function = getattr(inner, method)
                if getattr(function, "__func__", None) is not getattr(base, method):
                    functions.append(function)
            homes = [_home_of(function) for function in functions]
            prefix = join(plain_name(name), "")
            if any(not home.startswith("torch.distributed.") for home in homes):
                lenient.append(prefix)
            if any(not home.startswith("torch.") for home in homes):
                unknown.append(prefix)
        return cls(tuple(lenient), tuple(unknown))


def _home_of(function: Any) -> str:
    function = getattr(function, "hook", function)
    return getattr(getattr(function, "func", function), "__module__", None) or ""


@contextlib.contextmanager
def whole_on_every_rank(module: Any) -> Iterator[None]:
    """FSDP1 may be set to give its `state_dict` to rank 0 alone, but loads on every rank."""
    fsdp = sys.modules.get("torch.distributed.fsdp")
    wrapped = fsdp.FullyShardedDataParallel.fsdp_modules(module) if fsdp else []
    configs = [each._state_dict_config for each in wrapped]
    changed = [config for config in configs if getattr(config, "rank0_only", False)]
    for config in changed:
        config.rank0_only = False
    try:
        yield
    finally:
        for config in changed:
            config.rank0_only = True


def match_module(
    matching: Matching, module: Any, template: Mapping[str, Any], node: Node, path: str
) -> tuple[Binder, Node, list[str]]:
    """Returns the value for its `load_state_dict`, the binder that has that value's tensors, and
    the differences that only its own code can judge. If there are any, all tensors are new."""
    view, code = matching.view, LoadingCode.of(module)
    saved = matching.entries(node, path)
    if saved is None:
        matching.mismatches.append(matching.differs(path, matching.describe(node), "a module"))
        return matching.apart, None, []
    doubts: list[str] = []

    def differ(key: object, line: str) -> None:
        (doubts if str(key).startswith(code.lenient) else matching.mismatches).append(line)

    for key in template:
        if key not in saved:
            differ(key, matching.missing(join(path, key)))
    values, matched = {}, set()
    for key, inner in saved.items():
        place, target = join(path, key), template.get(key)
        if key not in template:
            is_for_others = place in view.elsewhere or view.is_foreign(inner)
            if is_for_others or not str(key).startswith(code.lenient):
                matching.leave(place)
                continue
            doubts.append(f"{nodes.quoted(place)}: not in the state")
        if not is_tensor_or_shard(target) or str(key).endswith("_extra_state"):
            values[key] = inner
            continue
        values[key] = inner = view.resolve(inner, place, essential=True)
        if is_lazy(target) or kind_of(inner) == nodes.PICKLED:
            continue
        was, live = matching.in_place.outline(inner), outline_of(target)
        if (difference := matching.difference(target, inner, place)) is None:
            matched.add(key)
        elif was and was.shape == live.shape and 0 not in live.shape:
            # `load_state_dict` would cast it in silence.
            matching.mismatches.append(difference)
        elif (was, live.shape) != ((live.dtype, (1,)), ()):
            # PyTorch takes a vector of one element for a scalar.
            differ(key, difference)

    binder = matching.apart if doubts else matching.in_place
    for key, inner in values.items():
        target, is_unknown = template.get(key), str(key).startswith(code.unknown)
        if key not in matched:
            kept = None if is_tensor_or_shard(target) else target
            values[key] = matching.fit(kept, inner, join(path, key), binder, [])
        elif doubts or is_unknown:
            values[key] = binder.renew(target, inner, on_host=True)
        else:
            values[key] = binder.bind(target, inner)
        if key in matched and isinstance(target, Shard) and not is_unknown:
            values[key] = computed(lambda shard: shard.tensor, values[key])
    return binder, matching.with_entries(node, path, values), doubts
