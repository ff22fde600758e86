"""Refuses, before training starts, the setups in which the plug-in could not behave as files do."""

from typing import Any

from tensorkeep._lightning.files import Files
from tensorkeep.errors import UsageError


def check_strategy(strategy: Any) -> None:
    """Refuses a strategy that writes its checkpoints itself, so that none would be stored."""
    classes = {kind.__name__ for kind in type(strategy).__mro__}
    if "DeepSpeedStrategy" in classes:
        advice = "leave the plug-in out, and store its folders with tk.push"
    elif "FSDPStrategy" in classes and strategy._state_dict_type != "full":
        advice = 'pass state_dict_type="full", or save the shards with tk.Run'
    elif "ModelParallelStrategy" in classes and strategy._save_distributed_checkpoint:
        advice = "pass save_distributed_checkpoint=False, or save the shards with tk.Run"
    else:
        return
    raise UsageError(
        f"{type(strategy).__name__} writes sharded checkpoints straight to the disk, past any "
        f"CheckpointIO, so nothing would reach Tensorkeep; {advice}"
    )


def check_fit(files: Files, trainer: Any) -> None:
    """Raises now the errors that would otherwise occur at the first checkpoint."""
    check_strategy(trainer.strategy)
    if not trainer.checkpoint_callbacks:
        return
    for logger in trainer.loggers:
        if getattr(logger, "_log_model", False):
            raise UsageError(
                f"{type(logger).__name__} uploads checkpoint files, and with Tensorkeep there are "
                "none; pass log_model=False"
            )
    owners = [each for each in (trainer.lightning_module, trainer.datamodule) if each is not None]
    files.encode({owner.CHECKPOINT_HYPER_PARAMS_KEY: _saved_hparams(owner) for owner in owners})
    if trainer.is_global_zero:
        files.check_server()


def _saved_hparams(owner: Any) -> Any:
    return dict(owner.hparams) if isinstance(owner.hparams, dict) else owner.hparams
