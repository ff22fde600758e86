"""Uses of Lightning's checkpoint options, which run on any number of ranks.

Each case runs once with files and once with the plug-in. It returns what its user would see, and
`compare` requires that to be the same, and the run to hold just the files that the disk holds.
"""

import datetime
import functools
import itertools
import math
import shutil
import tempfile
from unittest import mock

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint, OnExceptionCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins.io import AsyncCheckpointIO
from lightning.pytorch.strategies import ModelParallelStrategy
from lightning.pytorch.tuner import Tuner
from torch.distributed.fsdp import fully_shard

import tensorkeep as tk
from tests.e2e.tensors import assert_same_values
from tests.python.trainers.trainer_ranks import barrier, on_first_rank, world_size

# The score of each epoch. The lowest is the best.
SCORES = [5.0, 1.0, 3.0, 6.0, 2.0, 7.0]


class Model(lightning.LightningModule):
    def __init__(self, lr=0.1, batch_size=4, scores=SCORES):
        super().__init__()
        self.save_hyperparameters()
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(4, 4)
        self.data = torch.randn(8 * world_size(), 4)
        self.steps, self.fails_at = [], None

    def training_step(self, batch):
        if self.global_step == self.fails_at:
            raise InterruptedError
        self.steps.append(self.global_step)
        return self.layer(batch).sin().sum()

    def validation_step(self, batch):
        score = self.hparams.scores[min(self.current_epoch, len(self.hparams.scores) - 1)]
        self.log_dict({"score": score, "val/score": score}, sync_dist=True)

    def test_step(self, batch):
        pass

    def train_dataloader(self):
        return torch.utils.data.DataLoader(self.data, self.hparams.batch_size)

    val_dataloader = test_dataloader = train_dataloader

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), self.hparams.lr)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.9)]


class ShardedModel(Model):
    def configure_model(self):
        fully_shard(self.layer, mesh=self.device_mesh["data_parallel"])


def weights_of(model):
    state = model.state_dict()
    return {
        k: v.full_tensor() if hasattr(v, "full_tensor") else v.clone() for k, v in state.items()
    }


class Way:
    """Makes Trainers that save to files under `root` or, given a run's name, to that run."""

    def __init__(self, root, run=None):
        self.root, self.run = root, run
        self.plugin = None

    def trainer(self, *callbacks, epochs=5, in_background=False, **options):
        self.plugin = plugin = tk.lightning.CheckpointIO(self.run) if self.run else None
        # With files, a background save races with the next look at the folder. So the plug-in's
        # background saves are compared with plain ones.
        if plugin and in_background:
            plugin = AsyncCheckpointIO(plugin)
        strategy = "ddp" if world_size() > 1 else "auto"
        defaults = {"logger": False, "strategy": strategy, "devices": world_size()}
        defaults["plugins"] = [plugin] if plugin else []
        return lightning.Trainer(
            accelerator="cpu",
            callbacks=list(callbacks),
            default_root_dir=self.root,
            max_epochs=epochs,
            limit_val_batches=1,
            num_sanity_val_steps=0,
            enable_progress_bar=False,
            enable_model_summary=False,
            **defaults | options,
        )

    def keep(self, folder="ckpt", **options):
        return ModelCheckpoint(self.root / folder, **options)

    def fit(self, trainer, model=None, **options):
        model = model or Model()
        trainer.fit(model, **options)
        return self.seen(trainer, model)

    def seen(self, trainer, model):
        keepers = [each for each in trainer.callbacks if isinstance(each, ModelCheckpoint)]
        paths = [[k.best_model_path, k.last_model_path, *k.best_k_models] for k in keepers]
        relative = [[path.removeprefix(str(self.root)) for path in each] for each in paths]
        return {"steps": model.steps, "weights": weights_of(model), "paths": relative}

    def lose_disk(self):
        if self.run:
            on_first_rank(lambda: shutil.rmtree(self.root, ignore_errors=True))


def compare(case, folder, name):
    files, stored = Way(folder / "files"), Way(folder / "stored", name)
    # Lightning moves a temporary file into place. From another file system that is a copy, which
    # would write through a link into the checkpoint that it names.
    with mock.patch("tempfile.mkstemp", functools.partial(tempfile.mkstemp, dir=folder.parent)):
        with_files = case(files)
    assert_same_values(case(stored), with_files)
    barrier()

    def is_checkpoint(path):
        return path.suffix in (".ckpt", ".pt") and path.exists()

    assert list(filter(is_checkpoint, stored.root.rglob("*"))) == []
    on_disk = list(filter(is_checkpoint, files.root.rglob("*")))
    kept = tk.Run(name, distributed=False).checkpoints()
    assert sum(len(each.tags) for each in kept) == len(on_disk)
    assert len(kept) == len({path.resolve() for path in on_disk})
    for path in on_disk:
        expected = torch.load(path)
        got = stored.plugin.load_checkpoint(stored.root / path.relative_to(files.root))
        assert got.keys() == expected.keys()
        for key in got.keys() - {"callbacks"}:
            assert_same_values(got[key], expected[key], f"{path}: {key}")
    barrier()


BEST = {"monitor": "score"}
OPTIONS = {
    "defaults": {},
    "one_name_for_the_best_three": BEST | {"filename": "best", "save_top_k": 3},
    "no_version_counter": BEST
    | {"filename": "b", "save_top_k": 2, "enable_version_counter": False},
    "all_under_one_name": {"filename": "model", "save_top_k": -1},
    "only_last": {"save_top_k": 0, "save_last": True},
    "link": BEST | {"save_last": "link", "save_top_k": 2},
    "link_to_one_name": {"filename": "now", "save_last": "link"},
    "slashes_and_link": BEST | {"filename": "{epoch}/model", "save_top_k": 2, "save_last": "link"},
    "slash_in_the_metric": {"monitor": "val/score", "filename": "{val/score:.0f}", "mode": "max"},
    "names_that_no_tag_can_spell": BEST | {"filename": "é {epoch}@x", "save_top_k": 2},
    "bare_numbers": {"filename": "{epoch}", "auto_insert_metric_name": False, "every_n_epochs": 2},
    "every_n_steps": {"every_n_train_steps": 3, "save_top_k": -1, "save_last": True},
    "time_interval": {"train_time_interval": datetime.timedelta(0), "save_last": True},
    "after_validation": BEST | {"save_on_train_epoch_end": False, "save_last": True},
}


def stopped_and_resumed(options, first_epochs=3, **trainer_options):
    """Trains, goes on from "last" or the best on an empty disk, and loads the best in each way."""

    def case(way):
        keep = way.keep(**options)
        first = way.fit(way.trainer(keep, epochs=first_epochs, **trainer_options))
        way.lose_disk()
        start = "last" if keep.save_last else keep.best_model_path
        trainer = way.trainer(keep := way.keep(**options), epochs=6, **trainer_options)
        second = way.fit(trainer, model := Model(), ckpt_path=start)
        assert second["steps"][0] > 0
        if not keep.best_model_path:
            return [first, second]
        trainer.test(model, ckpt_path="best", verbose=False)
        loaded = Model.load_from_checkpoint(keep.best_model_path)
        return [first, second, weights_of(model), weights_of(loaded)]

    return case


def only_weights(way):
    keep = way.keep(**BEST, save_weights_only=True, save_top_k=2)
    seen = way.fit(trainer := way.trainer(keep), model := Model())
    trainer.validate(model, ckpt_path="best", verbose=False)
    keep.to_yaml()
    return [seen, weights_of(model), (way.root / "ckpt/best_k_models.yaml").exists()]


def two_callbacks_with_the_same_names(way):
    def keepers():
        lowest = way.keep("lowest", **BEST, filename="m", save_top_k=2, save_last="link")
        return lowest, way.keep("highest", **BEST, filename="m", mode="max", save_last=True)

    first = way.fit(way.trainer(*keepers(), epochs=3))
    way.lose_disk()
    return [first, way.fit(way.trainer(*keepers(), epochs=6), ckpt_path="last")]


def a_link_in_a_folder_inside_another(way):
    def keepers():
        return way.keep(save_last=True), way.keep("ckpt/best", **BEST, save_last="link")

    first = way.fit(way.trainer(*keepers(), epochs=3))
    return [first, way.fit(way.trainer(*keepers()), ckpt_path=way.root / "ckpt/last.ckpt")]


def a_new_job_in_the_same_folder(way):
    def fit(lr, **options):
        trainer = way.trainer(way.keep(save_last=True), epochs=options.pop("epochs", 1))
        return way.fit(trainer, Model(lr), **options)

    return [fit(0.1), fit(0.2), fit(0.3, epochs=2, ckpt_path="last")]


def a_new_job_in_the_loggers_next_folder(way):
    def fit(version):
        logger = CSVLogger(way.root, version=version)
        return way.fit(way.trainer(epochs=1, logger=logger), Model(0.1 + version))

    return [fit(0), fit(1)]


def going_back_to_an_older_file(way):
    def trainer():
        return way.trainer(way.keep(save_top_k=-1, save_last=True), epochs=3)

    older = way.root / "ckpt/epoch=0-step=2.ckpt"
    return [way.fit(trainer()), way.fit(trainer(), Model(0.5), ckpt_path=older)]


def nothing_to_resume_from(way):
    with pytest.raises(FileNotFoundError):
        way.fit(way.trainer(), ckpt_path=way.root / "missing.ckpt")
    with pytest.raises(ValueError, match="no HPC checkpoint"):
        way.fit(way.trainer(), ckpt_path="hpc")
    return way.fit(way.trainer(way.keep(save_last=True), epochs=1), ckpt_path="last")


def scores_that_are_nan(way):
    model = Model(scores=[math.nan, 2.0, math.nan])
    return way.fit(way.trainer(way.keep(**BEST, filename="b"), epochs=3), model)


def another_extension(way):
    def keeper():
        keep = way.keep(save_last="link")
        keep.FILE_EXTENSION, keep.CHECKPOINT_NAME_LAST = ".pt", "newest"
        return keep

    way.fit(way.trainer(keeper(), epochs=2))
    return way.fit(way.trainer(keeper(), epochs=3), ckpt_path="last")


def after_an_exception(make_callback, **fit_options):
    def case(way):
        model = Model()
        model.fails_at = 3
        with pytest.raises(InterruptedError):
            way.trainer(make_callback(way)).fit(model)
        way.lose_disk()
        seen = way.fit(way.trainer(make_callback(way), epochs=3), **fit_options)
        assert seen["steps"][0] == 3
        return seen

    return case


def requeued_by_slurm(way):
    seen = []
    for epochs, start in [(1, None), (2, "hpc"), (3, None)]:
        trainer = way.trainer(epochs=epochs, enable_checkpointing=False)
        slurm = "lightning.pytorch.plugins.environments.SLURMEnvironment.detect"
        with mock.patch(slurm, return_value=epochs == 3):
            seen.append(way.fit(trainer, ckpt_path=start))
        # This is what Lightning's signal handler does before it calls scontrol.
        path = trainer.strategy.broadcast(trainer._checkpoint_connector.hpc_save_path(way.root))
        trainer.save_checkpoint(path)
        way.lose_disk()
    assert [each["steps"] for each in seen] == [[0, 1], [2, 3], [4, 5]]
    return seen


def saving_by_hand(way):
    seen = way.fit(trainer := way.trainer(epochs=1, enable_checkpointing=False))
    for folder, weights_only in itertools.product("ab", (False, True)):
        trainer.save_checkpoint(way.root / folder / "final.ckpt", weights_only)
    trainer.save_checkpoint(way.root / "a/final.ckpt")
    return [seen, weights_of(Model.load_from_checkpoint(way.root / "b/final.ckpt"))]


def tuning_first(way):
    trainer, model = way.trainer(epochs=1), Model()
    Tuner(trainer).lr_find(model, num_training=4, update_attr=False)
    Tuner(trainer).scale_batch_size(model, max_trials=1, steps_per_trial=1)
    assert way.run is None or way.plugin.latest() is None
    return way.fit(trainer, model)


def moving_from_files(way):
    """The folder has real files from before the plug-in was added."""
    options = {"save_last": True, "filename": "now"}
    before = Way(way.root)
    before.fit(before.trainer(before.keep(**options), epochs=1))
    return [
        way.fit(way.trainer(way.keep(**options), epochs=epochs), ckpt_path="last")
        for epochs in (2, 3)
    ]


def model_parallel_with_whole_checkpoints(way):
    def fit(epochs):
        strategy = ModelParallelStrategy(world_size(), 1, save_distributed_checkpoint=False)
        trainer = way.trainer(way.keep(save_last="link"), epochs=epochs, strategy=strategy)
        return way.fit(trainer, ShardedModel(), ckpt_path="last")

    first = fit(1)
    way.lose_disk()
    second = fit(2)
    assert second["steps"] == [2, 3]
    return [first, second]


def with_fabric(way):
    way.plugin = tk.lightning.CheckpointIO(way.run) if way.run else None
    strategy = "ddp" if world_size() > 1 else "auto"
    fabric = lightning.Fabric(
        accelerator="cpu", strategy=strategy, devices=world_size(), plugins=way.plugin
    )
    fabric.launch()
    state = {"model": Model().layer, "epoch": "first"}
    for folder in "ab":
        state["model"].bias.data += 1
        fabric.save(way.root / folder / "state.pt", state)
    fabric.load(way.root / "a/state.pt", state)
    return weights_of(state["model"])


CASES = {name: stopped_and_resumed(options) for name, options in OPTIONS.items()} | {
    "in_the_background": stopped_and_resumed(
        BEST | {"filename": "best", "save_top_k": 2, "save_last": "link"}, in_background=True
    ),
    # The first checkpoint is saved before there is a link, so its job's successor knows of none.
    "link_that_dangles": stopped_and_resumed({"save_last": "link"}, 1),
    "link_that_dangles_later": stopped_and_resumed(OPTIONS["link"], 1),
    "link_that_follows": stopped_and_resumed(OPTIONS["link_to_one_name"], 1),
    "save_on_exception": after_an_exception(
        lambda way: way.keep(save_on_exception=True, save_last=True), ckpt_path="last"
    ),
    "on_exception_checkpoint": after_an_exception(lambda way: OnExceptionCheckpoint(way.root)),
}
CASES |= {
    case.__name__: case
    for case in (
        only_weights,
        two_callbacks_with_the_same_names,
        a_link_in_a_folder_inside_another,
        a_new_job_in_the_same_folder,
        a_new_job_in_the_loggers_next_folder,
        going_back_to_an_older_file,
        nothing_to_resume_from,
        scores_that_are_nan,
        another_extension,
        requeued_by_slurm,
        saving_by_hand,
        tuning_first,
        moving_from_files,
        with_fabric,
    )
}


def on_several_ranks(folder, names):
    cases = CASES | {"model_parallel": model_parallel_with_whole_checkpoints}
    for name in names:
        print("case:", name, flush=True)
        compare(cases[name], folder / name, f"lightning/{name}")
    with pytest.raises(tk.UsageError, match="save_distributed_checkpoint=False"):
        Way(folder, "lightning/sharded").trainer(strategy=ModelParallelStrategy()).fit(Model())
