"""Real torchrun jobs on gloo. The ranks' own checks are in the modules that end in _job."""

import pytest
import torch
from safetensors.torch import load_file

import tensorkeep as tk
from tests.e2e.tensors import assert_same_values
from tests.python.jobs import torchrun


def test_four_ranks_save_and_any_number_restore(cli):
    torchrun("ranks_job", 4, "save_fsdp", "save_ddp", "save_dcp", "save_steadily", "fail_together")
    for ranks in (1, 2, 3):
        torchrun("ranks_job", ranks, "restore_fsdp", "load_dcp")
    shards = {blob["name"]: blob["shard_count"] for blob in cli.json("show", "team/fsdp")["blobs"]}
    assert (shards["model.0.weight"], shards["optim.state.model.0.weight.exp_avg"]) == (4, 4)


def test_a_killed_save_leaves_nothing_and_does_not_lock_the_quota(cli):
    cli("quota", "tight", "200MB")
    torchrun("ranks_job", 2, "die_while_saving", succeeds=False)
    assert cli.json("ls") == []
    assert len(cli.json("uploads")) == 1
    torchrun("ranks_job", 2, "save_after_restart")
    assert [each["name"] for each in cli.json("ls")] == ["tight/run@1"]
    assert cli.json("uploads") == []


def test_every_kind_of_parallelism_resumes_as_if_unbroken(cli, tmp_path):
    torchrun(
        "layouts_job",
        2,
        "save_all",
        "resume_all",
        "refuse_together",
        "keep_what_is_each_ranks_own",
        "through_dcp",
    )
    torchrun("layouts_job", 3, "resume_all")

    # A reader in one process gets rank 0's values, under their plain names.
    with pytest.warns(UserWarning, match="different values for 'model.1.running_mean'"):
        loaded = dict(tk.load("ddp", select="model"))
    assert_same_values(loaded, dict(tk.load("ddp-of-rank-0")))
    with pytest.warns(UserWarning, match="different values"):
        assert list(tk.load("ddp", select="*.running_var")) == ["model.1.running_var"]
    told = cli.output("pull", "ddp", tmp_path / "w.safetensors", "--only", "*.running_*")
    assert "rank 0's" in told
    expected = {f"model.{key}": value for key, value in loaded.items() if "running" in key}
    assert_same_values(load_file(tmp_path / "w.safetensors"), expected)
    cli("pull", "ddp", tmp_path / "all.pt")
    assert_same_values(dict(torch.load(tmp_path / "all.pt")["model"]), loaded)
    cli("pull", "ddp", tmp_path / "1.safetensors", "--only", "rank1:model.*")
    assert len(load_file(tmp_path / "1.safetensors")) == 2

    # The stages' optimizers come out as one, over the whole model.
    model = torch.nn.ModuleDict({f"layer{i}": torch.nn.Linear(6, 6) for i in range(6)})
    optimizer = torch.optim.Adam(model.parameters())
    with pytest.warns(UserWarning, match="numbered stage by stage"):
        stages = tk.load("pipeline")
    model.load_state_dict(stages["model"])
    optimizer.load_state_dict(stages["optim"])
    moment = tk.load("pipeline", select="optim.state.model.layer4.bias.exp_avg")
    assert torch.equal(optimizer.state[model["layer4"].bias]["exp_avg"], moment)


def test_random_states_over_random_layouts():
    torchrun("property_job", 4, "save_cases")
    torchrun("property_job", 2, "save_cases", "restore_cases_of_others")
    torchrun("property_job", 3, "save_cases", "restore_cases_of_others")
