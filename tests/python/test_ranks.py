"""Real torchrun jobs on gloo. The ranks' own checks are in ranks_job.py."""

import os
import subprocess
import sys
import tempfile

from tests.support.programs import ROOT


def torchrun(ranks, *functions, succeeds=True):
    """All meet through files, since PyTorch's TCP store would listen beyond loopback."""
    with tempfile.TemporaryDirectory() as folder:
        launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
        meeting = [
            "--rdzv-backend=c10d",
            "--rdzv-conf=store_type=file",
            f"--rdzv-endpoint={folder}/agents",
            "--local-addr=127.0.0.1",
        ]
        job = ["-m", "tests.python.ranks_job", f"file://{folder}/ranks", *functions]
        environment = os.environ | {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
        result = subprocess.run(
            [*launcher, *meeting, *job],
            cwd=ROOT,
            env=environment,
            capture_output=True,
            text=True,
            timeout=300,
        )
    assert (result.returncode == 0) == succeeds, result.stderr


def test_four_ranks_save_and_any_number_restore(cli):
    torchrun(4, "save_fsdp", "save_ddp", "save_dcp", "fail_together")
    for ranks in (1, 2, 3):
        torchrun(ranks, "restore_fsdp", "load_dcp")
    shards = {blob["name"]: blob["shard_count"] for blob in cli.json("show", "team/fsdp")["blobs"]}
    assert (shards["model.0.weight"], shards["optim.state.0.exp_avg"]) == (4, 4)


def test_a_killed_save_leaves_nothing_and_does_not_lock_the_quota(cli):
    cli("quota", "tight", "200MB")
    torchrun(2, "die_while_saving", succeeds=False)
    assert cli.json("ls") == []
    assert len(cli.json("uploads")) == 1
    torchrun(2, "save_after_restart")
    assert [each["name"] for each in cli.json("ls")] == ["tight/run@1"]
    assert cli.json("uploads") == []
