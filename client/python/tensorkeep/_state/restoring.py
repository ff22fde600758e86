"""One rank's part of a restore. Nothing changes until the whole checkpoint is known to suit."""

import copy
import warnings
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any, NamedTuple, TypeAlias

from tensorkeep._ranks.alternatives import Alternatives
from tensorkeep._ranks.view import RankView
from tensorkeep._state import classes, nodes
from tensorkeep._state.collector import collector_paused
from tensorkeep._state.matching import Matching
from tensorkeep._state.module_matching import match_module, whole_on_every_rank
from tensorkeep._state.nodes import Node, join, kind_of, quoted
from tensorkeep._state.optimizer_matching import OptimizerMatcher, check_kind
from tensorkeep._state.optimizers import members_of
from tensorkeep._state.stateful import (
    RNG,
    Accessors,
    PerRank,
    accessors_of,
    is_data_loader,
    is_module,
    is_optimizer,
    unwrap,
)
from tensorkeep._state.tensors import is_instance
from tensorkeep._state.walking import Parameters, children_of, is_live, is_tensor_or_shard
from tensorkeep._transfer.loading import Loader

# Run once the tensors are filled. Returns what is then to stand in the target's place.
_Finish: TypeAlias = Callable[[], Any]


class Report(NamedTuple):
    """What a rank has found, before it changes anything."""

    mismatches: list[str]
    # The differences that an object's own `load_state_dict` may accept.
    doubts: list[str]
    # The keys of the checkpoint that no rank's state has. Those at the top level are listed apart.
    left: list[str]
    left_at_top: list[str]
    # The keys that this rank gains, within a value that it replaces whole.
    gained: set[str]


class _Trial(NamedTuple):
    """An object whose state does not match the saved one, and which is asked to load it anyway."""

    path: str
    accessors: Accessors
    template: Any
    node: Node
    doubts: list[str]


def _replace(target: Any, value: Any, is_top: bool = False) -> Any:
    """Keeps containers, which others may refer to. A plain dict goes into one of any class."""
    if type(target) is list and type(value) is list:
        target[:] = value
    elif isinstance(target, dict) and isinstance(value, dict):
        if type(value) not in (dict, type(target)) and not is_top:
            return value
        items = {
            key: _replace(target.get(key), inner) if isinstance(inner, dict) else inner
            for key, inner in value.items()
        }
        target.clear()
        target.update(items)
        if type(value) is type(target) and getattr(value, "__dict__", value) is not value:
            classes.set_attributes(target, classes.attributes_of(value))
    elif (
        classes.is_record(target)
        and type(value) is type(target)
        and (is_top or _can_change(target))
    ):
        classes.set_attributes(target, classes.attributes_of(value))
    else:
        return value
    return target


def _can_change(record: Any) -> bool:
    return not getattr(getattr(record, "__dataclass_params__", None), "frozen", False)


def _with_values(target: Any, values: dict[Any, Any]) -> Any:
    """The container itself or, if it cannot change, another of its class."""
    children = children_of(target) or {}
    changed = {key: value for key, value in values.items() if children[key] is not value}
    if isinstance(target, list | MutableMapping):
        for key, value in changed.items():
            target[key] = value
    elif not changed:
        pass
    elif type(target) is tuple:
        return tuple(values.values())
    elif isinstance(target, tuple):
        return classes.make_subtype(
            tuple(values.values()), type(target), classes.attributes_of(target)
        )
    elif isinstance(target, Mapping):
        return {**target, **changed}
    else:
        classes.set_attributes(target, changed)
    return target


class Restorer:
    """Its methods are called in their order here; `paths` and the trials only where needed."""

    def __init__(self, state: Any) -> None:
        self._state = state
        # By the objects' ids. Asking twice may be slow, as it is under FSDP1.
        self._templates: dict[int, Any] = {}
        self._parameters: Parameters | None = None
        self._trials: list[_Trial] = []
        self._backups: list[tuple[Accessors, Any]] = []
        self._left_at_top: set[str] = set()
        self._at_end: list[_Finish] = []

    @collector_paused()
    def paths(self) -> set[str]:
        """The keys that this rank's state has a place for."""
        paths: set[str] = set()

        def walk(value: Any, path: str) -> None:
            value = unwrap(value)
            if accessors := accessors_of(value):
                template = self._template(value, accessors)
                members = is_optimizer(value) and members_of(value, template, self._named())
                paths.update(join(join(path, "state"), member.name) for member in members or ())
                value = None if members else template
            if not path or is_live(value):
                for key, inner in (children_of(value) or {}).items():
                    paths.add(join(path, key))
                    walk(inner, join(path, key))

        walk(self._state, "")
        return paths

    @collector_paused()
    def plan(self, loader: Loader, view: RankView) -> Report:
        """Changes nothing."""
        self._matching, self._view = Matching(loader, view), view
        self._finish = self._plan(self._state, loader.tree(), "")
        left = self._matching.left
        return Report(
            [*view.refusals.values(), *self._matching.mismatches],
            [doubt for trial in self._trials for doubt in trial.doubts],
            [path for path in left if path not in self._left_at_top],
            [path for path in left if path in self._left_at_top],
            view.kept,
        )

    def run_trials(self) -> list[str]:
        """Returns the mismatches, if an object refuses its state."""
        loader = self._matching.apart.loader
        loader.fill()
        for trial in self._trials:
            state = loader.build(trial.node)
            self._backups.append((trial.accessors, copy.deepcopy(trial.template)))
            try:
                trial.accessors.set(state)
            except Exception as error:
                return [*trial.doubts, f"{quoted(trial.path)} refuses that: {error!r}"]
        return []

    def undo_trials(self) -> None:
        for accessors, state in reversed(self._backups):
            try:
                accessors.set(state)
            except Exception as error:
                warnings.warn(f"an object did not take back its own state: {error!r}", stacklevel=1)

    def finish(self) -> None:
        self._backups.clear()
        self._matching.apart.loader.fill()
        self._matching.in_place.loader.fill()
        self._finish()
        for step in self._at_end:
            step()

    def _named(self) -> Parameters:
        if self._parameters is None:
            self._parameters = Parameters(self._state)
        return self._parameters

    def _template(self, value: Any, accessors: Accessors) -> Any:
        """Its state now. Asking a data loader for that would start it."""
        if id(value) not in self._templates and not is_data_loader(value):
            if is_module(value):
                with whole_on_every_rank(value):
                    self._templates[id(value)] = accessors.get()
            else:
                self._templates[id(value)] = accessors.get()
        return self._templates.get(id(value))

    def _plan(self, target: Any, node: Node, path: str) -> _Finish:
        matching = self._matching
        if is_tensor_or_shard(target) and is_live(target):
            return self._plan_tensor(target, node, path)
        if isinstance(target, PerRank):
            return self._plan_per_rank(target, node, path)
        is_top = not path and type(target) is dict and bool(target)
        if not (is_top or is_live(target)):
            return self._plan_replacement(target, self._view.resolve(node, path), path)
        if accessors := accessors_of(unwrap(target)):
            load = self._plan_stateful(unwrap(target), accessors, node, path)

            def finish() -> Any:
                load()
                return target

            return finish

        contents = self._view.contents(node, path)
        if kind_of(contents) == nodes.PICKLED:
            return self._plan_replacement(target, self._view.resolve(node, path), path)
        children = children_of(target) or {}
        saved = self._saved_children(target, contents, path)
        if saved is None:
            return lambda: target
        matching.mismatches += (matching.missing(join(path, k)) for k in children if k not in saved)
        for key in saved:
            if key not in children:
                matching.leave(join(path, key))
                if not path:
                    self._left_at_top.add(join(path, key))
        steps = {
            key: self._plan(value, saved[key], join(path, key))
            for key, value in children.items()
            if key in saved
        }
        return lambda: _with_values(target, {key: step() for key, step in steps.items()})

    def _saved_children(self, target: Any, node: Node, path: str) -> dict[Any, Node] | None:
        matching = self._matching
        if isinstance(target, list | tuple):
            elements = nodes.elements_of(node)
            if elements is not None and len(elements) == len(target):
                return dict(enumerate(elements))
            wanted = f"a {type(target).__name__} of {len(target)}"
        elif (entries := matching.entries(node, path)) is not None:
            return entries
        else:
            wanted = f"a {type(target).__name__}"
        matching.mismatches.append(matching.differs(path, matching.describe(node), wanted))
        return None

    def _built(self, loader: Loader, node: Node, path: str) -> _Finish:
        if type(node) is not tuple:
            return lambda: node
        loader.prepare(node, path)
        return lambda: loader.build(node)

    def _plan_replacement(self, target: Any, node: Node, path: str) -> _Finish:
        matching = self._matching
        if not path and kind_of(nodes.unwrapped(node)) != (
            "list" if isinstance(target, list) else "map"
        ):
            # Nothing holds the state, so nothing can take its place.
            what = f"a {type(target).__name__}"
            matching.mismatches.append(matching.differs(path, matching.describe(node), what))
        build = self._built(matching.in_place.loader, node, path)
        return lambda: _replace(target, build(), is_top=not path)

    def _plan_tensor(self, target: Any, node: Node, path: str) -> _Finish:
        matching = self._matching
        node = self._view.resolve(node, path, getattr(target, "requires_grad", False))
        if kind_of(node) == nodes.PICKLED:
            return self._plan_replacement(target, node, path)
        if difference := matching.difference(target, node, path):
            matching.mismatches.append(difference)
            return lambda: target
        return self._built(matching.in_place.loader, matching.in_place.bind(target, node), path)

    def _plan_stateful(
        self, target: Any, accessors: Accessors, node: Node, path: str
    ) -> Callable[[], object]:
        matching, template = self._matching, self._template(target, accessors)
        members = members_of(target, template, self._named()) if is_optimizer(target) else None
        if members is not None:
            matcher = OptimizerMatcher(matching, target, members, path)
            build = self._built(matching.in_place.loader, matcher.match(node, template), path)

            def finish() -> None:
                state = build()
                accessors.set(state)
                matcher.undo_casts(state)

            return finish

        binder, doubts = matching.apart, list[str]()
        if is_module(target) and isinstance(template, Mapping):
            binder, node, doubts = match_module(matching, target, template, node, path)
        elif is_instance(target, "torch.optim.lr_scheduler", "LRScheduler"):
            check_kind(matching, target, template, matching.entries(node, path) or {}, path)
            node = self._view.resolve(node, path)
        else:
            node = matching.fit(template, node, path, binder, doubts)
        build = self._built(binder.loader, node, path)
        if not doubts:
            return lambda: accessors.set(build())
        self._trials.append(_Trial(path, accessors, template, node, doubts))
        return lambda: None

    def _plan_per_rank(self, target: PerRank, node: Node, path: str) -> _Finish:
        view, node = self._view, self._view.pick(node, path)
        if kind_of(node) != nodes.PER_RANK:
            saved = self._matching.describe(node)
            self._matching.mismatches.append(self._matching.differs(path, saved, "a PerRank"))
            return lambda: target
        values, rank = node[1][0][1], view.rank or 0
        has_own = rank < len(values) and not _is_nobodys(values[rank])
        if len(values) != view.world_size or not has_own:
            if view.is_essential(node):
                view.refuse(
                    path, f"it holds weights or their like from each of {len(values)} ranks"
                )
            else:
                view.notices.append(
                    f"{quoted(path)} was saved by {len(values)} ranks, and is restored on "
                    f"{view.world_size}: each gets that of its number, or else keeps its own"
                )
        if not has_own:
            return lambda: target
        step = self._plan(target.value, values[rank], join(path, rank))

        def finish() -> PerRank:
            target.value = step()
            return target

        if isinstance(target, RNG):
            # Loading another object may draw random numbers.
            self._at_end.append(finish)
            return lambda: target
        return finish


def _is_nobodys(node: Node) -> bool:
    return kind_of(node) == nodes.BY_RANK and not any(Alternatives.of(node).holders)
