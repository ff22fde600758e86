"""One rank's part of a restore. The state changes only once the whole checkpoint has matched."""

import copy
import functools
import math
from collections.abc import Callable, Container, Mapping
from typing import Any, NamedTuple, TypeAlias

from tensorkeep._state import classes, nodes
from tensorkeep._state.alternatives import is_absent_rank
from tensorkeep._state.live.gc_pause import gc_paused
from tensorkeep._state.live.optimizers import could_be_state_of, optimizers_within, params_of
from tensorkeep._state.live.survey import Survey
from tensorkeep._state.live.walking import children_of, is_tensor_or_shard, restores_in_place
from tensorkeep._state.nodes import Node, join, kind_of, quoted
from tensorkeep._state.rank_resolver import RankResolver
from tensorkeep._state.restore import replacing
from tensorkeep._state.restore.loader import Loader, WholeTreeNeededError
from tensorkeep._state.restore.matching import MatchContext, Surgery
from tensorkeep._state.restore.module_matching import match_module, whole_on_every_rank
from tensorkeep._state.restore.object_matching import ObjectMatcher
from tensorkeep._state.restore.optimizer_matching import OptimizerMatcher, match_scheduler
from tensorkeep._state.restore.renaming import Renaming
from tensorkeep._state.restore.trials import Trial
from tensorkeep._state.stateful import (
    RNG,
    Accessors,
    PerRank,
    accessors_of,
    is_data_loader,
    is_module,
    is_optimizer,
    is_scheduler,
    unwrap,
)
from tensorkeep._state.tensors import assign, is_dense_tensor, is_tensor

# A step to run once the tensors are filled. It returns the object that takes its target's place.
_Finish: TypeAlias = Callable[[], Any]
# A dense tensor in a container, which needs no step if it is like the saved one: the tensor, its
# node, the container's path, the tensor's key, and the container's steps by key.
_DenseTensor: TypeAlias = tuple[Any, Node, str, Any, dict[Any, _Finish]]

_ABSENT = object()


class Report(NamedTuple):
    """What one rank found when it matched its state with the checkpoint."""

    mismatches: list[str]
    # The values that need other ranks than the job has. Even a partial restore refuses those.
    refusals: list[str]
    # For each object that needs a trial, by its path, the differences that call for one.
    doubts: dict[str, list[str]]
    # The saved paths that no rank's state has. Those at the top level are listed separately,
    # because `strict=False` allows them.
    unplaced: list[str]
    unplaced_at_top: list[str]
    # The paths that this rank restores, although another rank may report them as unplaced.
    taken: set[str]
    # The saved paths onto which `rename` has moved others.
    displaced: list[str]
    # False if the checkpoint has weights, and this rank loads none of them.
    loads_weights: bool
    # The keys of `rename` that matched no name.
    unused_rules: set[str]


class Restorer:
    """Restores one rank's state. Call `match`, then `run_trials` and `undo_trials` if there are
    doubts, and then `finish`. Only `finish` changes the state permanently."""

    def __init__(self, state: Any, surgery: Surgery) -> None:
        self._state, self._surgery = state, surgery
        # The paths of the objects that a partial restore leaves as they are, after a failed trial.
        self.refused: Container[str] = ()
        # Each stateful object and its current state, by the object's id. A second call of
        # `state_dict` may be slow, as it is under FSDP1.
        self._templates: dict[int, tuple[Any, Any]] = {}
        self._survey = Survey(state, self._template)

    @gc_paused()
    def paths(self) -> set[str]:
        """Returns the paths that this rank's state has."""
        paths: set[str] = set()

        def walk(value: Any, path: str, optimizers: list[Any]) -> None:
            value = unwrap(value)
            if accessors_of(value):
                optimizers = [value] if is_optimizer(value) else optimizers_within(value)
                value = self._template(value)
            if owners := [each for each in optimizers if could_be_state_of(each, value)]:
                for owner in owners:
                    for param in params_of(owner, value, self._survey):
                        paths.update(join(join(path, "state"), name) for name in param.names)
            elif (
                not path or restores_in_place(value) or (optimizers and type(value) in (dict, list))
            ):
                for key, inner in (children_of(value) or {}).items():
                    paths.add(join(path, key))
                    walk(inner, join(path, key), optimizers)

        walk(self._state, "", [])
        return paths

    @gc_paused()
    def match(self, loader: Loader, resolver: RankResolver, doubted: Container[str] = ()) -> Report:
        """Matches the state with the checkpoint. Changes nothing, and may be called again.

        The objects at the `doubted` paths get a trial even if they match.
        """
        context = MatchContext(loader, resolver, self._survey, self._match_nested, self._surgery)
        self._context, tree, displaced, unused_rules = context, loader.tree(), [], set()
        if self._surgery.rename is not None:
            renaming = Renaming(self._surgery.rename, tree, self._state, self._children_to_rename)
            tree, displaced, unused_rules = renaming.tree, renaming.displaced, renaming.unused_rules
        self._resolver, self._doubted = resolver, doubted
        self._trials: list[Trial] = []
        self._nested_steps: list[_Finish] = []
        self._generators: list[_Finish] = []
        self._top_keys: set[str] = set()
        self._seen: dict[int, Node] = {}
        self._is_within_per_rank = False
        # Stateful objects are matched first, then bare tensors, then replaced values. So shared
        # memory is bound for its object, and a replaced value can be tied to a live tensor.
        self._bare_tensors: list[Callable[[], None] | _DenseTensor] = []
        self._replacements: list[Callable[[], None]] = []
        self._finish = self._match(self._state, tree, "")
        bind_alike = context.in_place.bind_alike
        for step in (*self._bare_tensors, *self._replacements):
            if not isinstance(step, tuple):
                step()
                continue
            target, node, path, key, steps = step
            if not bind_alike(target, node):
                steps[key] = self._match_tensor(target, node, join(path, key))
        return Report(
            [*context.skipped, *context.mismatches],
            list(resolver.refusals.values()),
            {trial.path: trial.doubts.lines for trial in self._trials},
            [path for path in context.unplaced if path not in self._top_keys],
            [path for path in context.unplaced if path in self._top_keys],
            resolver.taken,
            displaced,
            not context.is_partial or self._loads_weights(loader),
            unused_rules,
        )

    def _loads_weights(self, loader: Loader) -> bool:
        """Counters and random generators do not count, since those match in any job."""
        weights = {
            n for n, e in loader.entries.items() if "float" in e.dtype and math.prod(e.shape) > 1
        }
        binders = self._context.in_place, self._context.into_new
        return not weights or any(weights & each.loader.requested_names() for each in binders)

    def _children_to_rename(self, value: Any) -> Mapping[Any, Any] | None:
        value = unwrap(value)
        if is_optimizer(value):
            return None
        return children_of(self._template(value) if accessors_of(value) else value)

    def run_trials(self) -> dict[str, list[str]]:
        """Runs every trial, and returns the mismatches of each object that refuses its state.

        It goes on after a refusal, since other ranks may wait for this one inside
        `load_state_dict`.
        """
        loader = self._context.into_new.loader
        loader.fill()
        outcomes = {trial.path: trial.run(loader.build(trial.node)) for trial in self._trials}
        return {path: lines for path, lines in outcomes.items() if lines}

    def undo_trials(self, will_load: bool) -> None:
        while self._trials:
            trial = self._trials.pop()
            trial.undo(will_load and trial.path not in self.refused)

    def fetch(self) -> None:
        """For a loader with an updater: gets all values, so that `finish` needs no server."""
        self._context.into_new.loader.fill()
        self._context.in_place.loader.fetch()

    def finish(self) -> None:
        self._context.into_new.loader.fill()
        self._context.in_place.loader.fill()
        for step in self._nested_steps:
            step()
        result = self._finish()
        if result is not self._state and is_tensor(self._state):
            assign(self._state, result.to_dense() if hasattr(result, "to_dense") else result)
        # Loading another object may draw random numbers, so the generators come last.
        for last in (*self._context.at_end, *self._generators):
            last()

    def _template(self, value: Any) -> Any:
        """Returns a stateful object's current state, or None if it is not available.

        A data loader is not asked, since that would start its iterator.
        """
        if id(value) not in self._templates:
            accessors, state = accessors_of(value), None
            assert accessors is not None
            if is_module(value):
                with whole_on_every_rank(value):
                    state = accessors.get()
            elif not is_data_loader(value):
                try:
                    state = accessors.get()
                except Exception:
                    # An object may have no state until it has started, or has loaded one.
                    if is_optimizer(value):
                        raise
            self._templates[id(value)] = value, state
        return self._templates[id(value)][1]

    def _match_nested(self, target: Any, node: Node, path: str) -> None:
        self._nested_steps.append(self._match(target, node, path))

    def _match(self, target: Any, node: Node, path: str) -> _Finish:
        if is_tensor_or_shard(target) and restores_in_place(target):
            return _defer(self._bare_tensors, lambda: self._match_tensor(target, node, path))
        if isinstance(target, PerRank):
            return self._match_per_rank(target, node, path)
        is_top = not path and ((type(target) is dict and bool(target)) or classes.is_record(target))
        if not (is_top or restores_in_place(target)):
            return _defer(self._replacements, lambda: self._match_replacement(target, node, path))
        if accessors := accessors_of(unwrap(target)):
            load = self._match_stateful(unwrap(target), accessors, node, path)

            def finish() -> Any:
                load()
                return target

            return finish
        if kind_of(self._resolver.contents(node, path)) == nodes.PICKLED:
            return _defer(self._replacements, lambda: self._match_replacement(target, node, path))
        return self._match_container(target, self._resolver.pick(node, path), path)

    def _match_container(self, target: Any, node: Node, path: str) -> _Finish:
        context, children = self._context, children_of(target) or {}
        saved = self._saved_children(target, self._resolver.contents(node, path), path)
        if saved is None:
            return lambda: target
        # A job may set further attributes on a dataclass as it runs.
        is_same_record = kind_of(node) == nodes.RECORD and node[1][1] == classes.name_of(
            type(target)
        )
        steps: dict[Any, _Finish] = {}
        for key, value in children.items():
            inner = saved.get(key, _ABSENT)
            if inner is _ABSENT:
                context.mismatches.append(context.describe_missing(join(path, key)))
            elif type(inner) is tuple and inner[0] == "tensor" and is_dense_tensor(value):
                self._bare_tensors.append((value, inner, path, key, steps))
            else:
                steps[key] = self._match(value, inner, join(path, key))
        for key, inner in saved.items():
            if key in children:
                continue
            place = join(path, key)
            if is_same_record and not self._resolver.belongs_elsewhere(inner, place):
                self._resolver.note_taken(inner, place)
                steps[key] = self._match(None, inner, place)
            else:
                context.note_unplaced(inner, place)
                if not path:
                    self._top_keys.add(place)
        attributes = self._match_attributes(target, node, path)
        is_repeated = id(target) in self._seen
        self._seen[id(target)] = node

        def finish() -> Any:
            changed = replacing.changed_values(target, {key: step() for key, step in steps.items()})
            # A container that appears at two paths cannot hold both saved values.
            result = replacing.with_values(
                copy.copy(target) if is_repeated and changed else target, changed
            )
            classes.set_attributes(result, {name: step() for name, step in attributes.items()})
            return result

        return finish

    def _match_attributes(self, target: Any, node: Node, path: str) -> dict[str, _Finish]:
        """Matches the attributes that a container subclass has beside its contents."""
        if kind_of(node) != nodes.SUBTYPE or node[1][1] != classes.name_of(type(target)):
            return {}
        live = classes.attributes_of(target)
        return {
            name: self._match(live.get(name), inner, join(path, name))
            for name, inner in (self._context.entries(node[1][2], path) or {}).items()
            if name not in classes.PSEUDO_ATTRIBUTES and not self._resolver.is_foreign(inner)
        }

    def _saved_children(self, target: Any, node: Node, path: str) -> dict[Any, Node] | None:
        context = self._context
        if isinstance(target, list | tuple):
            elements = nodes.elements_of(node)
            if elements is not None and len(elements) == len(target):
                return dict(enumerate(elements))
            wanted = f"a {type(target).__name__} of {len(target)}"
        elif (entries := context.entries(node, path)) is not None:
            return entries
        else:
            wanted = f"a {type(target).__name__}"
        context.mismatches.append(context.describe_difference(path, context.describe(node), wanted))
        return None

    def _match_replacement(self, target: Any, node: Node, path: str) -> _Finish:
        context, mismatch_count = self._context, len(self._context.mismatches)
        node = context.without_template(node, path, context.in_place)
        # The top-level container cannot be replaced, only refilled.
        kind = {"list": list, "map": dict}.get(kind_of(nodes.unwrapped(node)) or "", ())
        if not path and not isinstance(target, kind):
            what = f"a {type(target).__name__}"
            context.mismatches.append(
                context.describe_difference(path, context.describe(node), what)
            )
        if len(context.mismatches) > mismatch_count:
            return lambda: target
        build = _builder(context.in_place.loader, node, path)
        if not path:
            return lambda: replacing.fill(target, build())
        if not isinstance(target, dict | list) and not classes.is_record(target):
            return build
        # A container that appears at two paths cannot hold both saved values.
        if (first := self._seen.setdefault(id(target), node)) is not node and first != node:
            return build
        return lambda: replacing.replace(target, build())

    def _match_tensor(self, target: Any, node: Node, path: str) -> _Finish:
        context = self._context
        node = self._resolver.resolve(node, path, getattr(target, "requires_grad", False))
        if kind_of(node) == nodes.PICKLED:
            return _builder(context.in_place.loader, node, path)
        if difference := context.find_difference(target, node, path):
            context.mismatches.append(difference)
            return lambda: target
        if context.in_place.has_expanded_values(target, node):
            problem = f"{quoted(path)} is expanded, so it cannot be filled"
            if not path:
                context.mismatches.append(problem)
                return lambda: target
            self._resolver.notices.append(f"{problem}: a new tensor takes its place in the state")
        return _builder(context.in_place.loader, context.in_place.bind(target, node), path)

    def _match_stateful(
        self, target: Any, accessors: Accessors, node: Node, path: str
    ) -> Callable[[], object]:
        context, is_doubted = self._context, path in self._doubted
        node = self._resolver.pick(node, path, essential=is_optimizer(target))
        if kind_of(node) == nodes.STATE_OF:
            node = node[1][0]
        template: Any = self._template(target) if self._needs_template(target, node) else None
        binder, doubts, mismatch_count = context.into_new, None, len(context.mismatches)
        if is_optimizer(target) and could_be_state_of(target, template):
            # A partial restore may yet leave the optimizer as it is, so it must not fill its
            # tensors.
            binder = context.into_new if context.is_partial else context.in_place
            params = params_of(target, template, self._survey)
            node = OptimizerMatcher(context, binder, target, params, path).match(node, template)
        elif is_module(target) and isinstance(template, Mapping):
            binder, node, doubts = match_module(context, target, template, node, path, is_doubted)
        elif is_scheduler(target):
            node = match_scheduler(context, target, template or {}, node, path)
        else:
            matcher = ObjectMatcher(context, binder, target)
            node, doubts = matcher.match(template, node, path), matcher.doubts
        if context.is_partial and len(context.mismatches) > mismatch_count:
            context.skipped.append(f"{quoted(path)}: left as it was, as a whole")
            return lambda: None
        if doubts and (doubts.lines or is_doubted):
            self._trials.append(Trial(path, target, accessors, template, node, doubts))
        build = _builder(binder.loader, node, path)
        return lambda: None if path in self.refused else accessors.set(build())

    def _needs_template(self, target: Any, node: Node) -> bool:
        """Whether to ask the object for its current state. Inside a PerRank that is avoided if
        possible, since the object is often an iterator, which `state_dict` may start."""
        return (
            not self._is_within_per_rank
            or is_module(target)
            or is_optimizer(target)
            or is_scheduler(target)
            or bool(optimizers_within(target))
            or nodes.contains(node, {nodes.STATE_OF, nodes.PLACED})
        )

    def _match_per_rank(self, target: PerRank, node: Node, path: str) -> _Finish:
        resolver, node = self._resolver, self._resolver.pick(node, path)
        if kind_of(node) != nodes.PER_RANK:
            saved = self._context.describe(node)
            self._context.mismatches.append(
                self._context.describe_difference(path, saved, "a PerRank")
            )
            return lambda: target
        values, rank = node[1][0][1], resolver.rank or 0
        # In a rank's part of the tree, the list has only that rank's value.
        saved_by, own = (node[1][1], values) if node[1][1:] else (len(values), values[rank:][:1])
        has_own = bool(own) and not is_absent_rank(own[0])
        if saved_by != resolver.world_size or not has_own:
            if saved_by != len(values):
                raise WholeTreeNeededError
            has_parameters = is_module(target.value) and any(
                True for _ in target.value.parameters()
            )
            if has_parameters or resolver.holds_weights(node):
                resolver.refuse(path, f"it holds weights from each of {len(values)} ranks")
            else:
                resolver.notices.append(
                    f"{quoted(path)} was saved by {len(values)} ranks, and is restored on "
                    f"{resolver.world_size}: each gets that of its number, or else keeps its own"
                )
        if not has_own:
            return lambda: target
        before, self._is_within_per_rank = self._is_within_per_rank, True
        step = self._match(target.value, own[0], join(path, rank))
        self._is_within_per_rank = before

        def finish() -> PerRank:
            target.value = step()
            return target

        if isinstance(target, RNG):
            self._generators.append(finish)
            return lambda: target
        return finish


def _builder(loader: Loader, node: Node, path: str) -> _Finish:
    if type(node) is not tuple:
        return lambda: node
    loader.prepare(node, path)
    return functools.partial(loader.build, node)


def _defer(queue: list[Any], match: Callable[[], _Finish]) -> _Finish:
    """Queues a call of `match`, and returns a step that runs the step that the call will return."""
    matched: list[_Finish] = []
    queue.append(lambda: matched.append(match()))
    return lambda: matched[0]()
