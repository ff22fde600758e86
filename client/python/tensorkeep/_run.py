"""The Run class, through which a training job saves and restores its checkpoints."""

import functools
import operator
from collections.abc import Mapping
from typing import Any, SupportsFloat, SupportsIndex

from tensorkeep import _native
from tensorkeep._client import RETRY_SECONDS, Checkpoint, connect, save_options
from tensorkeep._estimate import Estimate, LookaheadEncoder
from tensorkeep._history import History, ResumePoint, policy_of
from tensorkeep._ranks.fingerprints import fingerprints_of
from tensorkeep._ranks.group import Ranks, require_same
from tensorkeep._ranks.merging import merge
from tensorkeep._ranks.offers import Offer, offer_of
from tensorkeep._ranks.planning import Planner
from tensorkeep._ranks.restore import restore
from tensorkeep._state.live.sizes import staged_bytes_of
from tensorkeep._state.live.walking import can_change_in_place
from tensorkeep._state.restore.loader import Loader, Part
from tensorkeep._state.save.encoder import Encoder
from tensorkeep._transfer import background
from tensorkeep._transfer.saving import Save
from tensorkeep._transfer.staging import Staging
from tensorkeep.errors import InputError, UsageError


class Run:
    """Saves and restores a state: nested containers of tensors, plain values, and objects with
    `state_dict` and `load_state_dict`. For one thread.

    Under torch.distributed, all ranks make the same calls, and get the same results and errors,
    unless `distributed` is false. The `keep` arguments become the job's retention policy with its
    first commit; a checkpoint stays if any of them keeps it, or the operator's policy for the run
    does. `keep_best` is a count and a metric. `store_as` maps globs over names to "bfloat16". A
    lost server is waited for `retry_seconds`.
    """

    def __init__(
        self,
        name: str,
        *,
        server: str | None = None,
        keep_last: int | None = None,
        keep_every: int | None = None,
        keep_best: tuple[int, str] | None = None,
        higher_is_better: bool = False,
        compress: bool | None = None,
        store_as: Mapping[str, Any] | None = None,
        reuse: bool = True,
        allow_pickle: bool = False,
        distributed: bool = True,
        retry_seconds: float = RETRY_SECONDS,
    ) -> None:
        policy = policy_of(keep_last, keep_every, keep_best, higher_is_better)
        self._history = History.of_job(name, policy)
        self._kept_count = policy.last + policy.best if policy else 0
        self.name = self._history.run
        self._server, self._retry_seconds = server, retry_seconds
        self._options = functools.partial(
            save_options, compress=compress, store_as=store_as, reuse=reuse
        )
        self._allow_pickle, self._distributed = allow_pickle, distributed
        self._staging, self._planner = Staging(), Planner()
        self._pending: background.Background[Checkpoint] | None = None

    @functools.cached_property
    def _client(self) -> _native.Client:
        return connect(self._server, self._retry_seconds)

    @functools.cached_property
    def _ranks(self) -> Ranks:
        return Ranks(self._distributed)

    def save(
        self,
        state: Any,
        step: SupportsIndex | None = None,
        *,
        metrics: Mapping[str, SupportsFloat] | None = None,
        notes: Mapping[str, object] | None = None,
        wait: bool = True,
        overwrite: bool | None = None,
    ) -> Checkpoint | None:
        """Saves the state as it is now, at `step` or else the run's next.

        With `wait=False`, returns None once the values are copied. A failure is then raised by the
        next call, or at exit. `notes` are kept as text.

        After a restore of an older checkpoint, the first save supersedes the later ones. A step
        that exists is replaced, and goes to the trash, if this object saved it or has restored the
        whole of a checkpoint. `overwrite=True` replaces any step, and moves its tags to the new
        checkpoint; `overwrite=False` replaces none. Raises ConflictError if someone else has
        committed to the run, or rolled it back, since this object last restored or changed it.
        """
        self.wait()
        ranks = self._ranks
        try:
            number = None if step is None else operator.index(step)
            if number is not None and number < 0:
                raise UsageError(f"a step is not negative, and this is {number}")
            options = self._options(
                overwrite=bool(overwrite), metrics=metrics, notes=notes, world_size=ranks.size
            )
            snapshot = Encoder(ranks.rank, self._allow_pickle).take_snapshot(state)
        except Exception as error:
            # The other ranks are waiting for this one's snapshot, so send them the error.
            ranks.deal(functools.partial(_raise, error), list)
            raise
        name = self._history.name_of(number)
        save = Save(snapshot, ranks, self._staging, copy=not wait, name=name)
        send = functools.partial(
            save.send, self._client, name, options, self._history, overwrite is None, self._planner
        )
        if wait:
            return send()
        self._pending = background.Background(send)
        return None

    def wait(self) -> Checkpoint | None:
        """Waits for the save in the background, if there is one, and raises its failure."""
        if self._pending is None or not background.is_ours(self._pending):
            return None
        self._pending.wait()
        pending, self._pending = self._pending, None
        return pending.result()

    def restore(self, state: Any, version: int | str | None = None, *, strict: bool = True) -> int:
        """Loads a checkpoint into the state, in place, and returns its step.

        `version` is a step, a tag, "id:HEX" or "healthy". By default it is the latest that is
        neither marked bad nor damaged. For that and for "healthy", a run with no checkpoint gives
        0. With `strict=False`, the state may lack keys at its top level.
        """
        self.wait()
        ranks = self._ranks
        opened: list[Loader] = []

        def ask() -> str:
            if not can_change_in_place(state):
                raise UsageError(
                    f"a {type(state).__name__} cannot be changed in place; pass a dict"
                )
            return self._history.name_of(version)

        def open_checkpoint(point: ResumePoint) -> None:
            # The leader opens it first and closes it last, so its lease serves all.
            part = Part(ranks.rank, ranks.size, holds_lease=ranks.rank == 0)
            opened.append(Loader(self._client, point.name, self._allow_pickle, part=part))

        def resolve(names: list[str]) -> ResumePoint:
            require_same(names, "restores", "version")
            return self._history.fetch(self._client, version, open_checkpoint)[0]

        def loader_of(point: ResumePoint, chosen: Checkpoint) -> Loader:
            if not opened:
                open_checkpoint(point)
            if opened[0].checkpoint.id != chosen.id:
                raise InputError(f"{chosen.name} was replaced while the ranks opened it; try again")
            return opened[0]

        try:
            point = ranks.agree(ask, resolve)
            if point.checkpoint is None:
                self._history.record_restore(point)
                self._staging.prepare(staged_bytes_of(state, ranks.size), wait=True)
                return 0
            loader = functools.partial(loader_of, point, point.checkpoint)
            whole = restore(state, point.checkpoint.name, loader, ranks, strict)
        finally:
            for each in opened:
                each.close()
        self._history.record_restore(point, whole)
        if whole:
            # The job has its state, so it does not wait for this.
            self._staging.prepare(point.checkpoint.logical_bytes // ranks.size, wait=False)
        return point.checkpoint.step

    def estimate(self, state: Any) -> Estimate:
        """Estimates the space that the run needs, including optimizer state not yet allocated."""
        self.wait()
        ranks = self._ranks

        def describe() -> Offer:
            snapshot = LookaheadEncoder(ranks.rank, self._allow_pickle).take_snapshot(state)
            return offer_of(snapshot, fingerprints_of(snapshot.pieces, ranks.size))

        def ask(offers: list[Offer]) -> Estimate:
            options = self._history.options_for_estimate(self._options())
            answer = self._client.estimate(self.name, merge(offers).contents(), options)
            count = max(1, self._kept_count + 1 - len(self.checkpoints()))
            return Estimate(self.name, checkpoint_count=count, **answer)

        estimate = ranks.agree(describe, ask)
        self._staging.prepare(staged_bytes_of(state, ranks.size), wait=True)
        return estimate

    def checkpoints(self) -> list[Checkpoint]:
        """Lists the checkpoints in the order their saves began. One rank may call this alone."""
        return [Checkpoint(**info) for info in self._client.checkpoints(f"{self.name}@")]

    def rollback(self, version: int | str) -> None:
        """Makes that checkpoint the latest. The later ones are superseded, until another
        rollback goes to one of them."""
        self.wait()

        def roll_back(names: list[str]) -> None:
            require_same(names, "rolls back to", "version")
            self._history.roll_back(self._client, version)

        self._ranks.agree(lambda: self._history.name_of(version), roll_back)

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *_: object) -> None:
        self.wait()


def _raise(error: Exception) -> None:
    raise error
