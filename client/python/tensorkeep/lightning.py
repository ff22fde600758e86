"""Checkpoints of PyTorch Lightning, with no file in between.

checkpoints = tensorkeep.lightning.CheckpointIO("team/resnet")
trainer = Trainer(plugins=[checkpoints])
trainer.fit(model, ckpt_path=checkpoints.latest())
"""

import contextlib
import hashlib
import os
import re
from pathlib import Path
from typing import Any

from lightning.fabric.plugins import CheckpointIO as _CheckpointIO
from lightning.fabric.plugins import TorchCheckpointIO

from tensorkeep._client import connect, save_options
from tensorkeep._functions import load
from tensorkeep._ranks import Ranks
from tensorkeep._run import Run
from tensorkeep._saving import Save
from tensorkeep._snapshot import Encoder
from tensorkeep._staging import Staging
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
        self._run_name, self._server = Run(name).name, server
        self._compress, self._allow_pickle = compress, allow_pickle
        # For each tag that was saved, its folder.
        self._folders: dict[str, Path] = {}

    def latest(self) -> str | None:
        """For `ckpt_path`. None if the run has no checkpoint."""
        found = Run(self._run_name, server=self._server).checkpoints()
        return next((each.name for each in reversed(found) if not each.superseded), None)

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
        replaced = [
            info["name"]
            for info in client.checkpoints(f"{self._run_name}@")
            if info["tags"] == [tag]
        ]
        progress: dict[str, Any] = {
            key: checkpoint[key] for key in ("epoch", "global_step") if key in checkpoint
        }
        options = save_options(
            overwrite=True,
            abort_older=not self._folders,
            compress=self._compress,
            metrics=progress,
        )
        snapshot = Encoder(allow_pickle=self._allow_pickle).take(checkpoint)
        save = Save(snapshot, Ranks(distributed=False), Staging(), copy=False)
        save.send(client, f"{self._run_name}@{tag}", options)
        self._folders[tag] = folder
        for name in replaced:
            with contextlib.suppress(NotFoundError):
                client.delete(name)

    def load_checkpoint(
        self, path: _Path, map_location: Any = None, weights_only: bool | None = None
    ) -> dict[str, Any]:
        if Path(path).is_file():
            return TorchCheckpointIO().load_checkpoint(path, map_location or "cpu", weights_only)  # type: ignore[arg-type]
        is_name = "@" in Path(path).name and not str(path).endswith(".ckpt")
        checkpoint: dict[str, Any] = load(
            str(path) if is_name else f"{self._run_name}@{_tag_of(path)}",
            server=self._server,
            device=map_location if isinstance(map_location, str) else "cpu",
            allow_pickle=self._allow_pickle and not weights_only,
        )
        return checkpoint

    def remove_checkpoint(self, path: _Path) -> None:
        with contextlib.suppress(NotFoundError):
            connect(self._server).delete(f"{self._run_name}@{_tag_of(path)}")
