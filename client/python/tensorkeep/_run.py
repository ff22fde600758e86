"""The Run class, through which a training job saves and restores its checkpoints."""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any, SupportsFloat, SupportsIndex

from tensorkeep import _native, _notices
from tensorkeep._client import (
    LONG_RETRY_SECONDS,
    RETRY_SECONDS,
    Checkpoint,
    MetricPoint,
    connect,
    save_options,
)
from tensorkeep._estimate import Estimate, LookaheadEncoder
from tensorkeep._history import History, ResumePoint, policy_of
from tensorkeep._ranks.fingerprints import fingerprints_of
from tensorkeep._ranks.group import Ranks, require_same
from tensorkeep._ranks.merging import merge
from tensorkeep._ranks.offers import Offer, offer_of
from tensorkeep._ranks.planning import Planner
from tensorkeep._ranks.preemption import Preemption
from tensorkeep._ranks.restore import RestoreReport, restore
from tensorkeep._state.live.sizes import staged_bytes_of
from tensorkeep._state.live.walking import can_change_in_place
from tensorkeep._state.restore.loader import Loader, Part
from tensorkeep._state.restore.matching import Surgery
from tensorkeep._state.save.attachments import Files
from tensorkeep._state.save.encoder import Encoder
from tensorkeep._state.save.snapshot import Snapshot
from tensorkeep._transfer.background import BackgroundSaves, QueuedSave, named_error
from tensorkeep._transfer.outages import logging_outage
from tensorkeep._transfer.previous import Previous
from tensorkeep._transfer.saving import Save
from tensorkeep._watch import Watch
from tensorkeep.errors import Error, InputError, NotFoundError, UsageError


class Run:
    """Saves and restores a state: nested containers of tensors, plain values, and objects with
    `state_dict` and `load_state_dict`. For one thread.

    Under torch.distributed or jax.distributed, all ranks make the same calls, and get the same
    results and errors, unless `distributed` is false. The `keep` arguments become the job's
    retention policy with its first commit; a checkpoint stays if any of them keeps it, or the
    operator's policy for the run does. `keep_best` is a count and a metric. `store_as` maps globs
    over names to "bfloat16". A server that cannot be reached is waited for `retry_seconds`: by
    default 30 minutes in a background save or a watch, and one minute in any other call.

    With `delta`, a save sends and stores only differences, and this object keeps a copy of the last
    saved values in host memory. `base` is a checkpoint of the same project, such as a base model,
    for the first save to be stored against, unless the job has restored one of its own.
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
        delta: bool | None = None,
        base: str | Checkpoint | None = None,
        store_as: Mapping[str, Any] | None = None,
        reuse: bool = True,
        allow_pickle: bool = False,
        distributed: bool = True,
        retry_seconds: float | None = None,
    ) -> None:
        policy = policy_of(keep_last, keep_every, keep_best, higher_is_better)
        self._history = History.of_job(name, policy)
        self._kept_count = policy.last + policy.best if policy else 0
        self.name = self._history.run
        self._keep_every = policy.every if policy else 0
        # What the last `restore` loaded and left, or None if it found no checkpoint.
        self.last_restore: RestoreReport | None = None
        if retry_seconds is not None and not retry_seconds >= 0:
            raise UsageError(f"retry_seconds counts from 0, and this is {retry_seconds}")
        self._server = server
        self._retry_seconds = RETRY_SECONDS if retry_seconds is None else retry_seconds
        self._long_retry_seconds = LONG_RETRY_SECONDS if retry_seconds is None else retry_seconds
        self._options = functools.partial(
            save_options, compress=compress, delta=delta, store_as=store_as, reuse=reuse
        )
        self._options(base=base)  # Refuses a mistake now, and not at the first save.
        self._base, self._previous = base, Previous() if delta else None
        self._allow_pickle, self._distributed = allow_pickle, distributed
        self._planner, self._preemption = Planner(), Preemption()
        self._background = BackgroundSaves(self._long_retry_seconds)

    def __repr__(self) -> str:
        return f"<Run {self.name}{f' on {self._server}' if self._server else ''}>"

    @functools.cached_property
    def _client(self) -> _native.Client:
        return connect(self._server, self._retry_seconds, is_patient=True)

    @functools.cached_property
    def _patient_client(self) -> _native.Client:
        return connect(self._server, self._long_retry_seconds, is_patient=True)

    @functools.cached_property
    def _ranks(self) -> Ranks:
        return Ranks(self._distributed, self._long_retry_seconds)

    @functools.cached_property
    def _background_ranks(self) -> Ranks:
        return Ranks(self._distributed, self._long_retry_seconds, raises_own_errors=False)

    def _start_call(self) -> Ranks:
        """Waits for the background saves, and then for all ranks to arrive."""
        self.wait()
        self._ranks.meet(bool, len)
        return self._ranks

    def save(
        self,
        state: Any,
        step: SupportsIndex | None = None,
        *,
        metrics: Mapping[str, SupportsFloat] | None = None,
        notes: Mapping[str, object] | None = None,
        files: Files = (),
        wait: bool = True,
        overwrite: bool | None = None,
    ) -> Checkpoint | None:
        """Saves the state as it is now, at `step` or else the run's next.

        With `wait=False`, returns None once the values are copied. It first waits for the previous
        save, unless the server is away: this one then takes that one's place, with a warning, but
        never a `keep_every` milestone's. A failure is raised by the next call, or at exit; a `save`
        raises it only after doing its own work. Once `preempted` is true, every save waits.
        `notes` are kept as text. `files` are paths, such as a tokenizer's folder, which rank 0
        reads and which go beside the weights when the checkpoint is read as a model.

        After a restore of an older checkpoint, the first save supersedes the later ones. A step
        that exists is replaced, and goes to the trash, if this object saved it or has restored the
        whole of a checkpoint. `overwrite=True` replaces any step, and moves its tags to the new
        checkpoint; `overwrite=False` replaces none. Raises ConflictError if someone else has
        committed to the run, or rolled it back, since this object last restored or changed it.
        """
        ranks, background = self._ranks, self._background

        @functools.cache
        def encode() -> tuple[int | None, _native.SaveOptions, Snapshot]:
            number = None if step is None else operator.index(step)
            if number is not None and number < 0:
                raise UsageError(f"a step is not negative, and this is {number}")
            options = self._options(
                base=self._base,
                overwrite=bool(overwrite),
                metrics=metrics,
                notes=notes,
                world_size=ranks.size,
            )
            return (
                number,
                options,
                Encoder(ranks.rank, self._allow_pickle).take_snapshot(state, files),
            )

        def name() -> str:
            return self._history.name_of(encode()[0])

        is_urgent = self._preemption.is_due
        with background.cleared_for_save(ranks, name, may_queue=is_urgent or not wait) as clearance:
            number, options, snapshot = encode()
            label = f"the next step of {name()}" if number is None else name()
            is_queued = not wait or clearance.outage is not None
            client = self._patient_client if is_queued else self._client
            save = Save(snapshot, ranks, background.staging, copy=is_queued)
            senders = self._background_ranks if is_queued else ranks
            send = functools.partial(
                self._send, save, client, name(), options, overwrite is None, senders
            )
            if is_queued:
                background.submit(QueuedSave(label, save, client, send, self._is_milestone(number)))
        if is_queued:
            stored = background.wait() if is_urgent else None
            background.conclude(clearance)
            return stored
        stored, failure = None, None
        try:
            with logging_outage(self._client, self._retry_seconds):
                stored = send()
        except Error as error:
            failure = named_error(label, error)
        background.conclude(clearance, failure)
        return stored

    def _send(
        self,
        save: Save,
        client: _native.Client,
        name: str,
        options: _native.SaveOptions,
        replace: bool,
        ranks: Ranks,
    ) -> Checkpoint:
        stored = save.send(
            client, name, options, self._history, replace, self._planner, ranks, self._previous
        )
        self._base = None
        return stored

    def _is_milestone(self, step: int | None) -> bool:
        return step is not None and self._keep_every > 0 and step % self._keep_every == 0

    def wait(self) -> Checkpoint | None:
        """Waits for the background saves, and raises their failures. Returns the last checkpoint
        that they stored, unless an earlier call has waited for it."""
        return self._background.wait()

    def preempted(self) -> bool:
        """Whether any rank has had SIGTERM or SIGUSR1. Call it once in each step, on all ranks.

        It turns true on all of them in the same call: with several ranks, the second one after the
        signal. The first call installs the handlers, after which those signals no longer end the
        process; the job must save and exit by itself.
        """
        self._preemption.install_handlers()
        return self._preemption.poll(self._ranks)

    def restore(
        self,
        state: Any,
        version: int | str | Checkpoint | None = None,
        *,
        strict: bool = True,
        partial: bool = False,
        rename: Mapping[str, str] | Callable[[str], str] | None = None,
        cast: bool = False,
    ) -> int:
        """Loads a checkpoint into the state, in place, and returns its step.

        `version` is a step, a tag, "id:HEX" or "healthy". By default it is the latest that is
        neither marked bad nor damaged. For that and for "healthy", a run with no checkpoint gives
        0. It may also be a Checkpoint, or the name of another run's, such as "team/base@200".

        With `strict=False`, the state may lack keys at its top level. With `partial`, whatever does
        not match is left as it is, and is listed in a warning and in `last_restore`. `rename` maps
        the checkpoint's names to the state's, as {"old.": "new."} does. `cast` lets floating-point
        tensors take the state's dtypes.
        """
        ranks = self._start_call()
        history, own_version = self._history.locate(version)
        opened: list[Loader] = []

        def ask() -> str:
            if not can_change_in_place(state):
                raise UsageError(
                    f"a {type(state).__name__} cannot be changed in place; pass a dict"
                )
            if not isinstance(cast, bool):
                raise UsageError(f"`cast` is True or False, not {cast!r}; the state has the dtypes")
            return history.name_of(own_version)

        def open_checkpoint(point: ResumePoint) -> None:
            # The leader opens it first and closes it last, so its lease serves all.
            part = Part(ranks.rank, ranks.size, holds_lease=ranks.rank == 0)
            opened.append(Loader(self._client, point.name, self._allow_pickle, part=part))

        def resolve(names: list[str]) -> ResumePoint:
            require_same(names, "restores", "version")
            with logging_outage(self._client, self._retry_seconds):
                point = history.fetch(self._client, own_version, open_checkpoint)[0]
            if point.checkpoint is None and history is not self._history:
                raise NotFoundError(f"{history.run} has no checkpoint to start from")
            return point

        def loader_of(point: ResumePoint, chosen: Checkpoint) -> Loader:
            if not opened:
                open_checkpoint(point)
            if opened[0].checkpoint.id != chosen.id:
                raise InputError(f"{chosen.name} was replaced while the ranks opened it; try again")
            return opened[0]

        self.last_restore, staging = None, self._background.staging
        try:
            point = ranks.agree(ask, resolve)
            if point.checkpoint is None:
                self._history.record_restore(point)
                staging.prepare(staged_bytes_of(state, ranks.size), wait=True)
                return 0
            loader = functools.partial(loader_of, point, point.checkpoint)
            surgery = Surgery(strict, partial, rename, cast)
            report = self.last_restore = restore(state, point.checkpoint, loader, ranks, surgery)
        finally:
            for each in opened:
                each.close()
        if history is self._history:
            history.record_restore(point, report.is_whole)
            self._base = None
        else:
            self._history.record_restore_from(point.checkpoint)
        if report.is_whole:
            # The job has its state, so it does not wait for this.
            staging.prepare(point.checkpoint.logical_bytes // ranks.size, wait=False)
        elif partial:
            _notices.warn(str(report))
        return point.checkpoint.step

    def watch(
        self,
        *,
        after: str | Checkpoint | None = None,
        existing: bool = False,
        timeout: float | None = None,
    ) -> Watch:
        """Returns an iterator over the checkpoints that the run commits from now on, in order.

        With `existing`, it starts at the oldest that the run has. With `after`, a Checkpoint or its
        `cursor`, it goes on from that one. It ends once none has come for `timeout` seconds. Each
        checkpoint is held until the next is asked for. Those that wait are kept from retention too,
        unless a save needs their room; a warning then names what was missed.
        """
        if not isinstance(after, str | Checkpoint | None) or (after is not None and existing):
            raise UsageError("pass either `existing`, or `after` with a Checkpoint or its cursor")
        cursor = after.cursor if isinstance(after, Checkpoint) else after or ""
        ranks, client = self._start_call(), self._patient_client
        with logging_outage(client, self._long_retry_seconds):
            return Watch(client, ranks, self.name, cursor, existing, timeout)

    def estimate(self, state: Any) -> Estimate:
        """Estimates the space that the run needs, including optimizer state not yet allocated."""
        ranks = self._start_call()

        def describe() -> Offer:
            snapshot = LookaheadEncoder(ranks.rank, self._allow_pickle).take_snapshot(state)
            return offer_of(snapshot, fingerprints_of(snapshot.pieces, ranks.size))

        def ask(offers: list[Offer]) -> Estimate:
            options = self._history.options_for_estimate(self._options())
            with logging_outage(self._client, self._retry_seconds):
                answer = self._client.estimate(self.name, merge(offers).contents(), options)
            count = max(1, self._kept_count + 1 - len(self.checkpoints()))
            return Estimate(self.name, checkpoint_count=count, **answer)

        estimate = ranks.agree(describe, ask)
        self._background.staging.prepare(staged_bytes_of(state, ranks.size), wait=True)
        return estimate

    def checkpoints(self) -> list[Checkpoint]:
        """Lists the checkpoints in the order their saves began. One rank may call this alone."""
        return [Checkpoint(**info) for info in self._client.checkpoints(f"{self.name}@")]

    def metrics(self) -> list[MetricPoint]:
        """Lists the metrics of the run's checkpoints, including those that have been removed. One
        rank may call this alone."""
        return [MetricPoint(**fields) for fields in self._client.metrics(self.name)]

    def rollback(self, version: int | str) -> None:
        """Makes that checkpoint the latest. The later ones are superseded, until another
        rollback goes to one of them."""
        ranks = self._start_call()

        def roll_back(names: list[str]) -> None:
            require_same(names, "rolls back to", "version")
            self._history.roll_back(self._client, version)

        ranks.agree(lambda: self._history.name_of(version), roll_back)

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *_: object) -> None:
        self.wait()
