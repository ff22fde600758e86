"""Tracks what a job knows about its run, and derives the terms on which the job may commit.

Run, the Trainer's callback, Lightning's plug-in and `dcp` all save through a History. The server
enforces the terms; save.proto describes them under `Job`.
"""

import contextlib
import dataclasses
import operator
import os
import secrets
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from tensorkeep import _native, _notices
from tensorkeep._client import Checkpoint
from tensorkeep.errors import NotFoundError, UsageError

T = TypeVar("T")

# Saves that belong to no object, such as `tk.save`, count as one job for the length of the process.
_PROCESS_TOKEN = secrets.token_hex(16)


class Policy(NamedTuple):
    """A retention policy. A count of 0 turns its rule off."""

    last: int
    every: int
    best: int
    metric: str
    higher_is_better: bool


def policy_of(
    keep_last: int | None = None,
    keep_every: int | None = None,
    keep_best: tuple[int, str] | None = None,
    higher_is_better: bool = False,
) -> Policy | None:
    best, metric = keep_best or (None, "")
    counts = [None if n is None else operator.index(n) for n in (keep_last, keep_every, best)]
    if any(count is not None and not 0 < count < 2**63 for count in counts):
        raise UsageError("keep_last, keep_every and keep_best count from 1")
    last, every, best = (count or 0 for count in counts)
    return Policy(last, every, best, metric, bool(higher_is_better)) if any(counts) else None


def run_of(name: str) -> str:
    """Returns the PROJECT/RUN of a checkpoint's or a run's name."""
    run = name.partition("@")[0]
    return run if "/" in run else f"default/{run}"


@dataclasses.dataclass(frozen=True)
class Terms:
    """The conditions of a save. The C++ client copies these fields, by name, into the request."""

    job_id: str
    conditional: bool = False
    head: str | None = None
    branch_from: str = ""
    must_advance: bool = False
    replace_own: bool = False
    replace_any: bool = False
    replace_tag_holder: bool = False
    policy: Policy | None = None
    abort_dead: bool = False
    parent: str = ""
    parent_id: str = ""


@dataclasses.dataclass(frozen=True)
class ResumePoint:
    """The checkpoint to restore, or None for a new run, and the run's head when it was chosen."""

    checkpoint: Checkpoint | None
    head: str | None
    # The name by which to open the checkpoint. It has the id, unless the server is too old for
    # that.
    name: str = ""


class History:
    """One job's position in a run's history. With several ranks, only the leader's is consulted."""

    def __init__(self, run: str, terms: Terms) -> None:
        self.run = run_of(run)
        self._terms, self._policy = terms, terms.policy
        self._restored_part = False
        self._server_is_old: bool | None = None
        self._warned_overruled = False
        self._own_ids: set[str] = set()
        self._own_names: set[str] = set()

    @classmethod
    def of_job(cls, run: str, policy: Policy | None = None, *, as_files: bool = False) -> "History":
        """Returns a history that commits only while nobody else changes the run.

        With `as_files`, each tag stands for a file, and a save to a tag replaces the checkpoint
        that has it.
        """
        if "@" in run:
            raise UsageError(f"{run!r} names a checkpoint; a run's name has no @")
        terms = Terms(
            secrets.token_hex(16),
            conditional=True,
            must_advance=True,
            replace_own=True,
            replace_tag_holder=as_files,
            policy=policy,
            abort_dead=True,
        )
        return cls(run, terms)

    @classmethod
    def unconditional(cls, name: str, *, abort_dead: bool = False) -> "History":
        return cls(name, Terms(_PROCESS_TOKEN, abort_dead=abort_dead))

    def name_of(self, version: int | str | None) -> str:
        return self.run if version is None else f"{self.run}@{str(version).removeprefix('@')}"

    def locate(self, source: int | str | Checkpoint | None) -> tuple["History", int | str | None]:
        """Splits what a job asks to restore into the history of its run, which may be this one, and
        a version. A name with "/" or "@" in it starts with a run."""
        if isinstance(source, Checkpoint):
            source = source.name_by_id
        if not isinstance(source, str) or source.startswith("@") or not {"/", "@"} & set(source):
            return self, source
        version = source.partition("@")[2] if "@" in source else None
        return self if run_of(source) == self.run else History.unconditional(source), version

    def checkpoints(self, client: _native.Client) -> list[Checkpoint]:
        """Lists the run's checkpoints, the oldest first, including the superseded ones."""
        return [Checkpoint(**info) for info in client.checkpoints(f"{self.run}@")]

    def look_up(self, client: _native.Client, version: int | str) -> Checkpoint | None:
        """Returns the checkpoint with this step or tag, if there is one, and warns of nothing."""
        try:
            [info] = client.checkpoints(self.name_of(version))
        except NotFoundError:
            return None
        return Checkpoint(**info)

    def find(self, client: _native.Client, version: int | str | None = None) -> ResumePoint:
        """Chooses the checkpoint to restore: by default, the latest that is neither marked bad nor
        damaged. Warns of any that it skips, and of NaN or new Inf in the chosen one."""
        if self._is_old_server(client):
            return self._find_on_old_server(client, version)
        info, head, passed_over = client.resume_point(self.name_of(version))
        if info is None:
            return ResumePoint(None, head)
        chosen = Checkpoint(**info)
        if passed_over:
            _notices.warn_passed_over(chosen, [Checkpoint(**each) for each in passed_over])
        _notices.warn_if_not_finite(client, chosen)
        return ResumePoint(chosen, head, chosen.name_by_id)

    def fetch(
        self, client: _native.Client, version: int | str | None, fetch: Callable[[ResumePoint], T]
    ) -> tuple[ResumePoint, T | None]:
        """Finds a checkpoint and, if there is one, calls `fetch`, which opens it."""
        # Until the checkpoint is open, retention can remove it at a running job's next commit.
        for _ in range(3):
            point = self.find(client, version)
            with contextlib.suppress(NotFoundError):
                return point, fetch(point) if point.checkpoint else None
        return point, fetch(point)

    def record_restore(self, point: ResumePoint, whole: bool = True) -> None:
        """Updates the terms after a restore. A job that restored the whole checkpoint continues
        from it. A job that restored a part may only add steps above the run's highest."""
        # Another job may have set its own policy meanwhile.
        self._change(head=point.head, policy=self._policy)
        if point.checkpoint is None:
            return
        self._restored_part = not whole
        self._change(
            branch_from=point.checkpoint.id if whole else "",
            must_advance=not whole,
            replace_any=whole,
        )
        self.descend_from(point.checkpoint)
        if whole:
            self._own_names.add(point.checkpoint.name)

    def record_restore_from(self, parent: Checkpoint) -> None:
        """Updates the terms after a restore from another run. What the job saves next does not
        continue any checkpoint of its own run, so it may only add steps above the highest."""
        self._change(branch_from="", must_advance=True, replace_any=False)
        self.descend_from(parent)

    def branch_after(self, client: _native.Client, base: Checkpoint) -> None:
        """Makes the job's first commit supersede the checkpoints after `base`. This is for a job
        that has restored a state of this run that the server does not have."""
        head = None if self._is_old_server(client) else client.resume_point(base.name_by_id)[1]
        self._restored_part = False
        self._change(
            head=head,
            policy=self._policy,
            branch_from=base.id,
            must_advance=False,
            replace_any=True,
        )

    def descend_from(self, parent: Checkpoint) -> None:
        self._change(parent=parent.name, parent_id=parent.id)

    def roll_back(self, client: _native.Client, version: int | str) -> None:
        head, removed = client.rollback(self.name_of(version), self._job_id())
        self._change(head=head, branch_from="", policy=self._policy)
        _notices.log_removed(removed, self._own_ids)

    def options_for_save(
        self, client: _native.Client, name: str, options: _native.SaveOptions, replace: bool = True
    ) -> _native.SaveOptions:
        """Returns the options with this job's terms added. If `replace` is false, an existing step
        is replaced only if the options say `overwrite`."""
        terms = dataclasses.replace(self._terms, job_id=self._job_id())
        if not replace:
            terms = dataclasses.replace(terms, replace_own=False, replace_any=False)
        options = options.with_terms(terms)
        if terms.abort_dead and self._is_old_server(client):
            options.overwrite |= terms.replace_own and name in self._own_names
            options.abort_older = not self._own_ids
        return options

    def options_for_estimate(self, options: _native.SaveOptions) -> _native.SaveOptions:
        return options.with_terms(self._terms)

    def record_commit(self, client: _native.Client, result: dict[str, Any]) -> Checkpoint:
        """Updates the terms after a commit, logs what it removed, and returns the checkpoint."""
        checkpoint, policy = Checkpoint(**result["checkpoint"]), self._terms.policy
        self._own_ids.add(checkpoint.id)
        self._change(
            head=checkpoint.id, branch_from="", must_advance=self._restored_part, policy=None
        )
        self.descend_from(checkpoint)
        if self._server_is_old:
            self._own_names.add(checkpoint.name)
            self._tidy_on_old_server(client, policy)

        if result["superseded_count"]:
            _notices.log_branched(
                checkpoint, result["superseded_count"], result["former_latest_id"]
            )
        _notices.log_removed(result["removed"], self._own_ids)
        if result["overruling_policy"] and self._terms.conditional and not self._warned_overruled:
            self._warned_overruled = True
            _notices.warn_overruled(self.run, result["overruling_policy"])
        return checkpoint

    def retag(
        self,
        client: _native.Client,
        checkpoint: Checkpoint,
        add: Sequence[str] = (),
        remove: Sequence[str] = (),
    ) -> None:
        """Changes a checkpoint's tags. A tag that is added leaves the checkpoint that had it."""
        name = self.exact_name(client, checkpoint)
        _, removed = client.label(name, add_tags=add, remove_tags=remove)
        _notices.log_removed(removed, self._own_ids)

    def discard(self, client: _native.Client, checkpoint: Checkpoint) -> None:
        """Moves a checkpoint to the trash, unless it is gone already."""
        with contextlib.suppress(NotFoundError):
            removed = client.delete(self.exact_name(client, checkpoint))
            _notices.log_removed(removed, self._own_ids)

    def exact_name(self, client: _native.Client, checkpoint: Checkpoint) -> str:
        """Names a checkpoint by its id, if the server knows ids."""
        return checkpoint.name if self._is_old_server(client) else checkpoint.name_by_id

    def rotate_out(self, client: _native.Client, tag: str) -> None:
        """Removes the checkpoint with this tag, if any, as part of a trainer's own rotation."""
        with contextlib.suppress(NotFoundError):
            removed = client.delete(self.name_of(tag), rotation=True)
            _notices.log_removed(removed, self._own_ids, by_request=True)

    def _job_id(self) -> str:
        """Returns the id by which the server tells this job from others.

        A copy or a fork of a History counts as another job. Lightning's is the exception, because
        Lightning hands its plug-in to the processes that it starts, and goes on using it
        afterwards.
        """
        if self._terms.replace_tag_holder:
            return self._terms.job_id
        return f"{self._terms.job_id}-{os.getpid()}-{id(self) if self._terms.conditional else 0}"

    def _change(self, **changes: Any) -> None:
        self._terms = dataclasses.replace(self._terms, **changes)

    def _is_old_server(self, client: _native.Client) -> bool:
        if self._server_is_old is None:
            self._server_is_old = not client.keeps_history()
            if self._server_is_old and self._terms.conditional:
                _notices.warn_old_server(self.run)
        return self._server_is_old

    def _find_on_old_server(self, client: _native.Client, version: int | str | None) -> ResumePoint:
        try:
            [info] = client.checkpoints(self.name_of("latest" if version is None else version))
        except NotFoundError:
            if version is not None:
                raise
            return ResumePoint(None, None)
        return ResumePoint(Checkpoint(**info), None, info["name"])

    def _tidy_on_old_server(self, client: _native.Client, policy: Policy | None) -> None:
        """Applies the policy and deletes replaced files, which an old server does not do."""
        if policy:
            client.retain(self.run, policy)
        if self._terms.replace_tag_holder:
            for checkpoint in self.checkpoints(client):
                if checkpoint.id in self._own_ids and not checkpoint.tags:
                    client.delete(checkpoint.name)
