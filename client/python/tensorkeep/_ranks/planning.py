"""Plans each save of several ranks, and reuses the last plan while the states keep their form.

Merging the ranks' offers takes time for each tensor of each rank. But its result depends only on
the offers' skeletons, and on which of the values and fingerprints are equal. While those stay the
same, as they do in a steady run, the ranks send only the values and the fingerprints, and the
server copies the shards from the last checkpoint.
"""

import contextlib
import dataclasses
import secrets
from collections.abc import Callable, Hashable
from typing import NamedTuple, TypeAlias

from tensorkeep import _native
from tensorkeep._ranks import skeletons
from tensorkeep._ranks.group import Ranks
from tensorkeep._ranks.merging import Merged, merge
from tensorkeep._ranks.offers import Offer, WriteTask
from tensorkeep._ranks.skeletons import Hole
from tensorkeep._state.live.gc_pause import gc_paused
from tensorkeep._state.nodes import Node, to_bytes
from tensorkeep.errors import NotFoundError

# Begins the upload of some contents, whose shards may be those of the checkpoint with this id.
Begin: TypeAlias = Callable[[_native.Contents, str], _native.Upload]


class _Update(NamedTuple):
    """What a rank sends for every save."""

    # The plan that the rank's last offer went into, or None if this one has another form.
    plan_id: str | None
    values: list[Node]
    fingerprints: list[bytes]


class _Numbering(NamedTuple):
    """Numbers all ranks' values and fingerprints, so that equal ones have equal numbers."""

    # By rank, the numbers of its values, and then those of its fingerprints.
    numbers: list[list[int]]
    # By number. A fingerprint's is None.
    values: list[Node]

    @classmethod
    def of(cls, updates: list[_Update], holes: list[list[Hole]]) -> "_Numbering":
        numbering = cls([], [])
        known: dict[Hashable, int] = {}

        def number_of(key: Hashable, value: Node = None) -> int:
            if (number := known.setdefault(key, len(known))) == len(numbering.values):
                numbering.values.append(value)
            return number

        for update, own_holes in zip(updates, holes, strict=True):
            own = [
                number_of(len(known) if hole.is_private else (hole.key, to_bytes(value)), value)
                for hole, value in zip(own_holes, update.values, strict=True)
            ]
            numbering.numbers.append(own + [number_of(each) for each in update.fingerprints])
        return numbering


@dataclasses.dataclass
class _Plan:
    id: str
    # By rank.
    holes: list[list[Hole]]
    numbers: list[list[int]]
    # Its tree is a skeleton.
    merged: Merged
    # The last upload that followed this plan, which may have been committed.
    upload_id: str = ""


class Planner:
    """One rank's memory of the last plan. Only the leader has the whole of it."""

    def __init__(self) -> None:
        self._plan: _Plan | None = None
        self._plan_id: str | None = None
        self._form: object = None
        self._tasks: list[WriteTask] = []

    def begin(
        self, ranks: Ranks, make_offer: Callable[[], Offer], begin: Begin
    ) -> tuple[str, list[WriteTask]]:
        """Has the leader begin an upload, and returns its id and what this rank must write."""
        own: list[tuple[Offer, list[Hole]]] = []
        updates: list[_Update] = []

        @gc_paused()
        def update() -> _Update:
            offer = make_offer()
            skeleton, holes, values = skeletons.split(offer.tree)
            own.append((offer._replace(tree=skeleton), holes))
            if (form := _form_of(own[0][0])) != self._form:
                self._form, self._plan_id = form, None
            pieces = (piece for each in offer.pieces.values() for piece in each)
            return _Update(self._plan_id, values, [p.fingerprint for p in pieces if p.fingerprint])

        def begin_as_before(received: list[_Update]) -> str | None:
            updates.extend(received)
            plan = self._plan
            if plan is None or any(each.plan_id != plan.id for each in updates):
                return None
            numbering = _Numbering.of(updates, plan.holes)
            return _follow(plan, numbering, begin) if numbering.numbers == plan.numbers else None

        def begin_anew(
            received: list[tuple[Offer, list[Hole]]],
        ) -> list[tuple[str, str, list[WriteTask]]]:
            holes = [each for _, each in received]
            numbering = _Numbering.of(updates, holes)
            offers = [
                offer._replace(tree=skeletons.renumbered(offer.tree, numbers))
                for (offer, _), numbers in zip(received, numbering.numbers, strict=True)
            ]
            merged = merge(offers)
            plan = _Plan(secrets.token_hex(8), holes, numbering.numbers, merged._replace(tasks=[]))
            self._plan, upload_id = plan, _follow(plan, numbering, begin)
            return [(upload_id, plan.id, tasks) for tasks in merged.tasks]

        upload_id = ranks.agree(update, begin_as_before)
        if upload_id is None:
            upload_id, self._plan_id, self._tasks = ranks.deal(own.pop, begin_anew)
        return upload_id, self._tasks


def _form_of(offer: Offer) -> object:
    """Returns all of an offer with a skeleton but its fingerprints, for comparison."""
    pieces = [
        [(p.piece, p.offset, p.shape, bool(p.fingerprint), p.can_write) for p in each]
        for each in offer.pieces.values()
    ]
    return to_bytes(offer.tree), list(offer.blobs.values()), pieces, offer.views, offer.sharded


def _follow(plan: _Plan, numbering: _Numbering, begin: Begin) -> str:
    """Begins an upload by the plan, with these values, and returns its id."""
    merged = plan.merged._replace(tree=skeletons.filled(plan.merged.tree, numbering.values))
    upload = None
    if plan.upload_id:
        with contextlib.suppress(NotFoundError):
            upload = begin(merged._replace(shards=[]).contents(), plan.upload_id)
    plan.upload_id = (upload or begin(merged.contents(), "")).id
    return plan.upload_id
