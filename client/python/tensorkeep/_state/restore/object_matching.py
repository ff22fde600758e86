"""Matches a saved state with an arbitrary object, whose `load_state_dict` may do anything."""

import collections
from collections.abc import Mapping
from typing import Any

from tensorkeep._state import nodes
from tensorkeep._state.live.optimizers import could_be_state_of, optimizers_within, params_of
from tensorkeep._state.live.walking import children_of, is_tensor_or_shard, restores_in_place
from tensorkeep._state.nodes import Node, computed, constant, join, kind_of, quoted
from tensorkeep._state.restore.binding import Binder, spec_of
from tensorkeep._state.restore.matching import MatchContext
from tensorkeep._state.restore.optimizer_matching import OptimizerMatcher
from tensorkeep._state.restore.trials import Doubts
from tensorkeep._state.stateful import PerRank, accessors_of


class ObjectMatcher:
    """Makes the node for an object's `load_state_dict`, with its current state as the template.

    The tensors are new, because the object may clear its own before it reads them, and are laid out
    like the template's. A state may grow or shrink, so a difference is a doubt, and not a mismatch.
    """

    def __init__(self, context: MatchContext, binder: Binder, holder: Any) -> None:
        self._context, self._resolver, self._binder = context, context.resolver, binder
        self._optimizers = optimizers_within(holder)
        self.doubts = Doubts()

    def match(self, template: Any, node: Node, path: str) -> Node:
        context, resolver = self._context, self._resolver
        if is_tensor_or_shard(template):
            return self._tensor(template, resolver.resolve(node, path), path)
        if isinstance(template, PerRank) or accessors_of(template):
            # `torch.save` would have pickled this nested object, so its owner expects the object,
            # and not its state.
            context.match_nested(template, node, path)
            return constant(template)
        if self._optimizers and (matcher := self._optimizer_of(template, node, path)):
            return matcher.match(node, template)
        contents = resolver.contents(node, path)
        if kind_of(contents) == nodes.PICKLED:
            return resolver.resolve(node, path)
        if not (restores_in_place(template) or self._may_hold_an_optimizer(template)):
            return context.without_template(node, path, self._binder)

        children, elements = children_of(template) or {}, nodes.elements_of(contents)
        saved = context.entries(contents, path) if elements is None else dict(enumerate(elements))
        if saved is None or (elements is None) == isinstance(template, list | tuple):
            if restores_in_place(template):
                what = f"a {type(template).__name__}"
                self.doubts.lines.append(
                    context.describe_difference(path, context.describe(contents), what)
                )
            return context.without_template(node, path, self._binder)
        values = self._children(template, children, saved, path)
        if elements is None:
            return context.with_entries(node, path, values)
        return resolver.with_contents(node, path, (contents[0], list(values.values())))

    def _may_hold_an_optimizer(self, template: Any) -> bool:
        """`restores_in_place` misses a new optimizer's `state_dict`, which has no tensors yet."""
        return bool(self._optimizers) and type(template) in (dict, list, tuple) and bool(template)

    def _children(
        self, template: Any, children: Mapping[Any, Any], saved: dict[Any, Node], path: str
    ) -> dict[Any, Node]:
        context, resolver = self._context, self._resolver
        if restores_in_place(template):
            self.doubts.lines += (
                context.describe_missing(join(path, k)) for k in children if k not in saved
            )
        is_module_state = type(template) is collections.OrderedDict and hasattr(
            template, "_metadata"
        )
        values = {}
        for key, inner in saved.items():
            place = join(path, key)
            if key not in children and resolver.belongs_elsewhere(inner, place):
                continue
            if key not in children and is_module_state:
                self.doubts.lines.append(f"{quoted(place)}: not in the state")
            resolver.note_taken(inner, place)
            values[key] = self.match(children.get(key), inner, place)
        if "param_groups" in children and "param_groups" in saved:
            self._check_named_groups(children["param_groups"], saved["param_groups"], path)
        return values

    def _check_named_groups(self, groups: Any, node: Node, path: str) -> None:
        """Adds a mismatch if the saved groups lack a parameter that the live groups name.

        torch.distributed.checkpoint's `get_state_dict` lists each group's parameters by name, and
        its `set_state_dict` leaves a parameter that the list lacks without any settings.
        """
        context, path = self._context, join(path, "param_groups")
        if type(groups) is not list or not all(type(group) is dict for group in groups):
            return
        names = {name for group in groups for name in group.get("params", ()) if type(name) is str}
        for group in context.elements(node, path) or () if names else ():
            listed = (context.entries(group, path) or {}).get("params")
            names.difference_update(context.build_now(listed, path) or ())
        if names:
            context.mismatches.append(
                f"{quoted(path)}: this rank's saved groups lack {min(names)!r}; to change the "
                "split into stages, save the optimizer itself, or pass flatten_optimizer_state_dict"
            )

    def _tensor(self, template: Any, node: Node, path: str) -> Node:
        context, binder = self._context, self._binder
        if kind_of(node) == nodes.PICKLED:
            return node
        if difference := context.find_difference(template, node, path):
            self.doubts.lines.append(difference)
            saved = binder.spec(node)
            if saved and saved.dtype != spec_of(template).dtype:
                self.doubts.dtypes[path] = saved.dtype
            return context.without_template(node, path, binder)
        context.in_place.reserve(template, node)
        tensor, name = binder.bind_new(template, node), nodes.tensor_name(node)
        if (
            name
            and binder.loader.entries[name].requires_grad
            and hasattr(template, "requires_grad_")
        ):
            tensor = computed(lambda values: values.requires_grad_(), tensor)
        return self._resolver.with_contents(node, path, tensor)

    def _optimizer_of(self, template: Any, node: Node, path: str) -> OptimizerMatcher | None:
        """Returns a matcher if the template is the `state_dict` of a wrapped optimizer."""
        context = self._context
        candidates = [
            OptimizerMatcher(
                context, self._binder, each, params_of(each, template, context.survey), path
            )
            for each in self._optimizers
            if could_be_state_of(each, template)
        ]
        if len(candidates) > 1:
            candidates = [each for each in candidates if each.has_parameters_of(node)]
        return candidates[0] if len(candidates) == 1 else None
