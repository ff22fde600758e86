"""The Trainer's `resume` on a file system that has no locks, and cannot sync a folder."""

import torch

from tests.python import scripts
from tests.support.network_mount import network_mount

# Both ranks have found the folder missing before either pulls it.
TWO_RANKS = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
import tensorkeep.huggingface as huggingface

pull, together = huggingface.pull, threading.Barrier(2)

def pull_together(*arguments, **options):
    together.wait(timeout=60)
    pull(*arguments, **options)

huggingface.pull = pull_together
with ThreadPoolExecutor(2) as ranks:
    (folder,) = set(ranks.map(huggingface.Callback("job").resume, [sys.argv[1]] * 2))
print("resumed from", folder)
"""


def test_ranks_that_cannot_lock_resume_from_one_folder(cli, write, tmp_path, monkeypatch):
    model = write({"w": torch.randn(2**20)}, "saved/model.safetensors")
    cli("push", model.parent, "job@5")
    monkeypatch.setenv("LD_PRELOAD", str(network_mount(tmp_path)))
    output = scripts.run(TWO_RANKS, tmp_path / "out")
    (pulled,) = (tmp_path / "out").rglob("model.safetensors")
    assert f"resumed from {pulled.parent}\n" in output
    assert pulled.read_bytes() == model.read_bytes()
    assert list((tmp_path / "out").rglob(".*")) == []
