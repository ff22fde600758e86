"""Trains a model of transformers under FSDP2, and saves it with its logits."""

import torch
from torch.distributed.fsdp import fully_shard

import tensorkeep as tk
from tests.gateway.networks import llama, logits_of
from tests.python.jobs import RANK, join_job, run_named, whole


def train_and_save():
    model = llama(tie_word_embeddings=True).train()
    for module in (*model.model.layers, model):
        fully_shard(module, mesh=MESH)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    run = tk.Run("team/sharded")
    for step in (1, 2):
        batch = torch.randint(64, (2, 8), generator=torch.Generator().manual_seed(step + 10 * RANK))
        model(batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        run.save(
            {"model": model, "optim": optimizer}, step, files={"rank": b"%d" % RANK}, wait=False
        )
    run.wait()
    expected = {"weights": whole(model.state_dict()), "logits": logits_of(model)}
    if RANK == 0:
        tk.save(expected, "team/expected")


def save_differing_values():
    for step, name in enumerate(["weight", "running_mean"], 1):
        model = torch.nn.BatchNorm1d(1)
        getattr(model, name).data.fill_(10 + RANK)
        tk.Run("team/differing").save({"model": model}, step)


if __name__ == "__main__":
    MESH = join_job()
    run_named(globals())
