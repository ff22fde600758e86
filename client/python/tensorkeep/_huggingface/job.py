"""Tracks which checkpoint a Trainer resumed from, and stores its folders. Only rank 0 stores."""

import os
from pathlib import Path
from typing import Any

from tensorkeep import _native, _notices
from tensorkeep._client import Checkpoint, connect, save_options
from tensorkeep._history import History, ResumePoint, policy_of
from tensorkeep._huggingface import folders
from tensorkeep._huggingface.best import BestKeeper
from tensorkeep._huggingface.options import Options
from tensorkeep._huggingface.pulls import Puller
from tensorkeep._huggingface.secrets import without_secrets
from tensorkeep.errors import InputError


class Job:
    def __init__(
        self, name: str, server: str | None, keep_last: int | None, compress: bool | None
    ) -> None:
        self._server, self._compress, self._policy = server, compress, policy_of(keep_last)
        self._history, self._best = History.of_job(name, self._policy), BestKeeper(keep_last)
        # The step of the checkpoint that the job last resumed from or stored.
        self.stored_step: int | None = None
        self._has_committed = False
        # A later checkpoint that the first commit cannot supersede, and that is discarded after it.
        self._left_behind: Checkpoint | None = None

    @property
    def _client(self) -> _native.Client:
        return connect(self._server)

    def resume(self, version: int | str | None, puller: Puller) -> Path | None:
        def pull(point: ResumePoint) -> Path:
            assert point.checkpoint is not None
            return puller.pull_for_resume(point.name, point.checkpoint.id)

        point, folder = self._history.fetch(self._client, version, pull)
        self._history.record_restore(point)
        self.stored_step = point.checkpoint.step if point.checkpoint else None
        return folder

    def begin(self, options: Options, step: int, log: list[Any], puller: Puller) -> None:
        """Sets the terms for a Trainer that starts at this step. Raises InputError if its training
        does not continue the run's."""
        if step == self.stored_step:
            return
        if self.stored_step is not None and not self._has_committed:
            # The Trainer was not given the folder that `resume` returned.
            self._history = History.of_job(self._history.run, self._policy)
        self.stored_step = None
        stored = self._history.look_up(self._client, step)
        if step == 0:
            self._begin_anew(options)
        elif stored and not folders.contradicts(log, step, stored.metrics):
            self._history.record_restore(self._history.find(self._client, step))
            self.stored_step = step
        else:
            self._begin_from_unstored(step, log, puller)

    def candidates_for_best(self, step: int) -> list[str]:
        """Names the checkpoints at this step, of which all but the first are superseded."""
        found = [each for each in self._history.checkpoints(self._client) if each.step == step]
        found.sort(key=lambda each: each.superseded)
        return [self._history.exact_name(self._client, each) for each in found]

    def adopt_best(self, name: str | None, folder: Path, args: Any, options: Options) -> None:
        """Protects the best checkpoint of the state that the Trainer resumed from. `name` is None
        if only the disk has it, as when the job ran without the callback before."""
        if name is not None:
            checkpoint = self._history.look_up(self._client, name.partition("@")[2])
        else:
            state = folders.saved_state(folder)
            # Pushed after later steps, the folder would become the run's latest checkpoint.
            if any(each.step >= state["global_step"] for each in self._unsuperseded()):
                _notices.warn(f"the best checkpoint is only in {folder}, and not on the server")
                return
            checkpoint = self._push(
                folder,
                state["global_step"],
                state["log_history"],
                args,
                options,
                from_earlier_job=True,
            )
        if checkpoint is not None:
            self._best.protect(self._client, self._history, checkpoint)

    def store(self, args: Any, state: Any, options: Options) -> None:
        """Pushes the folder that the Trainer has just saved."""
        step, client = state.global_step, self._client
        folder = folders.folder_at(options.output_dir, step)
        if not folder.exists():
            _notices.warn(
                f"{folder} is not stored, since it was deleted as soon as it was written; "
                "save_total_limit does that when output_dir holds later steps of an earlier job"
            )
            return
        best_step = folders.step_of(folders.saved_state(folder).get("best_model_checkpoint"))
        # A step that is evaluated after its save is named as the best only by the next save.
        # Protect it first, since retention could remove it at that save's commit.
        if best_step not in (None, step, self._best.step) and (
            earlier := self._history.look_up(client, str(best_step))
        ):
            self._best.protect(client, self._history, earlier)
        checkpoint = self._push(folder, step, state.log_history, args, options)
        if best_step == step:
            self._best.protect(client, self._history, checkpoint)
        self._best.release_others(client, self._history)
        self._discard_left_behind()

    def _push(
        self,
        folder: Path,
        step: int,
        log: list[Any],
        args: Any,
        options: Options,
        from_earlier_job: bool = False,
    ) -> Checkpoint:
        client, name = self._client, self._history.name_of(step)
        saving = save_options(
            compress=self._compress,
            metrics=folders.metrics_at(step, log),
            world_size=options.world_size,
        )
        saving = self._history.options_for_save(client, name, saving)
        with without_secrets(folder, args, from_earlier_job) as cleaned:
            result = client.push(os.fsencode(cleaned), name, saving)
        self.stored_step, self._has_committed = step, True
        return self._history.record_commit(client, result)

    def _unsuperseded(self) -> list[Checkpoint]:
        return [each for each in self._history.checkpoints(self._client) if not each.superseded]

    def _begin_anew(self, options: Options) -> None:
        if self._has_committed or options.first_save is None:
            return
        highest = max((each.step for each in self._unsuperseded()), default=-1)
        if options.first_save <= highest:
            raise InputError(
                f"{self._history.run} has reached step {highest}, and this Trainer starts from 0; "
                "pass it the folder that resume() returns, or give a new run a new name"
            )

    def _begin_from_unstored(self, step: int, log: list[Any], puller: Puller) -> None:
        """Sets the terms for a Trainer that resumes from a folder that the run does not have."""
        unsuperseded = self._unsuperseded()
        earlier = [each for each in unsuperseded if each.step < step]
        later = [each for each in unsuperseded if each.step > step]
        if not later:
            return
        successor = next((each for each in later if not each.damaged), later[0])
        successor_name = self._history.exact_name(self._client, successor)
        if not folders.leads_to(log, puller.state_of(successor_name).get("log_history")):
            raise InputError(
                f"this Trainer resumes from step {step} of other training than led to "
                f"{successor.name}; pass it the folder that resume() returns, or give a new run a "
                "new name"
            )
        # A branch supersedes what follows its base, so with no earlier base one checkpoint remains.
        self._history.branch_after(self._client, earlier[-1] if earlier else later[0])
        self._left_behind = None if earlier else later[0]

    def _discard_left_behind(self) -> None:
        left, self._left_behind = self._left_behind, None
        if left is not None and any(
            each.id == left.id and not each.tags for each in self._unsuperseded()
        ):
            self._history.discard(self._client, left)
