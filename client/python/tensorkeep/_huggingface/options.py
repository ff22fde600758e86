"""The Trainer's options that affect checkpoints, and the check that refuses unsupported ones."""

import dataclasses
import math
from pathlib import Path
from typing import Any

from tensorkeep.errors import UsageError


@dataclasses.dataclass(frozen=True)
class Options:
    output_dir: Path
    world_size: int
    saves_on_sigterm: bool
    loads_best: bool
    # Whether the Trainer may read the folder that it resumed from again, after a save.
    may_reload: bool
    # Whether ranks other than the first write parts of the model or of the optimizer.
    is_sharded: bool
    is_trial: bool
    # The earliest step at which a new job could save, or None if it never does.
    first_save: int | None

    @classmethod
    def of(cls, args: Any, state: Any) -> "Options":
        """A missing option counts as off, since Transformers' versions add and drop options."""

        def is_on(name: str) -> bool:
            return bool(getattr(args, name, False))

        backend = str(getattr(getattr(args, "distributed_state", None), "distributed_type", ""))
        return cls(
            output_dir=Path(args.output_dir or ""),
            world_size=args.world_size,
            saves_on_sigterm=is_on("enable_jit_checkpoint"),
            loads_best=is_on("load_best_model_at_end"),
            may_reload=is_on("auto_find_batch_size"),
            is_sharded=any(map(is_on, ("fsdp", "deepspeed", "parallelism_config")))
            or any(name in backend for name in ("FSDP", "DEEPSPEED", "MEGATRON")),
            is_trial=getattr(state, "is_hyper_param_search", False),
            first_save=0 if is_on("enable_jit_checkpoint") else _first_scheduled_save(args, state),
        )

    @property
    def needs_shared_folder(self) -> bool:
        """Whether all ranks must share `output_dir`: they write more than their generators' states,
        or write without synchronizing."""
        return self.saves_on_sigterm or (self.is_sharded and self.first_save is not None)

    def check_is_one_run(self) -> None:
        if self.is_trial and self.first_save is not None:
            raise UsageError(
                "the trials of a hyperparameter search would all save the same steps to one run; "
                'search without the callback, or with save_strategy="no"'
            )


def _first_scheduled_save(args: Any, state: Any) -> int | None:
    strategy = getattr(args, "save_strategy", "no")
    if strategy == "no":
        return None
    if getattr(args, "eval_strategy", "no") == "steps" and strategy == "best":
        interval = state.eval_steps
    elif strategy == "steps":
        interval = state.save_steps
    else:
        interval = math.ceil(state.max_steps / max(state.num_train_epochs, 1))
    return int(min(interval, state.max_steps))
