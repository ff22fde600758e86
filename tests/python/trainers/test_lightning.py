"""Each of Lightning's checkpoint options behaves as it does with files, or is refused at once."""

import os
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from lightning.fabric.utilities.cloud_io import get_filesystem
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.strategies import (
    DDPStrategy,
    DeepSpeedStrategy,
    FSDPStrategy,
    ModelParallelStrategy,
)
from lightning.pytorch.tuner import Tuner
from omegaconf import OmegaConf

import tensorkeep as tk
from tensorkeep._lightning import devices
from tensorkeep._lightning.refusals import check_strategy
from tests.e2e.tensors import assert_same_values
from tests.python import scripts
from tests.python.trainers.lightning_cases import BEST, CASES, Model, Way, compare, weights_of
from tests.python.trainers.trainer_ranks import marked_slow, run_on_two_ranks

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def _own_environment(default_server):
    """Lightning's launchers set variables that would make later tests take themselves for ranks."""
    with mock.patch.dict(os.environ, MASTER_PORT="0"):
        yield


@pytest.fixture
def way(tmp_path):
    return Way(tmp_path / "job", "r")


# `./dev test` leaves these out to save time.
SLOW = {"time_interval", "every_n_steps", "after_validation", "bare_numbers", "all_under_one_name"}
SLOW |= {"no_version_counter", "slash_in_the_metric", "link_that_dangles_later", "tuning_first"}


@pytest.mark.parametrize("name", marked_slow(CASES, SLOW))
def test_it_behaves_as_with_files(name, tmp_path):
    compare(CASES[name], tmp_path, "r")


@pytest.mark.slow
def test_it_behaves_as_with_files_on_two_ranks(tmp_path):
    # Lightning's Tuner does not scale batches on several ranks.
    names = [*(name for name in CASES if name != "tuning_first"), "model_parallel"]
    run_on_two_ranks(tmp_path, lightning_cases=names)


class MeetingThroughAFile(DDPStrategy):
    def __init__(self, meeting, start_method="spawn"):
        super().__init__(start_method=start_method)
        self.meeting = meeting

    def setup_distributed(self):
        self.set_world_ranks()
        dist.init_process_group(
            "gloo", f"file://{self.meeting}", rank=self.global_rank, world_size=2
        )
        super().setup_distributed()


@pytest.mark.slow
def test_ddp_spawn_behaves_as_with_files(tmp_path):

    def case(way):
        seen = []
        for epochs in (2, 4):
            keep = way.keep(**BEST, filename="best", save_top_k=2, save_last="link")
            strategy = MeetingThroughAFile(tmp_path / f"meeting-{way.root.name}-{epochs}")
            trainer = way.trainer(keep, epochs=epochs, strategy=strategy, devices=2)
            seen.append(way.fit(trainer, ckpt_path="last"))
        return [seen, weights_of(Model.load_from_checkpoint(keep.best_model_path))]

    compare(case, tmp_path, "r")


FORKING = """
import sys, pathlib, pytest, torch
from tests.python.trainers.lightning_cases import Way
from tests.python.trainers.test_lightning import MeetingThroughAFile

way = Way(pathlib.Path(sys.argv[1]), "r")

def trainer(epochs):
    strategy = MeetingThroughAFile(way.root / f"meeting-{epochs}", "fork")
    return way.trainer(way.keep(save_last=True), epochs=epochs, strategy=strategy, devices=2)

for epochs in (1, 2):
    way.fit(trainer(epochs), ckpt_path="last")
refused = trainer(3)
start = way.plugin.latest()
with pytest.raises(torch.multiprocessing.ProcessRaisedException, match="fork"):
    way.fit(refused, ckpt_path=start)
"""


@pytest.mark.slow
def test_ddp_fork_works_until_the_parent_calls_tensorkeep(tmp_path):
    scripts.run(FORKING, tmp_path)
    assert tk.load("r@last.ckpt")["epoch"] == 1
    assert [each.tags for each in tk.Run("r").checkpoints()] == [
        ["epoch-1-step-2.ckpt"],
        ["last.ckpt"],
    ]


def test_a_strategy_that_writes_shards_is_refused_before_training(way):
    model = Model()
    with pytest.raises(tk.UsageError, match="nothing would reach Tensorkeep"):
        way.trainer(strategy=ModelParallelStrategy()).fit(model)
    assert model.steps == []
    # Lightning makes no Trainer with these unless it has a GPU, and the second needs its package.
    with pytest.raises(tk.UsageError, match='state_dict_type="full"'):
        check_strategy(FSDPStrategy(state_dict_type="sharded"))
    with pytest.raises(tk.UsageError, match="DeepSpeedStrategy"):
        check_strategy(object.__new__(DeepSpeedStrategy))
    check_strategy(FSDPStrategy(state_dict_type="full"))


def test_a_logger_that_uploads_the_files_is_refused_before_training(way):
    logger, model = CSVLogger(way.root), Model()
    logger._log_model = "all"
    with pytest.raises(tk.UsageError, match="log_model=False"):
        way.trainer(logger=logger).fit(model)
    assert model.steps == []


class Unknown:
    pass


def test_a_hyper_parameter_that_cannot_be_saved_is_refused_before_training(way):
    model = Model()
    model.hparams.extra = Unknown()
    with pytest.raises(tk.UnsupportedError, match=r"hyper_parameters\.extra"):
        way.trainer().fit(model)
    assert model.steps == []


class ModelWithLoss(Model):
    def __init__(self, loss, **others):
        super().__init__()
        self.hparams.loss = loss


def test_a_module_among_the_hyper_parameters_comes_back_whole_or_is_refused(way):
    model = ModelWithLoss(torch.nn.HuberLoss(delta=3.0))
    with pytest.raises(tk.UnsupportedError, match=r"ignore=\['loss'\]"):
        way.trainer().fit(model)
    assert model.steps == []
    plugin = tk.lightning.CheckpointIO("r", allow_pickle=True)
    way.fit(way.trainer(keep := way.keep(), epochs=1, plugins=[plugin]), model)
    loaded = plugin.load_checkpoint(keep.best_model_path)["hyper_parameters"]["loss"]
    assert (type(loaded), loaded.delta) == (torch.nn.HuberLoss, 3.0)


def test_a_path_that_two_runs_have_saved_is_not_guessed_at(way):
    for each in (way, Way(way.root, "other")):
        each.fit(each.trainer(keep := each.keep(), epochs=1))
    with pytest.raises(tk.UsageError, match="default/other@1 or default/r@1"):
        Model.load_from_checkpoint(keep.best_model_path)


def test_a_background_save_that_fails_removes_nothing(way):
    class FailingLater(Model):
        def on_save_checkpoint(self, checkpoint):
            checkpoint["extra"] = Unknown() if self.current_epoch else None

    with pytest.raises(tk.UnsupportedError, match="extra"):
        way.fit(way.trainer(epochs=2, in_background=True), FailingLater())
    assert [each.tags for each in tk.Run("r").checkpoints()] == [["epoch-0-step-2.ckpt"]]


class ConfiguredModel(Model):
    def __init__(self, config):
        super().__init__()
        self._hparams = config


def test_omegaconf_hyper_parameters_come_back_as_they_were(way):
    values = {"lr": 0.1, "batch_size": 4, "scores": [1.0], "rate": "${lr}", "data": {"path": "???"}}
    way.fit(way.trainer(keep := way.keep(), epochs=1), ConfiguredModel(OmegaConf.create(values)))
    loaded = way.plugin.load_checkpoint(keep.best_model_path)
    assert OmegaConf.to_container(loaded["hyper_parameters"]) == values
    assert loaded["hparams_type"] is type(loaded["hyper_parameters"])


def test_latest_passes_over_a_checkpoint_of_weights_alone(way):
    def trainer(epochs):
        best = way.keep("best", **BEST, save_weights_only=True)
        return way.trainer(way.keep(), best, epochs=epochs)

    way.fit(trainer(2))
    resuming = trainer(3)
    with pytest.warns(UserWarning, match="only weights"):
        start = way.plugin.latest()
    assert way.fit(resuming, ckpt_path=start)["steps"] == [4, 5]


@pytest.mark.parametrize("save_last", [True, "link"])
@pytest.mark.parametrize("by_path", [False, True])
def test_a_job_in_a_new_folder_finds_the_runs_last(way, save_last, by_path):
    way.fit(way.trainer(way.keep("old", save_last=save_last), epochs=1))
    trainer = way.trainer(way.keep("new", save_last=save_last), epochs=2)
    with pytest.warns(UserWarning, match="another folder"):
        seen = way.fit(trainer, ckpt_path=way.root / "new/last.ckpt" if by_path else "last")
    assert seen["steps"] == [2, 3]
    assert tk.load("r@last.ckpt")["global_step"] == 4
    assert way.plugin.load_checkpoint(way.root / "old/last.ckpt")["global_step"] == 2


def test_a_removed_file_is_not_mistaken_for_its_namesake(way):
    way.fit(way.trainer(way.keep(filename="{epoch}/model"), epochs=2))
    with pytest.raises(FileNotFoundError, match=r"from another folder is default/r@model\.ckpt"):
        way.fit(way.trainer(way.keep()), ckpt_path=way.root / "ckpt/epoch=0/model.ckpt")


@pytest.mark.parametrize("order", [("mark", "r@last.ckpt", "bad"), ("rollback", "r@1")])
def test_last_heeds_a_bad_mark_and_a_rollback(way, cli, order):
    options = {"save_top_k": -1, "save_last": "link"}
    way.fit(way.trainer(way.keep(**options), epochs=2))
    cli(*order)
    with pytest.warns(UserWarning, match="taking the latest that is fit"):
        seen = way.fit(way.trainer(way.keep(**options), epochs=2), ckpt_path="last")
    assert seen["steps"] == [2, 3]


def test_evaluating_the_best_supersedes_nothing(way):
    way.fit(trainer := way.trainer(keep := way.keep(**BEST, save_last=True)), model := Model())
    trainer.test(model, ckpt_path="best", verbose=False)
    Model.load_from_checkpoint(keep.best_model_path)
    trainer.save_checkpoint(way.root / "final.ckpt")
    assert [each.superseded for each in tk.Run("r").checkpoints()] == [False] * 3


def test_links_do_not_fill_the_trash(way, cli):
    way.fit(way.trainer(way.keep(save_last="link"), epochs=6))
    assert (len(cli.json("ls")), cli.json("ls", "--deleted")) == (1, [])


@pytest.mark.parametrize("start", ["last", "r@last.ckpt"])
def test_a_run_of_an_earlier_release_goes_on_by_its_tags(way, start):
    files = Way(way.root / "files")
    first = files.fit(files.trainer(files.keep(save_last=True), epochs=1))
    # Like those releases, this notes no path.
    tk.save(torch.load(files.root / "ckpt/last.ckpt"), "r@last.ckpt")
    trainer = way.trainer(way.keep(save_last=True), epochs=2)
    assert_same_values(weights_of(Model.load_from_checkpoint("r@1")), first["weights"])
    assert way.fit(trainer, ckpt_path=start)["steps"] == [2, 3]
    assert tk.load("r@last.ckpt")["global_step"] == 4


class AssigningModel(Model):
    def load_state_dict(self, state_dict, strict=True):
        return super().load_state_dict(state_dict, strict, assign=True)


def test_load_from_checkpoint_follows_map_location(way, monkeypatch):
    def device_after(map_location):
        return AssigningModel.load_from_checkpoint(keep.best_model_path, map_location).device.type

    # The meta device stands in for a GPU. It holds no values, so only its note can be saved.
    note = devices.notes_for({"state_dict": Model().to("meta").state_dict()})
    monkeypatch.setattr(devices, "notes_for", lambda _: note)
    way.fit(way.trainer(keep := way.keep(), epochs=1))
    assert device_after(None) == device_after({"cuda:1": "cpu"}) == "meta"
    assert device_after("cpu") == device_after({"meta": "cpu"}) == "cpu"
    assert device_after(lambda storage, _: storage) == "cpu"
    assert way.plugin.load_checkpoint(keep.best_model_path)["state_dict"]["layer.bias"].is_cpu


def test_a_path_may_start_at_the_home_folder(way, monkeypatch):
    monkeypatch.setenv("HOME", str(way.root))
    for each, folder in ((way, "stored"), (Way(way.root), "real")):
        each.fit(each.trainer(each.keep(folder, save_last=True), epochs=1))
        seen = way.fit(way.trainer(way.keep(folder), epochs=2), ckpt_path=f"~/{folder}/last.ckpt")
        assert seen["steps"] == [2, 3]


def test_a_real_best_in_a_remote_folder_is_not_hidden_by_a_worse_one(way, tmp_path):
    def fit(each, epochs, start):
        keep = ModelCheckpoint(f"memory:/{tmp_path}", "best", **BEST, save_top_k=2)
        each.fit(each.trainer(keep, epochs=epochs), Model(scores=[1.0, 2.0]), ckpt_path=start)
        return keep.best_model_path

    best = fit(way, 2, fit(Way(way.root), 1, None))
    assert way.plugin.load_checkpoint(best)["epoch"] == 0


def test_the_tuner_works_in_a_remote_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    root = f"memory:/{tmp_path}"
    Tuner(Way(root, "r").trainer()).lr_find(Model(), num_training=2, update_attr=False)
    assert (get_filesystem(root).find(root), list(tmp_path.glob("memory*"))) == ([], [])


def test_a_mock_of_a_trainer_is_not_searched_for_the_plug_in_for_ever(way):
    tk.lightning.CheckpointIO("r")
    trainer = mock.Mock()
    way.keep().file_exists(way.root / "missing.ckpt", trainer)
    trainer.strategy.reduce_boolean_decision.assert_called_once_with(False, all=False)
