"""A job goes on training while its server is away."""

import signal
import threading
import time
from unittest import mock

import pytest
import torch

import tensorkeep as tk
from tensorkeep._memory.free_memory import free_memory_bytes
from tensorkeep._transfer import background
from tests.python import scripts
from tests.python.test_run import resident_bytes
from tests.support.programs import Relay, Server, wait_until

pytestmark = pytest.mark.filterwarnings("ignore:.*waits in memory")


def save_steps(run, steps, size=1000):
    weights = torch.empty(size)
    for step in steps:
        run.save({"w": weights.fill_(step)}, step, wait=False)


def stored():
    """Maps each step to the one value that its tensor has."""
    return {each.step: tk.load(each)["w"].unique().item() for each in tk.ls("m@")}


def test_the_newest_snapshot_and_the_milestones_are_stored_when_the_server_returns(server):
    run = tk.Run("m", keep_last=100, keep_every=4)
    run.save({"w": torch.ones(1)}, 1)
    server.kill()
    with pytest.warns(UserWarning, match="cannot reach the server") as told:
        save_steps(run, range(2, 12))
    assert "m@3 waits in memory until the server is back, in place of default/m@2" in str(
        told[0].message
    )
    assert "after the milestone default/m@4" in str(told[2].message)
    with Server(server.data, listen=server.address):
        assert run.wait().step == 11
        assert stored() == {1: 1, 4: 4, 8: 8, 11: 11}


def test_a_server_that_hangs_holds_up_no_save_and_costs_one_buffer_more_at_most(
    server, monkeypatch
):
    run, size, probe = tk.Run("m"), 2**24, mock.Mock(wraps=background.Probe)
    save_steps(run, [1], size)
    run.wait()
    before = resident_bytes()
    monkeypatch.setattr(background, "Probe", probe)
    server.process.send_signal(signal.SIGSTOP)
    save_steps(run, range(2, 9), size)
    # Only the first save has waited to learn that the server is away.
    assert probe.call_count == 1
    assert resident_bytes() - before < 1.5 * 4 * size
    server.process.send_signal(signal.SIGCONT)
    assert run.wait().step == 8
    assert stored() == {1: 1, 8: 8}


def test_a_server_that_is_only_slow_loses_no_save(server, monkeypatch):
    monkeypatch.setenv("TENSORKEEP_TRANSPORT", "grpc")
    with Relay(server, bytes_per_second=3e6) as link, tk.Run("m", server=link.address) as run:
        save_steps(run, [1], 2**21)
        save_steps(run, [2])
    assert stored() == {1: 1, 2: 2}


def test_a_snapshot_that_made_way_in_vain_is_reported(server, monkeypatch):
    server.kill()
    run = tk.Run("m")
    save_steps(run, [1])
    monkeypatch.setattr(background.Staging, "spans", mock.Mock(side_effect=MemoryError))
    with pytest.raises(MemoryError):
        save_steps(run, [2])
    with pytest.raises(tk.UnavailableError, match="m@1 failed: it made way"):
        run.wait()


def test_an_exit_says_what_it_waits_for_and_ctrl_c_ends_it(server):
    server.kill()
    job = scripts.start("import tensorkeep as tk; tk.Run('m').save(1, 7, wait=False)")
    assert "retrying for up to 1800 seconds" in job.stderr.readline()
    job.send_signal(signal.SIGINT)
    assert "m@7 failed" in job.communicate(timeout=60)[1]
    assert job.returncode == 1


def test_the_limit_covers_the_first_contact(server, caplog):
    server.kill()
    servers = []
    later = threading.Timer(3, lambda: servers.append(Server(server.data, listen=server.address)))
    later.start()
    saving = tk.Run("m")
    save_steps(saving, [1])
    try:
        assert tk.Run("other").restore({}) == 0
        assert saving.wait().step == 1
    finally:
        later.join()
        servers[0].kill()
    assert "retrying for up to 60 seconds" in caplog.text


def test_after_the_limit_an_error_names_its_step_and_the_later_save_goes_on(server):
    server.kill()
    run, steps = tk.Run("m", retry_seconds=2), iter(range(1, 10**6))
    start = time.monotonic()
    with pytest.raises(tk.UnavailableError, match=r"saving default/m@\d+ failed") as raised:
        save_steps(run, steps)
    assert time.monotonic() - start >= 2
    last = next(steps) - 1
    assert f"m@{last} " not in str(raised.value)
    with Server(server.data, listen=server.address):
        assert run.wait().step == last


@pytest.mark.parametrize("wait", [False, True])
def test_a_stale_error_drops_no_later_save(cli, wait):
    cli("quota", "default", "100kB")
    run = tk.Run("m")
    save_steps(run, [1], size=10**6)
    with pytest.raises(tk.NoSpaceError, match="saving default/m@1 failed"):
        run.save({"w": torch.full((9,), 2)}, 2, wait=wait)
    run.wait()
    assert stored() == {2: 2}


def test_a_state_that_cannot_be_saved_does_not_replace_the_one_that_waits(server):
    server.kill()
    run = tk.Run("m")
    save_steps(run, [1, 2])
    with pytest.raises(tk.UnsupportedError):
        run.save({"w": print}, 3, wait=False)
    with Server(server.data, listen=server.address):
        assert run.wait().step == 2


def test_a_save_whose_upload_was_lost_starts_again(cli):
    run = tk.Run("m", compress=True)
    run.save({"w": torch.randn(2**27)}, 1, wait=False)
    [upload] = wait_until(lambda: cli.json("uploads"), "the upload")
    cli("uploads", "--abort", upload["id"])
    assert run.wait().id != upload["id"]


def test_without_memory_for_a_milestone_the_job_waits(server, monkeypatch):
    assert free_memory_bytes() > 2**20
    monkeypatch.setattr(background, "free_memory_bytes", lambda: 0)
    server.kill()
    run = tk.Run("m", keep_every=1, retry_seconds=2)
    with pytest.raises(tk.UnavailableError, match="m@1 failed"):
        save_steps(run, [1, 2])
    with Server(server.data, listen=server.address):
        assert run.wait().step == 2
