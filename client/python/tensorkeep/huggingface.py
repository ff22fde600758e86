"""Checkpoints of the Hugging Face Trainer. docs/trainers.md is the guide.

callback = tensorkeep.huggingface.Callback("team/bert", keep_last=3)
trainer = Trainer(..., callbacks=[callback])
trainer.train(resume_from_checkpoint=callback.resume(trainer.args.output_dir))
"""

import os
from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from tensorkeep import _notices
from tensorkeep._functions import pull
from tensorkeep._huggingface import folders, ranks
from tensorkeep._huggingface.best_folder import restore_best_folder
from tensorkeep._huggingface.jit import JitWatch
from tensorkeep._huggingface.job import Job
from tensorkeep._huggingface.options import Options
from tensorkeep._huggingface.pulls import Puller
from tensorkeep.errors import InputError


class Callback(TrainerCallback):
    """Pushes each folder that the Trainer saves, under its step and with the numbers last logged.

    The server keeps the last `keep_last` and the Trainer's best, or all if that is None. Secrets
    such as `hub_token` are left out. What cannot be stored is refused when training begins.
    """

    def __init__(
        self,
        name: str,
        *,
        server: str | None = None,
        keep_last: int | None = None,
        compress: bool | None = None,
    ) -> None:
        self._job, self._server = Job(name, server, keep_last, compress), server
        self._resumed_state: dict[str, Any] = {}
        self._ranks_share_folder = True
        self._jit: JitWatch | None = None

    def resume(
        self, output_dir: str | os.PathLike[str], version: int | str | None = None
    ) -> str | None:
        """Pulls a checkpoint and returns its folder, or None if the run has no checkpoint.

        By default that is the latest that is neither marked bad nor damaged. `version` names a
        step, a tag or "healthy" instead, and the next save then supersedes the later checkpoints.
        """
        folder = self._job.resume(version, self._puller(Path(output_dir)))
        self._resumed_state = folders.saved_state(folder) if folder else {}
        return str(folder) if folder else None

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        options, step = Options.of(args, state), state.global_step
        options.check_is_one_run()
        is_rank_zero = state.is_world_process_zero
        self._jit = JitWatch(options) if options.saves_on_sigterm and is_rank_zero else None
        self._ranks_share_folder = ranks.share_a_folder(options)
        steps = sorted(set(ranks.on_each(options, lambda: step)))
        if len(steps) > 1:
            raise InputError(f"the ranks resume from different steps, {steps}; start the job again")

        def begin() -> None:
            if is_rank_zero:
                puller = self._puller(options.output_dir)
                self._job.begin(options, step, state.log_history, puller)

        ranks.on_each(options, begin)
        if step > 0:
            self._restore_best(args, state, options)

    def on_save(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        options = Options.of(args, state)
        if self._ranks_share_folder:
            # The folder is whole once every rank has come this far.
            ranks.on_each(options, lambda: None)
        else:
            folder = folders.folder_at(options.output_dir, state.global_step)
            ranks.gather_generators(options, folder)

        def store() -> None:
            if state.is_world_process_zero:
                self._job.store(args, state, options)
            if not options.may_reload:
                self._puller(options.output_dir).clear()

        ranks.on_each(options, store)

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        # Do not wait for the other ranks. After SIGTERM they may never get here, and they no longer
        # read the pulled folders.
        self._puller(Options.of(args, state).output_dir).clear()

    def _store_jit_checkpoint(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        """Stores the folder, if the Trainer's own SIGTERM callback has just saved one. That
        callback receives each of these events before this one does."""
        if not (self._jit and control.should_training_stop):
            return
        options = Options.of(args, state)
        folder = folders.folder_at(options.output_dir, state.global_step)
        if state.global_step != self._job.stored_step and self._jit.has_written(folder):
            self._jit.wait_for_other_ranks(folder)
            self._job.store(args, state, options)

    on_step_begin = on_pre_optimizer_step = on_step_end = on_epoch_end = _store_jit_checkpoint

    def _puller(self, output_dir: Path) -> Puller:
        return Puller(output_dir, lambda name, path: pull(name, path, server=self._server))

    def _best_step(self, state: Any) -> int | None:
        # The Trainer has already forgotten the best folder if that is not on this disk.
        folder = getattr(state, "best_model_checkpoint", None)
        if folder is None and self._resumed_state.get("global_step") == state.global_step:
            folder = self._resumed_state.get("best_model_checkpoint")
        return folders.step_of(folder) or getattr(state, "best_global_step", None)

    def _restore_best(self, args: Any, state: Any, options: Options) -> None:
        """Puts the resumed state's best checkpoint on every rank's disk, and protects it."""
        is_rank_zero = state.is_world_process_zero

        def look_up() -> tuple[int | None, list[str]]:
            step = self._best_step(state) if is_rank_zero else None
            return step, [] if step is None else self._job.candidates_for_best(step)

        step, names = ranks.on_each(options, look_up)[0]
        if step is None:
            return
        found = restore_best_folder(step, names, state, options, self._puller(options.output_dir))
        state.best_model_checkpoint = str(found.folder) if found else None
        if found is None and options.loads_best:
            _notices.warn(
                f"the best checkpoint so far, of step {step}, is neither on the disk nor whole "
                "on the server; load_best_model_at_end can load only a better one"
            )

        def protect() -> None:
            if found and is_rank_zero:
                self._job.adopt_best(found.name, found.folder, args, options)

        ranks.on_each(options, protect)
