"""Tensors on a GPU. Skipped where there is none.

These use unittest, so that `./dev cuda` needs only PyTorch on that machine.
"""

import os
import subprocess
import sys
import tempfile
import unittest

import numpy as np
import torch

import tensorkeep as tk
from tensorkeep._memory.pinned import pin
from tensorkeep._memory.spare_pages import new_pages
from tensorkeep._ranks.fingerprints import weighted_sums
from tests.cuda.device import DEVICE

# Of a matrix whose square keeps a GPU busy for a while.
SLOW_SIZE = 8 if DEVICE == "cpu" else 8192


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@unittest.skipUnless(DEVICE == "cpu" or torch.cuda.is_available(), "there is no GPU")
class CudaTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.server = tk.serve(folder.name)
        self.addCleanup(self.server.close)

    def test_tensors_of_any_layout_come_back_on_either_device(self):
        base = torch.randn(64, 8, 33, 5, device=DEVICE)
        state = {
            "plain": base,
            "tied": base,
            "strided": base.bfloat16().transpose(0, 2)[1::2],
            "channels last": base.half().contiguous(memory_format=torch.channels_last),
            "conjugate": torch.randn(99, dtype=torch.complex64, device=DEVICE).conj(),
            "mask": base > 0,
            "scalar": torch.tensor(7, device=DEVICE),
            "empty": base[:0],
            "on the host": torch.randn(5),
        }
        tk.save(state, "m")
        for device in ("cpu", DEVICE):
            assert_identical(
                tk.load("m", device=device), {k: t.to(device) for k, t in state.items()}
            )

    def test_a_background_save_has_the_values_of_work_that_was_only_queued(self):
        weights, slow = (
            torch.zeros(2**24, device=DEVICE),
            torch.randn(SLOW_SIZE, SLOW_SIZE, device=DEVICE),
        )
        run = tk.Run("m")
        for step in (1, 2):
            for _ in range(20):
                slow @ slow
            weights += 1
            run.save({"w": weights}, step=step, wait=False)
            weights += 10
        run.wait()
        assert [tk.load(f"m@{step}")["w"].unique().tolist() for step in (1, 2)] == [[1], [12]]

    def test_a_resumed_job_goes_on_bit_for_bit(self):
        def new_job():
            layers = torch.nn.Linear(64, 256), torch.nn.Dropout(), torch.nn.Linear(256, 1)
            model = torch.nn.Sequential(*layers).to(DEVICE)
            optimizer = torch.optim.AdamW(model.parameters(), fused=True)
            return {"model": model, "optim": optimizer, "rng": tk.RNG()}

        def train(job):
            for _ in range(3):
                job["optim"].zero_grad()
                job["model"](torch.randn(32, 64, device=DEVICE)).square().mean().backward()
                job["optim"].step()
            return job["model"].state_dict()

        first, second = new_job(), new_job()
        train(first)
        tk.Run("m").save(first, step=3)
        uninterrupted = train(first)
        assert tk.Run("m").restore(second) == 3
        assert_identical(train(second), uninterrupted)

    @unittest.skipIf(DEVICE == "cpu", "the other tests of ranks cover the CPU")
    def test_ranks_resume_bit_for_bit(self):
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--local-addr=127.0.0.1"]
        torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
        environment = os.environ | {"TENSORKEEP_SERVER": self.server.address}
        # NCCL refuses two ranks on one GPU.
        jobs = [(each, "gloo", 2) for each in ("ddp", "zero", "fsdp1", "fsdp2")]
        for parallelism, backend, ranks in [*jobs, ("fsdp2", "nccl", 1)]:
            job = [f"--nproc-per-node={ranks}", "-m", "tests.cuda.ranks_job", parallelism, backend]
            with self.subTest(parallelism=parallelism, backend=backend):
                subprocess.run([*torchrun, *job], env=environment, check=True, timeout=300)

    def test_a_fingerprint_on_the_device_is_the_one_on_the_host(self):
        values, keys = torch.randn(1001, 33).half(), torch.randint(-(2**63), 2**63 - 1, (2, 4096))
        on_device = weighted_sums(values.to(DEVICE), keys.to(DEVICE))
        assert_identical(on_device.cpu(), weighted_sums(values, keys))

    @unittest.skipIf(DEVICE == "cpu", "this needs CUDA itself")
    def test_a_refusal_to_pin_is_a_warning_and_fails_no_later_kernel(self):
        pages = new_pages(2**20 + 1)
        array = np.frombuffer(pages, np.uint8)
        pin(array, pages, DEVICE)
        assert torch.from_numpy(array).is_pinned()
        with self.assertWarnsRegex(UserWarning, "1,048,577 bytes of host memory cannot be pinned"):
            pin(array, pages, DEVICE)
        assert torch.ones(3, device=DEVICE).sum() == 3

    @unittest.skipIf(DEVICE == "cpu", "this needs CUDA itself")
    def test_a_captured_step_goes_on_from_a_restore_bit_for_bit(self):
        model, inputs = torch.nn.Linear(64, 64, device=DEVICE), torch.randn(8, 64, device=DEVICE)
        rate = torch.tensor(0.01, device=DEVICE)
        optimizer = torch.optim.AdamW(model.parameters(), rate, capturable=True)
        state, graph = {"model": model, "optim": optimizer}, torch.cuda.CUDAGraph()

        def step():
            optimizer.zero_grad()
            model(inputs).square().sum().backward()
            optimizer.step()

        def replayed():
            for _ in range(3):
                graph.replay()
                rate.mul_(0.5)
            return model.weight.detach().clone()

        # The first step makes the optimizer's state, which a capture may not.
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda.synchronize()
            step()
            torch.cuda.synchronize()
        with torch.cuda.graph(graph):
            step()
        run = tk.Run("m")
        run.save(state, wait=False)
        uninterrupted = replayed()
        for options in {}, {"partial": True}:
            run.restore(state, **options)
            assert_identical(replayed(), uninterrupted)

    def test_a_state_of_several_batches_is_restored_and_followed(self):
        shapes = [(4096, 4097), (3,), (2**26 + 1,), (2049, 4096), (5, 7), (4096, 4096)]
        saved = {f"w{i}": torch.randn(shape, device=DEVICE) for i, shape in enumerate(shapes)}
        held = {name: torch.zeros_like(each) for name, each in saved.items()}
        held["w5"] = held["w5"].T
        run = tk.Run("m", delta=True)
        run.save(saved)
        with tk.follow("m", into=held) as follower:
            next(follower)
            assert_identical(held, saved)
            for each in saved.values():
                each.view(-1)[::97] += 1
            run.save(saved)
            next(follower)
            assert_identical(held, saved)
        run.restore(held, 1)
        assert_identical(held, tk.load("m@1", device=DEVICE))
        assert not torch.equal(held["w2"], saved["w2"])

    def test_a_tensor_that_the_state_lacks_comes_back_on_the_device(self):
        saved, state = {"ema": {"w": torch.randn(3, device=DEVICE)}}, {"ema": {}}
        tk.save(saved, "m")
        tk.Run("m").restore(state)
        assert_identical(state, saved)

    @unittest.skipIf(DEVICE == "cpu", "this needs CUDA itself")
    def test_a_save_waits_for_the_stream_that_is_current(self):
        weights, slow = torch.zeros(2**24, device=DEVICE), torch.randn(8192, 8192, device=DEVICE)
        torch.cuda.synchronize()
        with tk.Run("m") as run, torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(20):
                slow @ slow
            weights += 3
            run.save({"w": weights}, wait=False)
        assert tk.load("m")["w"].unique().tolist() == [3]

    def test_a_partial_restore_casts_in_place(self):
        saved = {"old": torch.randn(300, 7, device=DEVICE), "head": torch.randn(3, device=DEVICE)}
        tk.save(saved, "base")
        weights = torch.zeros(300, 7, dtype=torch.bfloat16, device=DEVICE)
        with self.assertWarnsRegex(UserWarning, "not in the state: 'head'"):
            options = {"partial": True, "rename": {"old": "new"}, "cast": True}
            tk.Run("m").restore({"new": weights}, "base@1", **options)
        assert_identical(weights, saved["old"].bfloat16())
