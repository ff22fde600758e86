"""What the processes of test_jax.py do. JAX fixes its number of devices when it starts."""

import os
import signal
import sys
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from flax.core import freeze
from flax.training.train_state import TrainState
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import tensorkeep as tk

if "PROCESS" in os.environ:
    ADDRESS = "127.0.0.1:7000"
    jax.distributed.initialize(
        ADDRESS, 2, int(os.environ["PROCESS"]), coordinator_bind_address=ADDRESS
    )
FOLDER = Path(sys.argv[1])
MESH = Mesh(np.array(jax.devices()), "x")
MODEL = nn.Sequential([nn.Dense(16), nn.Dense(8, param_dtype=jnp.bfloat16)])
OPTIMIZER = optax.adamw(optax.cosine_decay_schedule(0.1, 10))


def sharded(values, *spec):
    sharding = NamedSharding(MESH, PartitionSpec(*spec))
    return jax.make_array_from_callback(values.shape, sharding, np.asarray(values).__getitem__)


def new_job(seed):
    params = MODEL.init(jax.random.key(seed), jnp.ones(4))
    params = jax.tree.map(lambda p: sharded(p, None, "x") if p.ndim == 2 else sharded(p), params)
    train = TrainState.create(apply_fn=MODEL.apply, params=freeze(params), tx=OPTIMIZER)
    return {"train": train, "key": jax.random.key(seed), "seen": []}


@jax.jit
def one_step(train, key):
    """The gradients are elementwise, since a sum across devices rounds by their number."""
    key, noise = jax.random.split(key)
    grads = jax.tree.map(lambda p: p + jax.random.normal(noise, p.shape, p.dtype), train.params)
    return train.apply_gradients(grads=grads), key


def train(job, steps):
    for _ in range(steps):
        job["train"], job["key"] = one_step(job["train"], job["key"])
        job["seen"].append(int(job["train"].step))


def bits_of(job):
    leaves = [*jax.tree.leaves(job["train"]), jax.random.key_data(job["key"]), job["seen"]]
    return b"".join(np.asarray(leaf).tobytes() for leaf in leaves)


def train_unbroken():
    job = new_job(0)
    with tk.Run("jax") as run:
        assert run.restore(job) == 0
        train(job, 3)
        run.estimate(job).require_fit()
        run.save(job, 3, wait=False)
        train(job, 3)
    (FOLDER / "unbroken").write_bytes(bits_of(job))
    np.save(
        FOLDER / "kernel.npy",
        tk.load("jax", select="train.params.params.layers_0.kernel", framework="jax"),
    )


def resume():
    job = new_job(1)
    fresh, fresh_bits = dict(job), bits_of(job)
    assert tk.Run("jax").restore(job) == 3
    assert bits_of(fresh | {"seen": []}) == fresh_bits
    for old, new in zip(
        *(jax.tree.leaves(each["train"].params) for each in (fresh, job)), strict=True
    ):
        assert new.sharding == old.sharding
    train(job, 3)
    assert bits_of(job) == (FOLDER / "unbroken").read_bytes()


def restore_nnx_in_place():
    def new(seed):
        rngs = nnx.Rngs(seed)
        model = nnx.Sequential(nnx.Linear(4, 8, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))
        return model, nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)

    def step(model, optimizer):
        optimizer.update(model, nnx.grad(lambda m: (m(jnp.ones(4)) ** 2).sum())(model))
        return np.asarray(model.layers[0].kernel[...])

    first, second = new(0), new(1)
    step(*first)
    tk.save({"model": first[0], "optim": first[1], "state": nnx.state(first[0], nnx.Param)}, "nnx")
    state = nnx.state(new(2)[0], nnx.Param)
    tk.Run("nnx").restore({"model": second[0], "optim": second[1], "state": state})
    assert np.array_equal(*(jax.tree.leaves(s)[1] for s in (state, nnx.state(first[0], nnx.Param))))
    assert np.array_equal(step(*first), step(*second))


def keep_kinds_of_arrays():
    values = np.random.default_rng(0).standard_normal((8, 4), np.float32)
    keys = jax.random.split(jax.random.key(5, impl="rbg"), 4)
    saved = {"w": sharded(values, "x"), "weak": jnp.asarray(0.5), "keys": keys, "later": [keys[0]]}
    tk.save(saved | {"empty": jnp.zeros((0, 2))}, "kinds")
    abstract = jax.ShapeDtypeStruct(
        (8, 4), jnp.bfloat16, sharding=sharded(values, None, "x").sharding
    )
    state = saved | {
        "w": abstract,
        "weak": jnp.asarray(0.0),
        "later": None,
        "empty": jnp.ones((0, 2)),
    }
    tk.Run("kinds").restore(state, cast=True)
    assert state["w"].sharding == abstract.sharding
    assert np.array_equal(state["w"], values.astype(jnp.bfloat16))
    assert (float(state["weak"]), state["weak"].weak_type) == (0.5, True)
    assert (state["keys"] == keys).all()
    assert state["later"][0] == keys[0]

    with jax.set_mesh(jax.make_mesh((4,), ("x",))):
        real = {"w": jax.device_put(0 * values, PartitionSpec("x"))}
        state = jax.eval_shape(lambda each: each, real)
        tk.Run("kinds").restore(state, strict=False)
    assert state["w"].sharding.is_equivalent_to(real["w"].sharding, 2)
    assert np.array_equal(state["w"], values)

    other = jax.random.split(jax.random.key(5, impl="unsafe_rbg"), 4)
    with pytest.raises(tk.MismatchError, match="saved as a key<rbg>"):
        tk.Run("kinds").restore({"keys": other}, strict=False)
    with pytest.raises(tk.UsageError, match="pass a dict"):
        tk.Run("kinds").restore(new_job(0)["train"])
    tk.save({"n": np.array([2**40])}, "wide")
    with pytest.raises(tk.MismatchError, match="would narrow int64"):
        tk.Run("wide").restore({"n": jax.ShapeDtypeStruct((1,), np.int64)})
    saved["w"].delete()
    with pytest.raises(tk.UnsupportedError, match="'w': it has been deleted"):
        tk.save(saved, "kinds")


def load_from_pytorch():
    state = {"model": {"0": {"weight": sharded(np.zeros((8, 4), jnp.bfloat16), "x")}}}
    tk.Run("torch").restore(state, strict=False, rename={})
    assert np.array_equal(
        state["model"]["0"]["weight"].astype("float32"), np.load(FOLDER / "w.npy")
    )
    loaded = tk.load("torch", framework="jax")
    assert isinstance(loaded["model"]["0.weight"], jax.Array)
    assert loaded["count"].tolist() == [2**40]
    assert "torch" not in sys.modules


def save_from_two_processes():
    values, run = np.random.default_rng(0).standard_normal((8, 4), np.float32), tk.Run("hosts")
    for step in range(1, 100):
        run.save({"w": sharded(values + step, "x"), "b": sharded(values)}, step, wait=False)
        if step == 2 and jax.process_index() == 1:
            os.kill(os.getpid(), signal.SIGUSR1)
        if run.preempted():
            break
    state = {"w": sharded(0 * values, None, "x"), "b": sharded(0 * values, "x")}
    assert run.restore(state) == step == 3
    for name, expected in {"w": values + 3, "b": values}.items():
        for shard in state[name].addressable_shards:
            assert np.array_equal(shard.data, expected[shard.index])


for function in sys.argv[2:]:
    globals()[function]()
