"""The checkpoints of one training job."""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any, SupportsFloat, SupportsIndex

from tensorkeep import _background, _native
from tensorkeep._client import RETRY_SECONDS, Checkpoint, connect, save_options
from tensorkeep._estimate import Estimate, LookaheadEncoder
from tensorkeep._loading import Loader
from tensorkeep._ranks import Ranks
from tensorkeep._restoring import Restorer
from tensorkeep._saving import Save
from tensorkeep._sharing import Offer, merge, offer_of, share_of
from tensorkeep._snapshot import Encoder
from tensorkeep._staging import Staging
from tensorkeep._stateful import PerRank, accessors_of
from tensorkeep._tensors import is_tensor
from tensorkeep.errors import InputError, NotFoundError, UsageError


class Run:
    """Saves and restores a state: nested containers of tensors, plain values, and objects with
    `state_dict` and `load_state_dict`. For one thread.

    Under torch.distributed, all ranks make the same calls, and get the same results and errors,
    unless `distributed` is false. The `keep` arguments replace the run's retention policy at its
    first save; a checkpoint stays if any of them keeps it. `keep_best` is a count and a metric.
    `store_as` maps globs over names to "bfloat16". A lost server is waited for `retry_seconds`.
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
        if "@" in name:
            raise UsageError(f"{name!r} names a checkpoint; a run's name has no @")
        counts = keep_last, keep_every, keep_best and keep_best[0]
        if any(count is not None and count < 1 for count in counts):
            raise UsageError("keep_last, keep_every and keep_best count from 1")
        self.name = name if "/" in name else f"default/{name}"
        self._server, self._retry_seconds = server, retry_seconds
        self._policy = (keep_last or 0, keep_every or 0, *(keep_best or (0, "")), higher_is_better)
        self._options = functools.partial(
            save_options, compress=compress, store_as=store_as, reuse=reuse
        )
        self._allow_pickle, self._distributed = allow_pickle, distributed
        self._staging = Staging()
        self._pending: _background.Background[Checkpoint] | None = None
        self._has_restored = False
        self._saved_steps: set[int] = set()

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
        wait: bool = True,
        overwrite: bool | None = None,
    ) -> Checkpoint | None:
        """Saves the state as it is now, at `step` or else the run's next.

        With `wait=False`, returns None once the values are copied. A failure is then raised by the
        next call, or at exit. A step that exists is replaced if this object saved it or has
        restored a checkpoint, unless `overwrite` says otherwise. The first save aborts the run's
        other uploads, which a job that was killed leaves behind.
        """
        self.wait()
        if step is not None and (step := operator.index(step)) < 0:
            raise UsageError(f"a step is not negative, and this is {step}")
        ranks = self._ranks
        try:
            options = self._options(
                overwrite=self._has_restored or step in self._saved_steps
                if overwrite is None
                else overwrite,
                abort_older=not self._saved_steps,
                metrics=metrics,
            )
            snapshot = Encoder(ranks.rank, self._allow_pickle).take(state)
            save = Save(snapshot, ranks, self._staging, copy=not wait)
        except Exception as error:
            # The other ranks expect this one's snapshot.
            ranks.agree(functools.partial(_raise, error), list)
            raise
        client, name = self._client, self.name if step is None else f"{self.name}@{step}"

        def send() -> Checkpoint:
            checkpoint = save.send(client, name, options, self._set_policy)
            self._saved_steps.add(checkpoint.step)
            return checkpoint

        if wait:
            return send()
        self._pending = _background.Background(send)
        return None

    def wait(self) -> Checkpoint | None:
        """Waits for the save in the background, if there is one, and raises its failure."""
        if self._pending is None or not _background.is_ours(self._pending):
            return None
        self._pending.wait()
        pending, self._pending = self._pending, None
        return pending.result()

    def restore(self, state: Any, version: int | str | None = None, *, strict: bool = True) -> int:
        """Loads a checkpoint into the state, in place, and returns its step.

        `version` is a step, a tag or "healthy". By default it is the latest, and a run that has
        none gives 0. With `strict=False`, the state may lack keys at its top level.
        """
        self.wait()
        if not (
            isinstance(state, dict | list | PerRank) or is_tensor(state) or accessors_of(state)
        ):
            raise UsageError(f"a {type(state).__name__} cannot be changed in place; pass a dict")
        ranks = self._ranks
        opened: list[Loader] = []
        planned: list[Callable[[], None]] = []

        def resolve(_: object) -> Checkpoint | None:
            try:
                opened.append(Loader(self._client, self._name_of(version), self._allow_pickle))
            except NotFoundError:
                if version is not None:
                    raise
            return opened[0].checkpoint if opened else None

        def plan(chosen: Checkpoint) -> None:
            if not opened:
                opened.append(Loader(self._client, chosen.name, self._allow_pickle))
            if opened[0].checkpoint.id != chosen.id:
                raise InputError(f"{chosen.name} was replaced while the ranks opened it; try again")
            planned.append(Restorer(opened[0], ranks, strict).plan(state))

        try:
            checkpoint = ranks.agree(lambda: None, resolve)
            if checkpoint is None:
                return 0
            ranks.agree(functools.partial(plan, checkpoint), len)
            ranks.agree(planned[0], len)
        finally:
            for loader in opened:
                loader.close()
        self._has_restored = True
        return checkpoint.step

    def estimate(self, state: Any) -> Estimate:
        """What the run's checkpoints will take, with the state that optimizers have yet to make."""
        self.wait()
        ranks = self._ranks

        def describe() -> Offer:
            snapshot = LookaheadEncoder(ranks.rank, self._allow_pickle).take(state)
            return offer_of(snapshot, share_of(snapshot, ranks.rank, ranks.size), ranks.rank)

        def ask(offers: list[Offer]) -> Estimate:
            answer = self._client.estimate(self.name, merge(offers)[1], self._options())
            if not self._saved_steps:
                uploads = self._client.uploads(self.name.partition("/")[0])
                answer["available_bytes"] += sum(
                    size for name, size in uploads if name.startswith(f"{self.name}@")
                )
            kept = self._policy[0] + self._policy[2]
            count = max(1, kept + 1 - len(self.checkpoints()))
            return Estimate(self.name, checkpoint_count=count, **answer)

        return ranks.agree(describe, ask)

    def checkpoints(self) -> list[Checkpoint]:
        """In the order in which their saves began. One rank may call this alone."""
        return [Checkpoint(**info) for info in self._client.checkpoints(f"{self.name}@")]

    def rollback(self, version: int | str) -> None:
        """Makes that checkpoint the latest. The later ones are superseded."""
        self.wait()
        self._ranks.agree(lambda: None, lambda _: self._client.rollback(self._name_of(version)))

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *_: object) -> None:
        self.wait()

    def _name_of(self, version: int | str | None) -> str:
        return self.name if version is None else f"{self.name}@{str(version).removeprefix('@')}"

    def _set_policy(self) -> None:
        if any(self._policy[:3]) and not self._saved_steps:
            self._client.retain(self.name, *self._policy)


def _raise(error: Exception) -> None:
    raise error
