"""Each of the Trainer's checkpoint options behaves as it does with files, or is refused at once."""

import dataclasses
import gc
import shutil
import signal
import types

import pytest
import torch
import transformers
from huggingface_hub.utils import filter_repo_objects
from transformers.trainer_utils import HPSearchBackend

import tensorkeep as tk
from tests.e2e.tensors import assert_same_tree, assert_same_values
from tests.python.trainers import huggingface_cases
from tests.python.trainers.huggingface_cases import BEST, CASES, Way, compare
from tests.python.trainers.trainer_ranks import marked_slow, run_on_two_ranks

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def _own_sigterm_handler():
    handler = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture(autouse=True, scope="module")
def _cheap_collections():
    """The Trainer collects garbage whenever it starts, which would walk all that is imported."""
    huggingface_cases.network()
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture
def way(tmp_path):
    return Way(tmp_path / "job", "r")


# `./dev test` leaves these out to save time.
SLOW = {"highest_is_best", "best_is_only_tracked", "keeping_all", "on_each_node", "stopped_twice"}
SLOW |= {"each_epoch", "only_model", "back_to_a_stored_step", "back_before_the_best", "defaults"}
SLOW |= {"sigterm_before_a_step_begins", "sigterm_before_an_epoch_ends", "best"}
SLOW |= {"sigterm_before_a_step_ends", "with_nothing_left_to_train", "best_is_at_no_save"}


@pytest.mark.parametrize("name", marked_slow(CASES, SLOW))
def test_it_behaves_as_with_files(name, tmp_path):
    compare(CASES[name], tmp_path, "r")


@pytest.mark.slow
def test_it_behaves_as_with_files_on_two_ranks(tmp_path):
    run_on_two_ranks(tmp_path, huggingface_cases=[*CASES, "separate_disks", "refusals"])


@dataclasses.dataclass
class ArgumentsWithSecrets(transformers.TrainingArguments):
    judge_api_key: str = "SECRET-key"
    model_init_kwargs: dict = dataclasses.field(default_factory=lambda: {"token": "SECRET-nested"})
    eos_token: str = "</s>"
    # DeepSpeed's configuration is kept in a plain object like this one.
    service: object = dataclasses.field(
        default_factory=lambda: types.SimpleNamespace(
            config={"accessToken": "SECRET-object", "Authorization": "SECRET-header"}
        )
    )


def test_no_secret_is_stored(way, tmp_path):
    trainer = way.trainer(max_steps=2, hub_token="SECRET-hub", arguments_class=ArgumentsWithSecrets)
    way.train(trainer)
    written, pulled = way.root / "out/checkpoint-2", tk.pull("r", f"{tmp_path}/pulled/")
    assert [path.name for path in pulled.iterdir() if b"SECRET" in path.read_bytes()] == []
    stored = torch.load(pulled / "training_args.bin", weights_only=False)
    assert (stored.hub_token, stored.eos_token, stored.max_steps) == (None, "</s>", 2)
    assert (trainer.args.hub_token, trainer.args.model_init_kwargs) == (
        "SECRET-hub",
        {"token": "SECRET-nested"},
    )
    shutil.copy(written / "training_args.bin", pulled)
    assert_same_tree(pulled, written)


def test_no_secret_of_an_earlier_job_is_stored_with_its_best(way, tmp_path):
    before = Way(way.root)
    before.train(before.trainer(stops_at=7, hub_token="SECRET-hub", **BEST))
    way.train(way.trainer(stops_at=6, **BEST), True)
    pulled = tk.pull("r@best-step-4", f"{tmp_path}/pulled/")
    assert b"SECRET" not in (pulled / "training_args.bin").read_bytes()


def test_push_to_hub_would_not_upload_what_was_pulled(way):
    way.train(way.trainer(max_steps=2))
    output = way.root / "new"
    way.callback.resume(output)
    pulled = [str(path.relative_to(output)) for path in output.rglob("*") if path.is_file()]
    assert any(name.endswith("model.safetensors") for name in pulled)
    # The Trainer passes these patterns to the hub's client.
    assert list(filter_repo_objects(pulled, ignore_patterns=["_*", "checkpoint-*"])) == []


def test_a_trial_of_a_search_is_refused_before_training(way, monkeypatch):
    monkeypatch.setattr("transformers.integrations.hp_params", lambda trial: {})
    trainer = way.trainer()
    trainer.hp_search_backend, trainer.hp_space = HPSearchBackend.OPTUNA, lambda trial: {}
    with pytest.raises(tk.UsageError, match="hyperparameter search"):
        trainer.train(trial=types.SimpleNamespace(number=0, params={}))
    assert way.steps.trained == []


@pytest.mark.parametrize("options", [{}, {"save_strategy": "epoch"}])
def test_a_new_job_under_an_old_name_is_refused_before_training(way, options):
    way.train(way.trainer(max_steps=4))
    trainer = way.trainer(**options)
    # Its folder is not passed on, so the job has not resumed.
    way.callback.resume(way.root / "out")
    with pytest.raises(tk.InputError, match="new name"):
        way.train(trainer)
    assert way.steps.trained == []


@pytest.mark.parametrize(("keep_last", "next_step"), [(2, 10), (None, 4)])
def test_a_folder_of_other_training_does_not_supersede_the_run(way, keep_last, next_step):
    other = Way(way.root / "other")
    other.train(other.trainer(max_steps=2, learning_rate=0.5))
    way.train(way.trainer(keep_last=keep_last))
    with pytest.raises(tk.InputError, match=f"other training than led to default/r@{next_step}"):
        way.train(way.trainer(), str(other.root / "out/checkpoint-2"))
    assert way.steps.trained == []


def test_resuming_from_a_named_step_branches(way):
    way.train(way.trainer(keep_last=None))
    shutil.rmtree(way.root)
    trainer = way.trainer(keep_last=None, stops_at=7)
    assert way.train(trainer, way.callback.resume(way.root / "out", 4))["steps"] == [4, 5, 6]
    way.expect_stored([2, 4, 6])


def test_a_stale_folder_is_neither_taken_for_the_best_nor_deleted(way):
    expected = way.train(way.trainer(**BEST))["weights"]
    shutil.rmtree(way.root)
    other = Way(way.root)
    other.train(other.trainer(max_steps=4, learning_rate=0.5))
    stale = shutil.copytree(way.root / "out/checkpoint-4", way.root / "stale")
    trainer = way.trainer(**BEST)
    with pytest.warns(UserWarning, match="moved to"):
        seen = way.train(trainer, way.callback.resume(way.root / "out"))
    assert_same_values(seen["weights"], expected)
    aside, *others = sorted((way.root / "out").iterdir())
    assert [path.name for path in others] == ["checkpoint-2", "checkpoint-4"]
    assert_same_tree(aside, stale)


def test_a_best_that_someone_deleted_is_reported(way, cli):
    way.train(way.trainer(stops_at=9, **BEST))
    cli("rm", "r@4")
    with pytest.warns(UserWarning, match="best checkpoint so far, of step 4"):
        way.resume(way.trainer(**BEST))


def test_a_new_best_does_not_fill_the_trash(way, cli):
    way.train(way.trainer(keep_last=1, **BEST | {"greater_is_better": True}))
    assert [(each.step, each.tags) for each in tk.Run("r").checkpoints()] == [
        (8, ["best-step-8"]),
        (12, []),
    ]
    assert cli.json("ls", "--deleted") == []


def test_a_retry_with_smaller_batches_resumes_again(way):
    class OutOfMemoryOnce(transformers.TrainerCallback):
        has_failed = False

        def on_step_begin(self, args, state, control, **_):
            if state.global_step == 7 and not self.has_failed:
                self.has_failed = True
                raise RuntimeError("CUDA out of memory.")

    way.train(way.trainer(stops_at=5))
    seen = way.resume(way.trainer(OutOfMemoryOnce(), auto_find_batch_size=True))
    assert seen["steps"] == [4, 5, 6, 7, *range(4, 12)]
    way.expect_stored([10, 12])


def test_more_metrics_than_a_checkpoint_takes_do_not_stop_the_save(way):
    trainer = way.trainer(max_steps=2, eval_strategy="steps", eval_steps=2)
    trainer.compute_metrics = lambda _: {"x" * 200: 0} | {f"class_{n}": n for n in range(300)}
    way.train(trainer)
    [stored] = tk.Run("r").checkpoints()
    assert (stored.metrics["eval_class_7"], "loss" in stored.metrics) == (7, True)
