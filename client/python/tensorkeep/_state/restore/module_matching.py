"""Matches a saved `state_dict` with a module, whose hooks may resize or rename as it loads."""

import contextlib
import functools
import sys
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from tensorkeep._state import nodes
from tensorkeep._state.live.survey import memory_key_of
from tensorkeep._state.live.walking import is_tensor_or_shard
from tensorkeep._state.nodes import Node, computed, join, kind_of
from tensorkeep._state.restore.binding import Binder, spec_of
from tensorkeep._state.restore.load_hooks import LoadHooks
from tensorkeep._state.restore.matching import MatchContext
from tensorkeep._state.restore.object_matching import ObjectMatcher
from tensorkeep._state.restore.trials import Doubts, cloned
from tensorkeep._state.sharding import Shard
from tensorkeep._state.stateful import plain_name
from tensorkeep._state.tensors import is_dense_tensor, is_lazy, is_tensor


@contextlib.contextmanager
def whole_on_every_rank(module: Any) -> Iterator[None]:
    """Turns off FSDP1's `rank0_only` meanwhile, since every rank needs the `state_dict` to load."""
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
    context: MatchContext,
    module: Any,
    template: Mapping[str, Any],
    node: Node,
    path: str,
    is_doubted: bool,
) -> tuple[Binder, Node, Doubts]:
    """Returns the binder of the module's tensors, the node to pass to its `load_state_dict`, and
    the differences that only its own code can judge.

    `template` is the module's current `state_dict`. If the module needs a trial, all tensors are
    new.
    """
    resolver, hooks, doubts = context.resolver, LoadHooks(module), Doubts()
    saved = context.entries(node, path)
    if saved is None:
        context.mismatches.append(
            context.describe_difference(path, context.describe(node), "a module")
        )
        return context.into_new, None, doubts

    # The keys for which a partial restore gives the module its own values.
    kept = []

    def add_difference(key: Any, line: str, may_be_accepted: bool) -> None:
        if context.is_partial:
            context.skipped.append(line)
            kept.append(key)
        else:
            (doubts.lines if may_be_accepted else context.mismatches).append(line)

    for key in template:
        if key not in saved:
            add_difference(key, context.describe_missing(join(path, key)), hooks.may_rename(key))
    parameters = {plain_name(name) for name, _ in module.named_parameters(remove_duplicate=False)}
    values, matched = {}, set()
    for key, inner in saved.items():
        place, target = join(path, key), template.get(key)
        if key not in template:
            if (
                context.is_partial
                or place in resolver.elsewhere
                or resolver.is_foreign(inner)
                or not hooks.may_rename(key)
            ):
                context.note_unplaced(inner, place)
                continue
            resolver.note_taken(inner, place)
            doubts.lines.append(f"{nodes.quoted(place)}: not in the state")
        if not is_tensor_or_shard(target) or str(key).endswith("_extra_state"):
            values[key] = inner
            continue
        values[key] = inner = resolver.resolve(inner, place, essential=key in parameters)
        if is_lazy(target) or kind_of(inner) == nodes.PICKLED:
            continue
        if (difference := context.find_difference(target, inner, place)) is None:
            if context.in_place.has_expanded_values(target, inner) and not hooks.may_resize(key):
                line = f"{nodes.quoted(place)}: it is expanded, so the module cannot load into it"
                add_difference(key, line, may_be_accepted=False)
            else:
                matched.add(key)
            continue
        was, live = context.in_place.spec(inner), spec_of(target)
        if was and was.shape == live.shape and 0 not in live.shape:
            # `load_state_dict` would silently cast the tensor.
            add_difference(key, difference, may_be_accepted=False)
        elif (was, live.shape) != ((live.dtype, (1,)), ()):
            # The one difference let through is a vector of one element, which PyTorch loads into a
            # scalar.
            add_difference(key, difference, hooks.may_resize(key))

    needs_trial = is_doubted or bool(doubts.lines)
    binder = context.into_new if needs_trial else context.in_place
    others = ObjectMatcher(context, binder, None)
    for key in kept:
        values.pop(key, None)
    for key, inner in values.items():
        target = template.get(key)
        if key not in matched:
            like = None if is_tensor_or_shard(target) else target
            values[key] = others.match(like, inner, join(path, key))
            continue
        is_third_party = hooks.is_third_party(key)
        if needs_trial or is_third_party:
            context.in_place.reserve(target, inner)
            values[key] = binder.bind_new(target, inner)
        else:
            values[key] = bound = binder.bind(target, inner)
            if bound is not target and is_dense_tensor(target):
                check = functools.partial(_warn_if_untied, join(path, key), target)
                values[key] = computed(check, bound)
        if isinstance(target, Shard) and not is_third_party:
            values[key] = computed(lambda shard: shard.tensor, values[key])
    loaded = {_memory_of(template[key]): values[key] for key in matched} if kept else {}
    for key in kept:
        # A key that is tied to a loaded one must not bring the old values back.
        own = functools.partial(_own_value, template[key], hooks.is_third_party(key))
        values[key] = loaded.get(_memory_of(template[key]), computed(own))
    return binder, context.with_entries(node, path, values), doubts


def _warn_if_untied(path: str, target: Any, loaded: Any) -> Any:
    """`target` has been filled under another key that it is tied to, and is about to get
    `loaded`."""
    is_comparable = (
        is_dense_tensor(loaded) and loaded is not target and loaded.dtype == target.dtype
    )
    if is_comparable and not target.detach().equal(loaded):
        warnings.warn(
            f"{nodes.quoted(path)} is tied to another tensor in the state, but the checkpoint has "
            "different values for the two; both now have the same, and the others are lost",
            stacklevel=1,
        )
    return loaded


def _memory_of(value: Any) -> object:
    tensor = value.tensor if isinstance(value, Shard) else value
    return memory_key_of(tensor) if is_tensor(tensor) and not is_lazy(tensor) else id(tensor)


def _own_value(value: Any, is_for_third_party: bool) -> Any:
    """Returns a value of a module's own `state_dict`, in the form that the module loads."""
    if is_for_third_party:
        return cloned(value)
    return value.tensor if isinstance(value, Shard) else value
