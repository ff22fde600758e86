"""What a pull does to the place that it writes to: modes, leftovers, and odd file systems."""

import contextlib
import os
import signal
import stat
import subprocess
import time

import numpy as np
import onnx
import pytest
import torch

from tests.support.network_mount import network_mount
from tests.support.programs import run_server


@pytest.fixture
def out(tmp_path):
    before = os.umask(0o022)
    (tmp_path / "out").mkdir()
    yield tmp_path / "out"
    os.umask(before)


@pytest.fixture
def model(tk, write):
    path = write({"w": torch.randn(2**23)}, "in/model.safetensors")
    tk("push", path, "file")
    tk("push", path.parent, "folder")
    return path


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def hidden(folder):
    return set(folder.glob(".*"))


@contextlib.contextmanager
def pull_stopped_midway(tk, name, path, under=()):
    """Yields the process and its hidden folder, and kills it afterwards."""
    before = hidden(path.parent)

    def started():
        return [each for each in hidden(path.parent) - before if (each / "output").exists()]

    while True:
        with subprocess.Popen([*under, *tk.command("pull", name, path)]) as process:
            try:
                while process.poll() is None and not started():
                    pass
                process.send_signal(signal.SIGSTOP)
                if process.returncode is None:
                    os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
                if folders := started():
                    yield process, folders[0]
                    return
                process.send_signal(signal.SIGCONT)
                assert process.wait() == 0
            finally:
                process.kill()
        # It ended before it could be stopped.
        path = path.with_name(f"again-{path.name}")


@pytest.mark.parametrize("mode", [0o600, 0o400, 0o664, 0o750], ids=oct)
def test_a_replaced_file_keeps_its_mode(tk, model, out, mode):
    (out / model.name).touch()
    (out / model.name).chmod(mode)
    tk("pull", "file", out)
    assert (out / model.name).read_bytes() == model.read_bytes()
    assert mode_of(out / model.name) == mode


def test_new_files_follow_the_umask_and_a_replaced_folder_keeps_its_mode(tk, model, out):
    tk("pull", "file", out / model.name)
    tk("pull", "folder", out / "new")
    (out / "private").mkdir(0o700)
    tk("pull", "folder", out / "private")
    modes = {path.name: mode_of(path) for path in out.iterdir()}
    assert modes == {model.name: 0o644, "new": 0o755, "private": 0o700}


def test_the_files_beside_a_main_one_keep_their_modes(tk, out, tmp_path):
    weights = onnx.numpy_helper.from_array(np.ones(4096, np.float32), "w")
    graph = onnx.helper.make_graph([], "g", [], [], [weights])
    onnx.save(
        onnx.helper.make_model(graph),
        tmp_path / "m.onnx",
        save_as_external_data=True,
        location="m.data",
    )
    tk("push", tmp_path / "m.onnx", "m")
    tk("pull", "m", out / "renamed.onnx")
    (out / "renamed.onnx").chmod(0o640)
    (out / "m.data").chmod(0o600)
    tk("pull", "m", out / "renamed.onnx")
    assert {p.name: mode_of(p) for p in out.iterdir()} == {"renamed.onnx": 0o640, "m.data": 0o600}


def test_the_next_pull_clears_what_killed_ones_left_and_spares_a_live_one(tk, model, out):
    with pull_stopped_midway(tk, "file", out / "live.safetensors") as (live, its_folder):
        assert mode_of(its_folder) == 0o700
        with contextlib.ExitStack() as doomed:
            for number, name in enumerate(["file", "folder", "file"]):
                doomed.enter_context(pull_stopped_midway(tk, name, out / f"killed{number}"))
        assert len(hidden(out)) == 4
        tk("pull", "file", out / model.name)
        assert hidden(out) == {its_folder}
        live.send_signal(signal.SIGCONT)
        assert live.wait() == 0
    assert hidden(out) == set()
    assert next(out.glob("*live.safetensors")).read_bytes() == model.read_bytes()


def test_a_pull_whose_lock_cannot_be_seen_counts_as_live_for_a_day(tk, model, out, tmp_path):
    under = ["env", f"LD_PRELOAD={network_mount(tmp_path)}"]
    with pull_stopped_midway(tk, "file", out / "a", under) as (_, without_a_lock):
        pass
    with pull_stopped_midway(tk, "file", out / "b") as (_, local):
        from_elsewhere = local.rename(out / ".tensorkeep-0123-4567.partial")
    (out / ".mine.partial").touch()
    tk("pull", "file", out / model.name)
    assert hidden(out) == {without_a_lock, from_elsewhere, out / ".mine.partial"}
    for path in out.rglob("*"):
        os.utime(path, (time.time() - 25 * 3600,) * 2)
    tk("pull", "file", out / model.name)
    assert hidden(out) == {out / ".mine.partial"}


def test_a_pull_works_on_a_mount_without_locks_modes_or_folder_syncs(
    tk, model, out, tmp_path, monkeypatch
):
    failing = network_mount(tmp_path, "EIO")
    monkeypatch.setenv("LD_PRELOAD", str(network_mount(tmp_path)))
    for name in ["file", "file", "folder"]:
        tk("pull", name, f"{out}/new/{name}/")
        assert (out / "new" / name / model.name).read_bytes() == model.read_bytes()
    monkeypatch.setenv("LD_PRELOAD", str(failing))
    assert "cannot sync" in tk.fails(1, "pull", "folder", out / "failed")


def test_a_server_refuses_a_folder_that_cannot_be_synced(tmp_path):
    under = ["env", f"LD_PRELOAD={network_mount(tmp_path, only_sync=True)}"]
    result = run_server("--data", tmp_path / "data", "--listen", "127.0.0.1:0", under=under)
    assert (result.returncode, "cannot sync" in result.stderr) == (1, True)
