"""Uses of the Trainer's checkpoint options, which run on any number of ranks.

Each case runs once with a disk that lasts, and once with the callback and a disk that is lost
whenever the job stops. It returns what its user would see, which must be the same.
"""

import contextlib
import shutil
import signal
import threading

import pytest
import torch
import transformers
from transformers.trainer_jit_checkpoint import JITCheckpointCallback
from transformers.trainer_utils import get_last_checkpoint

import tensorkeep as tk
from tests.e2e.tensors import assert_same_values
from tests.python.trainers.trainer_ranks import barrier, on_first_rank, rank, world_size

# The score at each step at which the Trainer evaluates.
SCORES = {2: 5.0, 3: 4.0, 4: 1.0, 6: 3.0, 8: 9.0, 10: 2.0, 12: 7.0}
EVALUATE = {"eval_strategy": "steps", "eval_steps": 2, "metric_for_best_model": "score"}
BEST = EVALUATE | {"load_best_model_at_end": True, "greater_is_better": False}


def network():
    torch.manual_seed(0)
    sizes = {"vocab_size": 20, "n_positions": 4, "n_embd": 8, "n_layer": 1, "n_head": 1}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))


class Steps(transformers.TrainerCallback):
    """Notes the steps that are trained, and can interrupt one."""

    def __init__(self, stops_at):
        self.trained, self.stops_at = [], stops_at

    def on_step_begin(self, args, state, control, **_):
        if state.global_step == self.stops_at:
            raise InterruptedError
        self.trained.append(state.global_step)


class Way:
    """Makes Trainers that save under `root` and, given a run's name, to that run too."""

    def __init__(self, root, run=None):
        self.root, self.run = root, run

    def trainer(self, *callbacks, model=None, stops_at=None, keep_last=2, folder="out", **options):
        model = model or network()
        rows = torch.randint(20, (8 * world_size(), 4), generator=torch.Generator().manual_seed(0))
        data = [{"input_ids": row, "labels": row} for row in rows]
        defaults = {"max_steps": 12, "save_steps": 2, "logging_steps": 2, "learning_rate": 0.01}
        defaults |= {"per_device_train_batch_size": 2, "use_cpu": True, "disable_tqdm": True}
        defaults |= {"ddp_backend": "gloo"} if world_size() > 1 else {}
        kind = options.pop("arguments_class", transformers.TrainingArguments)
        self.steps = Steps(stops_at)
        self.callback = self.run and tk.huggingface.Callback(self.run, keep_last=keep_last)
        trainer = transformers.Trainer(
            model,
            kind(self.root / folder, **defaults | options),
            train_dataset=data,
            eval_dataset=data[:2],
            compute_metrics=lambda _: {"score": SCORES.get(trainer.state.global_step, 8.0)},
            callbacks=[self.steps, *callbacks, *([self.callback] if self.run else [])],
        )
        # Each rank draws other dropout, so a rank that resumed with another's generator would show.
        torch.manual_seed(rank())
        return trainer

    def train(self, trainer, start=None):
        with contextlib.suppress(InterruptedError):
            trainer.train(resume_from_checkpoint=start)
        barrier()
        best = trainer.state.best_model_checkpoint
        return {
            "steps": self.steps.trained,
            "weights": {key: value.clone() for key, value in trainer.model.state_dict().items()},
            "best": best and (best.rpartition("/")[2], trainer.state.best_metric),
        }

    def resume(self, trainer, files_in="out"):
        if not self.run:
            return self.train(trainer, get_last_checkpoint(self.root / files_in))
        on_first_rank(lambda: shutil.rmtree(self.root))
        return self.train(trainer, self.callback.resume(trainer.args.output_dir))

    def expect_stored(self, steps):
        if self.run:
            kept = tk.Run(self.run, distributed=False).checkpoints()
            assert [each.step for each in kept if not each.superseded] == steps


def compare(case, folder, name):
    assert_same_values(case(Way(folder / "stored", name)), case(Way(folder / "files")))


def stopped_and_resumed(options, stored, make_model=network, make_callbacks=tuple):
    def case(way):
        way.train(way.trainer(*make_callbacks(), model=make_model(), stops_at=9, **options))
        seen = way.resume(way.trainer(*make_callbacks(), model=make_model(), **options))
        assert seen["steps"][0] > 0
        way.expect_stored(stored)
        return seen

    return case


def with_lora():
    import peft

    config = peft.LoraConfig(r=2, target_modules=["c_attn"], fan_in_fan_out=True)
    return peft.get_peft_model(network(), config)


def in_another_output_dir(way):
    way.train(way.trainer(stops_at=9, **BEST))
    return way.resume(way.trainer(folder="elsewhere", **BEST))


def with_nothing_left_to_train(way):
    way.train(way.trainer(**BEST))
    return way.resume(way.trainer(**BEST))


def stopped_twice(way):
    way.train(way.trainer(stops_at=5, keep_last=1, **BEST))
    way.resume(way.trainer(stops_at=9, keep_last=1, **BEST))
    seen = way.resume(way.trainer(keep_last=1, **BEST))
    way.expect_stored([4, 12])
    return seen


def going_back(step, keep_last, stored, **options):
    """The second job trains on other batches, saves once or twice, and is itself resumed."""

    def case(way):
        way.train(way.trainer(keep_last=keep_last, **options))
        again = {"keep_last": keep_last, "per_device_train_batch_size": 1} | options
        way.train(way.trainer(stops_at=9, **again), str(way.root / f"out/checkpoint-{step}"))
        way.expect_stored(stored)
        trainer = way.trainer(**again)
        if way.run:
            return way.resume(trainer)
        return way.train(trainer, str(way.root / "out/checkpoint-8"))

    return case


def moving_from_files(way):
    """The best checkpoint is from before the callback was added."""
    before = Way(way.root)
    before.train(before.trainer(stops_at=7, **BEST))
    way.train(way.trainer(stops_at=9, **BEST), True)
    return way.resume(way.trainer(**BEST))


class Preempting(transformers.TrainerCallback):
    """Has SIGTERM arrive in time for the event that follows this one."""

    def __init__(self, event, step):
        def preempt(args, state, control, **_):
            if state.global_step == step:
                others = set(threading.enumerate())
                signal.raise_signal(signal.SIGTERM)
                for timer in set(threading.enumerate()) - others:
                    timer.join()

        setattr(self, event, preempt)


def preempted(after_event, step, stored):
    def case(way):
        options = {"enable_jit_checkpoint": True, "save_steps": 100, "keep_last": None}
        trainer = way.trainer(Preempting(after_event, step), **options)
        for callback in trainer.callback_handler.callbacks:
            if isinstance(callback, JITCheckpointCallback):
                callback.jit_manager.kill_wait = 0
        way.train(trainer)
        way.expect_stored(stored)
        return way.resume(way.trainer(**options))

    return case


class KeepingOneLogEntry(transformers.TrainerCallback):
    def on_log(self, args, state, control, **_):
        del state.log_history[:-1]


def patient():
    return [transformers.EarlyStoppingCallback(early_stopping_patience=3)]


CASES = {
    "defaults": stopped_and_resumed({}, [10, 12]),
    "best": stopped_and_resumed(BEST, [4, 10, 12]),
    "highest_is_best": stopped_and_resumed(BEST | {"greater_is_better": True}, [8, 10, 12]),
    "best_is_only_tracked": stopped_and_resumed(
        EVALUATE | {"greater_is_better": False}, [4, 10, 12]
    ),
    "best_is_at_no_save": stopped_and_resumed(
        EVALUATE | {"greater_is_better": False, "save_steps": 3, "eval_steps": 1, "keep_last": 1},
        [3, 12],
    ),
    "best_is_known_after_its_save": stopped_and_resumed(
        EVALUATE | {"greater_is_better": False, "eval_strategy": "epoch", "keep_last": 1}, [4, 12]
    ),
    "only_the_best_is_saved": stopped_and_resumed(BEST | {"save_strategy": "best"}, [2, 4]),
    "each_epoch": stopped_and_resumed(
        BEST | {"save_strategy": "epoch", "eval_strategy": "epoch", "keep_last": 1}, [4, 12]
    ),
    "total_limit": stopped_and_resumed(BEST | {"save_total_limit": 1}, [4, 10, 12]),
    "keeping_all": stopped_and_resumed(BEST | {"keep_last": None}, [2, 4, 6, 8, 10, 12]),
    "only_model": stopped_and_resumed(BEST | {"save_only_model": True}, [4, 10, 12]),
    "on_each_node": stopped_and_resumed({"save_on_each_node": True}, [10, 12]),
    "callback_states": stopped_and_resumed(
        BEST | {"restore_callback_states_from_checkpoint": True}, [4, 8, 10], network, patient
    ),
    "edited_log": stopped_and_resumed(BEST, [4, 10, 12], network, lambda: [KeepingOneLogEntry()]),
    "lora": stopped_and_resumed(BEST, [4, 10, 12], with_lora),
    "back_to_a_stored_step": going_back(6, None, [2, 4, 6, 8]),
    "back_before_every_stored_step": going_back(4, 3, [6, 8]),
    "back_between_stored_steps": going_back(6, 2, [4, 8], **BEST),
    "back_before_the_best": going_back(2, 2, [4, 6, 8], **BEST),
    "sigterm_before_the_optimizer": preempted("on_step_begin", 5, [5]),
    "sigterm_before_a_step_ends": preempted("on_optimizer_step", 4, [5]),
    "sigterm_before_a_step_begins": preempted("on_step_end", 5, [5]),
    "sigterm_before_an_epoch_ends": preempted("on_step_end", 4, [4]),
    "sigterm_before_the_first_step": preempted("on_train_begin", 0, [0]),
}
CASES |= {
    case.__name__: case
    for case in (
        in_another_output_dir,
        with_nothing_left_to_train,
        stopped_twice,
        moving_from_files,
    )
}


def on_separate_disks(folder):
    """Each rank stands for a machine of its own."""
    options = BEST | {"save_on_each_node": True, "folder": f"machine-{rank()}"}
    steady, stored = Way(folder / "steady"), Way(folder / "stored", "trainer/separate")
    expected = steady.train(steady.trainer(**BEST | {"load_best_model_at_end": False}))
    stored.train(stored.trainer(stops_at=9, **options))
    seen = stored.resume(stored.trainer(**options | {"load_best_model_at_end": False}))
    assert_same_values((seen["weights"], seen["best"]), (expected["weights"], expected["best"]))


def refusals_reach_every_rank(folder):
    way = Way(folder, "trainer/refused")
    with pytest.raises(tk.UsageError, match="rank 1 does not see rank 0's output_dir"):
        way.train(way.trainer(enable_jit_checkpoint=True, folder=f"machine-{rank()}"))
    assert way.steps.trained == []
    way.train(way.trainer(max_steps=2))
    with pytest.raises(tk.InputError, match="new name"):
        way.train(way.trainer())


def on_several_ranks(folder, names):
    for name in names:
        print("case:", name, flush=True)
        if name in CASES:
            compare(CASES[name], folder / name, f"trainer/{name}")
        else:
            {"separate_disks": on_separate_disks, "refusals": refusals_reach_every_rank}[name](
                folder / name
            )
