"""Checkpoints of the Hugging Face Trainer.

callback = tensorkeep.huggingface.Callback("team/bert", keep_last=3)
trainer = Trainer(..., callbacks=[callback])
trainer.train(resume_from_checkpoint=callback.resume(trainer.args.output_dir))
"""

import fcntl
import os
import shutil
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from tensorkeep._client import connect, save_options
from tensorkeep._functions import pull
from tensorkeep._run import Run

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
        self._run = Run(name, server=server, keep_last=keep_last)
        self._server, self._keep_last, self._compress = server, keep_last, compress
        self._has_resumed = self._has_pushed = False

    def resume(self, output_dir: str | os.PathLike[str]) -> str | None:
        """Pulls the latest checkpoint, and returns its folder; None if the run has none."""
        found = [each for each in self._run.checkpoints() if not each.superseded]
        if not found:
            return None
        self._has_resumed = True
        folder = Path(output_dir, _RESUME_FOLDER, found[-1].id)
        folder.parent.mkdir(parents=True, exist_ok=True)
        # Of the ranks that share the folder, the first pulls it. It appears only when it is whole.
        with (folder.parent / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.exists():
                pull(found[-1].name, f"{folder}/", server=self._server)
        return str(folder)

    def on_save(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            torch.distributed.barrier()
        if not state.is_world_process_zero:
            return
        client, output_dir = connect(self._server), Path(args.output_dir or "")
        if self._keep_last and not self._has_pushed:
            client.retain(self._run.name, self._keep_last, 0, 0, "", False)
        metrics = {
            key: value
            for entry in state.log_history
            if entry.get("step") == state.global_step
            for key, value in entry.items()
            if isinstance(value, int | float) and key != "step"
        }
        options = save_options(
            # The Trainer may save its last step twice.
            overwrite=self._has_resumed or self._has_pushed,
            abort_older=not self._has_pushed,
            compress=self._compress,
            metrics=metrics,
        )
        folder = os.fsencode(output_dir / f"checkpoint-{state.global_step}")
        client.push(folder, f"{self._run.name}@{state.global_step}", options)
        self._has_pushed = True
        shutil.rmtree(output_dir / _RESUME_FOLDER, ignore_errors=True)
