"""Restores on all ranks. Either all succeed, or all refuse with their states unchanged."""

import hashlib
from collections.abc import Callable, Container
from typing import Any, NamedTuple

from tensorkeep._ranks.group import Ranks
from tensorkeep._state.nodes import quoted
from tensorkeep._state.rank_resolver import RankResolver
from tensorkeep._state.restore.loader import Loader, WholeTreeNeededError
from tensorkeep._state.restore.restorer import Report, Restorer
from tensorkeep.errors import MismatchError


class _Verdict(NamedTuple):
    # Whether the ranks together restore the whole checkpoint.
    is_whole: bool
    # The paths of the objects that need a trial on any rank, and whether all ranks listed the same.
    doubted: set[str]
    is_unanimous: bool


def restore(
    state: Any, name: str, opened: Callable[[], Loader], ranks: Ranks, strict: bool
) -> bool:
    """Restores the state, and returns whether the ranks together restored the whole checkpoint.

    1. If the ranks' states have different keys, as pipeline stages do, each learns the others'.
    2. Each rank matches its state with the checkpoint, and the leader checks all their reports.
    3. An object whose state does not match may still accept it. So every rank that has the object
       runs a trial load, and then gives the object its former state back.
    4. Each rank fills its tensors, and passes its objects their states.
    """
    restorer = Restorer(state)
    elsewhere = _paths_elsewhere(restorer, ranks) if ranks.size > 1 else None
    resolvers: list[RankResolver] = []

    def match(doubted: Container[str] = ()) -> Report:
        loader = opened()
        saved_by = loader.checkpoint.world_size or 1
        resolvers.append(RankResolver(loader.entries, ranks.rank, ranks.size, saved_by, elsewhere))
        try:
            return restorer.match(loader, resolvers[-1], doubted)
        except WholeTreeNeededError:
            loader.open_whole()
            return match(doubted)

    def judge(reports: list[Report]) -> _Verdict:
        taken = set[str]().union(*(report.taken for report in reports))
        unplaced = [path for each in reports for path in each.unplaced if path not in taken]
        at_top = [path for each in reports for path in each.unplaced_at_top if path not in taken]
        mismatches = [line for report in reports for line in report.mismatches]
        mismatches += (f"{quoted(path)}: not in the state" for path in unplaced + at_top * strict)
        if mismatches:
            refuse([mismatches, *(lines for each in reports for lines in each.doubts.values())])
        doubted = {path for report in reports for path in report.doubts}
        return _Verdict(not at_top, doubted, all(each.doubts.keys() == doubted for each in reports))

    def refuse(mismatches: list[list[str]]) -> None:
        if lines := list(dict.fromkeys(line for each in mismatches for line in each)):
            raise MismatchError(name, lines)

    verdict = ranks.agree(match, judge)
    if not verdict.is_unanimous:
        ranks.agree(lambda: match(verdict.doubted), judge)
    if verdict.doubted:
        will_load = False
        try:
            ranks.agree(restorer.run_trials, refuse)
            will_load = True
        finally:
            restorer.undo_trials(will_load)
    ranks.agree(restorer.finish, len)
    resolvers[-1].warn(name)
    return verdict.is_whole


def _paths_elsewhere(restorer: Restorer, ranks: Ranks) -> set[str] | None:
    """Returns the paths that only other ranks' states have, or None if all have the same paths."""
    own: set[str] = set()

    def digest() -> bytes:
        own.update(restorer.paths())
        return hashlib.sha256(repr(sorted(own)).encode()).digest()

    if ranks.agree(digest, lambda digests: len(set(digests)) == 1):
        return None
    return ranks.agree(lambda: own, lambda each: set[str]().union(*each)) - own
