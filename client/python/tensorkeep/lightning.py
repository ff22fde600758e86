"""Checkpoints of PyTorch Lightning, with no file in between.

checkpoints = tensorkeep.lightning.CheckpointIO("team/resnet")
trainer = Trainer(plugins=[checkpoints])
trainer.fit(model, ckpt_path=checkpoints.latest())
"""

import hashlib
import os
import re
from pathlib import Path
from typing import Any

import torch
from lightning.fabric.plugins import CheckpointIO as _CheckpointIO
from lightning.fabric.plugins import TorchCheckpointIO

from tensorkeep._client import connect, save_options
from tensorkeep._functions import load
from tensorkeep._history import History, ResumePoint, run_of
from tensorkeep._ranks.group import Ranks
from tensorkeep._state.snapshot import Encoder
from tensorkeep._transfer.saving import Save
from tensorkeep._transfer.staging import Staging
from tensorkeep.errors import NotFoundError, UsageError

_Path = str | os.PathLike[str]


def _tag_of(path: _Path) -> str:
    """The file's name as far as a tag can spell it, such as epoch-3-step-400.ckpt."""
    name = Path(path).name
    spelled = name.replace("=", "-")
    if re.fullmatch(r"\w[\w.-]{0,100}\.ckpt", spelled, re.ASCII):
        return spelled
    plain = re.sub(r"[^\w-]", "_", spelled, flags=re.ASCII)[:100]
    return f"{plain}-{hashlib.sha256(os.fsencode(name)).hexdigest()[:8]}.ckpt"


class CheckpointIO(_CheckpointIO):
    """Each file that Lightning would write becomes the run's next checkpoint, tagged with the
    file's name; so ModelCheckpoint decides which stay. A path with an @ names a checkpoint,
    and a file that does exist is loaded as usual."""

    def __init__(
        self,
        name: str,
        *,
        server: str | None = None,
        compress: bool | None = None,
        allow_pickle: bool = False,
    ) -> None:
        super().__init__()
        self._history, self._server = History.of_job(name, as_files=True), server
        self._compress, self._allow_pickle = compress, allow_pickle
        # For each tag that was saved, its folder.
        self._folders: dict[str, Path] = {}

    def latest(self) -> str | None:
        """For `ckpt_path`: the latest checkpoint that is neither marked bad nor damaged. None if
        the run has none."""
        point = self._history.find(connect(self._server))
        if point.checkpoint is None:
            self._history.restored(point)
        return point.name or None

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: _Path, storage_options: Any = None
    ) -> None:
        if storage_options is not None:
            raise UsageError("Tensorkeep takes no storage_options")
        client, tag = connect(self._server), _tag_of(path)
        folder = Path(path).parent
        if self._folders.get(tag, folder) != folder:
            raise UsageError(
                f"{path} would replace its namesake in {self._folders[tag]}; rename one"
            )
        progress: dict[str, Any] = {
            key: checkpoint[key] for key in ("epoch", "global_step") if key in checkpoint
        }
        distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        options = save_options(
            overwrite=True,
            compress=self._compress,
            metrics=progress,
            world_size=torch.distributed.get_world_size() if distributed else 1,
        )
        snapshot = Encoder(allow_pickle=self._allow_pickle).take(checkpoint)
        save = Save(snapshot, Ranks(distributed=False), Staging(), copy=False)
        save.send(client, self._history.name_of(tag), options, self._history)
        self._folders[tag] = folder

    def load_checkpoint(
        self, path: _Path, map_location: Any = None, weights_only: bool | None = None
    ) -> dict[str, Any]:
        if Path(path).is_file():
            return TorchCheckpointIO().load_checkpoint(path, map_location or "cpu", weights_only)  # type: ignore[arg-type]
        is_name = "@" in Path(path).name and not str(path).endswith(".ckpt")
        name = str(path) if is_name else self._history.name_of(_tag_of(path))

        def read(point: ResumePoint) -> dict[str, Any]:
            checkpoint: dict[str, Any] = load(
                point.name,
                server=self._server,
                device=map_location if isinstance(map_location, str) else "cpu",
                allow_pickle=self._allow_pickle and not weights_only,
            )
            return checkpoint

        is_own_run = run_of(name) == self._history.run
        source = self._history if is_own_run else History.unconditional(name)
        point, loaded = source.fetch(connect(self._server), name.partition("@")[2], read)
        if point.checkpoint is None or loaded is None:
            raise NotFoundError(f"{source.run} has no checkpoint")
        if is_own_run:
            self._history.restored(point)
        else:
            self._history.descend_from(point.checkpoint)
        return loaded

    def remove_checkpoint(self, path: _Path) -> None:
        self._history.rotate_out(connect(self._server), _tag_of(path))
