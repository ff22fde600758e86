"""Restores on all ranks. Either all succeed, or all refuse with their states unchanged."""

import dataclasses
import hashlib
from collections.abc import Callable, Container, Iterable
from typing import Any, NamedTuple

from tensorkeep import _notices
from tensorkeep._client import Checkpoint
from tensorkeep._ranks.group import Ranks
from tensorkeep._state.nodes import quoted
from tensorkeep._state.rank_resolver import RankResolver
from tensorkeep._state.restore.loader import Loader, WholeTreeNeededError
from tensorkeep._state.restore.matching import Missing, Surgery
from tensorkeep._state.restore.restorer import Report, Restorer
from tensorkeep.errors import MismatchError


@dataclasses.dataclass(frozen=True)
class RestoreReport:
    """What a restore loaded, and what it left, on all ranks together."""

    checkpoint: Checkpoint
    # The paths of the state that the checkpoint lacks. They keep their values.
    missing: list[str]
    # The paths of the checkpoint that the state lacks, or onto which `rename` has moved others.
    unexpected: list[str]
    # For each other value that was left as it was, its path and how it differs.
    mismatched: list[str]

    @property
    def is_whole(self) -> bool:
        return not (self.missing or self.unexpected or self.mismatched)

    def __str__(self) -> str:
        lists = {
            "not in the checkpoint": list(map(quoted, self.missing)),
            "not in the state": list(map(quoted, self.unexpected)),
            "different": self.mismatched,
        }
        lines = [f"{title}: {_notices.listed(items)}" for title, items in lists.items() if items]
        extent = "all" if self.is_whole else "part"
        return "\n  ".join([f"restored {extent} of {self.checkpoint.name}", *lines])


class _Verdict(NamedTuple):
    # What a partial restore, or one that is not strict, leaves.
    mismatches: list[str]
    unexpected: list[str]
    # The paths of the objects that need a trial on any rank, and whether all ranks listed the same.
    doubted: set[str]
    is_unanimous: bool
    unused_rules: list[str]


def _distinct(lists: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(line for each in lists for line in each))


def _judge(reports: list[Report], name: str, surgery: Surgery) -> _Verdict:
    taken = set[str]().union(*(report.taken for report in reports))
    within = [path for path in _distinct(r.unplaced for r in reports) if path not in taken]
    at_top = [path for path in _distinct(r.unplaced_at_top for r in reports) if path not in taken]
    mismatches = _distinct(report.mismatches for report in reports)
    unused_rules = sorted(set.intersection(*(report.unused_rules for report in reports)))

    refusals = _distinct(report.refusals for report in reports)
    # If no weights at all match, the names are wrong, and the job would train from scratch.
    if not (surgery.partial and any(report.loads_weights for report in reports)):
        unplaced = within + at_top if surgery.strict or surgery.partial else within
        refusals += [*mismatches, *(f"{quoted(path)}: not in the state" for path in unplaced)]
    if refusals:
        doubts = (lines for report in reports for lines in report.doubts.values())
        raise MismatchError(name, _distinct([refusals, *doubts, map(_unused, unused_rules)]))
    doubted = {path for report in reports for path in report.doubts}
    is_unanimous = all(report.doubts.keys() == doubted for report in reports)
    unexpected = within + at_top + _distinct(report.displaced for report in reports)
    return _Verdict(mismatches, unexpected, doubted, is_unanimous, unused_rules)


def _unused(rule: str) -> str:
    return f"{rule!r} in `rename` matches no name of the checkpoint"


def restore(
    state: Any, checkpoint: Checkpoint, opened: Callable[[], Loader], ranks: Ranks, surgery: Surgery
) -> RestoreReport:
    """Restores the state.

    1. If the ranks' states have different keys, as pipeline stages do, each learns the others'.
    2. Each rank matches its state with the checkpoint, and the leader checks all their reports.
    3. An object whose state does not match may still accept it. So every rank that has the object
       runs a trial load, and then gives the object its former state back.
    4. Followers fetch and check all they need, so that either all ranks change or none does.
    5. Each rank fills its tensors, and passes its objects their states.
    """
    name, restorer = checkpoint.name, Restorer(state, surgery)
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
        return _judge(reports, name, surgery)

    def judge_trials(outcomes: list[dict[str, list[str]]]) -> tuple[set[str], list[str]]:
        lines = _distinct(lines for each in outcomes for lines in each.values())
        if lines and not surgery.partial:
            raise MismatchError(name, lines)
        return {path for each in outcomes for path in each}, lines

    verdict, failed_trials = ranks.agree(match, judge), list[str]()
    if not verdict.is_unanimous:
        ranks.agree(lambda: match(verdict.doubted), judge)
    will_load = False
    try:
        if verdict.doubted:
            restorer.refused, failed_trials = ranks.agree(restorer.run_trials, judge_trials)
        if opened().updater:
            ranks.agree(restorer.fetch, len)
        will_load = True
    finally:
        if verdict.doubted:
            restorer.undo_trials(will_load)
    ranks.agree(restorer.finish, len)
    resolvers[-1].warn(name)
    for rule in verdict.unused_rules:
        _notices.warn(_unused(rule))
    missing = [line.path for line in verdict.mismatches if isinstance(line, Missing)]
    others = [line for line in verdict.mismatches if not isinstance(line, Missing)]
    return RestoreReport(checkpoint, missing, verdict.unexpected, others + failed_trials)


def _paths_elsewhere(restorer: Restorer, ranks: Ranks) -> set[str] | None:
    """Returns the paths that only other ranks' states have, or None if all have the same paths."""
    own: set[str] = set()

    def digest() -> bytes:
        own.update(restorer.paths())
        return hashlib.sha256(repr(sorted(own)).encode()).digest()

    if ranks.agree(digest, lambda digests: len(set(digests)) == 1):
        return None
    return ranks.agree(lambda: own, lambda each: set[str]().union(*each)) - own
