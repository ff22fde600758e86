"""Checkpoints of PyTorch Lightning, with no file in between. docs/trainers.md is the guide.

checkpoints = tensorkeep.lightning.CheckpointIO("team/resnet")
trainer = Trainer(plugins=[checkpoints])
trainer.fit(model, ckpt_path=checkpoints.latest())
"""

from typing import Any

from lightning.fabric.plugins import CheckpointIO as _CheckpointIO

from tensorkeep._lightning import hooks
from tensorkeep._lightning.files import Files
from tensorkeep._lightning.tags import AnyPath
from tensorkeep._state.save import attachments
from tensorkeep.errors import UsageError


class CheckpointIO(_CheckpointIO):
    """Each file that Lightning would write becomes the run's next checkpoint, tagged with the
    file's name. Lightning finds it under its path as it would find the file, so ModelCheckpoint
    decides which stay. RUN@VERSION also works as a path, and a file on the disk loads as usual.
    `files` are as for `Run.save`."""

    def __init__(
        self,
        name: str,
        *,
        server: str | None = None,
        compress: bool | None = None,
        allow_pickle: bool = False,
        files: attachments.Files = (),
    ) -> None:
        super().__init__()
        self._files = Files(name, server, compress, allow_pickle, files)
        hooks.install(self._files)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A process of ddp_spawn gets its plug-in this way.
        vars(self).update(state)
        hooks.install(self._files)

    def latest(self) -> str | None:
        """For `ckpt_path`: names the latest checkpoint that is neither marked bad nor damaged, and
        holds more than weights if any does. Returns None if the run has no checkpoint."""
        return self._files.latest()

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: AnyPath, storage_options: Any = None
    ) -> None:
        if storage_options is not None:
            raise UsageError("Tensorkeep takes no storage_options")
        self._files.save(checkpoint, path)

    def load_checkpoint(
        self, path: AnyPath, map_location: Any = None, weights_only: bool | None = None
    ) -> dict[str, Any]:
        return self._files.load(path, map_location, weights_only)

    def remove_checkpoint(self, path: AnyPath) -> None:
        self._files.remove(path)
