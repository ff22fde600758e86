"""Checkpoints of the Hugging Face Trainer.

callback = tensorkeep.huggingface.Callback("team/bert", keep_last=3)
trainer = Trainer(..., callbacks=[callback])
trainer.train(resume_from_checkpoint=callback.resume(trainer.args.output_dir))
"""

import contextlib
import fcntl
import os
import shutil
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from tensorkeep._client import connect, save_options
from tensorkeep._functions import pull
from tensorkeep._history import History, ResumePoint, policy_of
from tensorkeep.errors import InputError, NotFoundError

_RESUME_FOLDER = "tensorkeep-resume"


class Callback(TrainerCallback):
    """Pushes each folder that the Trainer saves, under its step and with the numbers last logged.

    On several machines, `output_dir` must be shared, so that the folder has every rank's files.
    """

    def __init__(
        self,
        name: str,
        *,
        server: str | None = None,
        keep_last: int | None = None,
        compress: bool | None = None,
    ) -> None:
        self._history = History.of_job(name, policy_of(keep_last))
        self._server, self._compress = server, compress
        self._resumed_step: int | None = None

    def resume(self, output_dir: str | os.PathLike[str]) -> str | None:
        """Pulls the latest checkpoint that is neither marked bad nor damaged, and returns its
        folder; None if the run has none."""

        def pull_once(point: ResumePoint) -> str:
            assert point.checkpoint is not None
            folder = Path(output_dir, _RESUME_FOLDER, point.checkpoint.id)
            folder.parent.mkdir(parents=True, exist_ok=True)
            # Of the ranks that share the folder, the first pulls it. It appears only when whole.
            with (folder.parent / "lock").open("w") as lock:
                # Some network mounts have no locks. There each rank pulls, and the first wins.
                with contextlib.suppress(OSError):
                    fcntl.flock(lock, fcntl.LOCK_EX)
                try:
                    if not folder.exists():
                        pull(point.name, f"{folder}/", server=self._server)
                except InputError:
                    if not folder.exists():
                        raise
            return str(folder)

        point, folder = self._history.fetch(connect(self._server), None, pull_once)
        self._history.restored(point)
        self._resumed_step = point.checkpoint.step if point.checkpoint else None
        return folder

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        """A Trainer that resumes from a folder of its own goes on from the run's checkpoint at that
        step, if there is one."""
        if state.is_world_process_zero and state.global_step not in (0, self._resumed_step):
            with contextlib.suppress(NotFoundError):
                self._history.restored(self._history.find(connect(self._server), state.global_step))

    def on_save(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            torch.distributed.barrier()
        if not state.is_world_process_zero:
            return
        client, output_dir = connect(self._server), Path(args.output_dir or "")
        metrics = {
            key: value
            for entry in state.log_history
            if entry.get("step") == state.global_step
            for key, value in entry.items()
            if isinstance(value, int | float) and key != "step"
        }
        name = self._history.name_of(state.global_step)
        options = save_options(compress=self._compress, metrics=metrics, world_size=args.world_size)
        options = self._history.prepare(client, name, options)
        folder = os.fsencode(output_dir / f"checkpoint-{state.global_step}")
        self._history.committed(client, client.push(folder, name, options))
        shutil.rmtree(output_dir / _RESUME_FOLDER, ignore_errors=True)
