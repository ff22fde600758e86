"""A data folder of each stored format opens whole. Those folders never change."""

import os
import shutil
from pathlib import Path

import pytest

import tensorkeep as tk
from tests.e2e.tensors import assert_same_values
from tests.stored.contents import ADMIN, FLAGS, drifted_to, pushed_files, state_at
from tests.support.programs import Cli, Server, run_server

FOLDERS = sorted(Path(__file__).parent.glob("version-*"))


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def old(request, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORKEEP_TOKEN", ADMIN)
    return shutil.copytree(request.param, tmp_path / "old")


def assert_checkpoints_are_whole(server, tmp_path):
    cli = Cli(server.address)
    verified = {each["name"] for each in cli.json("verify")}
    with_deltas = {name for name in verified if name.startswith("steps/")}
    assert verified - with_deltas - {"team/old@9"} == {
        "default/files@1",
        "team/run@2",
        "team/run@3",
    }
    assert len(with_deltas) == (0 if "version-1" in os.environ["PYTEST_CURRENT_TEST"] else 2)
    for name in with_deltas:
        assert_same_values(tk.load(name, server=server.address), drifted_to(int(name[-1])))
    for step in (2, 3):
        loaded = tk.load(f"team/run@{step}", server=server.address)
        assert_same_values(loaded, state_at(step))
        assert loaded["tied"].data_ptr() == loaded["frozen"].data_ptr()
    cli("pull", "files", tmp_path / "files")
    assert {
        name: (tmp_path / "files" / name).read_bytes() for name in pushed_files()
    } == pushed_files()


def test_the_current_format_has_a_folder(server):
    assert (server.data / "FORMAT").read_text() == (FOLDERS[-1] / "FORMAT").read_text()


@pytest.mark.parametrize("arch", ["x86", "s390x"])
def test_it_opens_with_all_that_it_knew_and_takes_new_saves(old, arch, tmp_path):
    with Server(old, *FLAGS, arch=arch) as server:
        assert_checkpoints_are_whole(server, tmp_path)
        cli = Cli(server.address)
        shown = cli.json("show", "team/run@healthy")
        assert (shown["name"], shown["tags"], shown["metrics"]) == (
            "team/run@2",
            ["best"],
            {"loss": 0.5},
        )
        assert cli.json("quota", "team")["quota_bytes"] == 10**9
        assert cli.json("retain", "team/run")["policy"]["last"] == 5
        assert [token["label"] for token in cli.json("tokens")] == ["reader"]
        again = tk.save(state_at(2), "team/run", server=server.address)
        assert (again.step, again.digest) == (4, shown["digest"])


def test_equal_tensors_alone_do_not_make_a_new_save_identical_to_an_old_one(old):
    with Server(old, *FLAGS) as server:
        for _ in range(2):
            tk.save(state_at(3) | {"plain": None}, "team/run", server=server.address)
        infos = Cli(server.address).json("ls", "team/run")[-3:]
        assert len({info["digest"] for info in infos}) == 1
        assert [info["identical_to"] for info in infos] == [None, None, "team/run@4"]


@pytest.mark.parametrize("old", FOLDERS[1:], ids=lambda folder: folder.name, indirect=True)
def test_its_trash_can_be_undeleted(old):
    with Server(old, *FLAGS) as server:
        [back] = Cli(server.address).json("undelete", "team/old@release")["checkpoints"]
        assert (back["name"], back["notes"]) == ("team/old@9", {"commit": "4f2a"})
        assert_same_values(tk.load("team/old", server=server.address), state_at(9))


def test_its_catalog_can_be_rebuilt(old, tmp_path):
    (old / "catalog.db").unlink()
    assert run_server("rebuild", "--data", old).returncode == 0
    with Server(old, *FLAGS) as server:
        assert_checkpoints_are_whole(server, tmp_path)


def test_a_migration_leaves_it_as_it_was(old, tmp_path):
    def contents():
        return {path: path.read_bytes() for path in old.rglob("*") if path.is_file()}

    before = contents()
    assert run_server("migrate", "--from", old, "--data", tmp_path / "new").returncode == 0
    assert contents() == before
    with Server(tmp_path / "new", *FLAGS) as server:
        assert_checkpoints_are_whole(server, tmp_path)
