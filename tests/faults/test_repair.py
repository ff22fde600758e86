"""Rot, a lost catalog and a lost disk, as an operator meets them."""

import json
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest
import torch
from safetensors.torch import load_file

from tests.support.forwarder import Forwarder
from tests.support.programs import Cli, Server, program, run_server, wait_until


def flip(path, at):
    rotten = bytearray(path.read_bytes())
    rotten[at] ^= 1
    path.write_bytes(rotten)


@pytest.mark.parametrize("kind", ["segment", "manifest"])
def test_each_kind_of_harm_gives_exit_code_6(tk, server, write, tmp_path, kind):
    for size in (1000, 2000):
        tk("push", write({"w": torch.randn(size)}), "m")
    victim, other = sorted(server.objects(f"*.{kind}"), key=lambda path: -path.stat().st_mtime_ns)
    sound = victim.read_bytes()
    for harm in (
        lambda: flip(victim, 20),
        lambda: flip(victim, -50),
        lambda: victim.write_bytes(sound[:-1]),
        lambda: shutil.copy(other, victim),
        victim.unlink,
    ):
        harm()
        tk("verify", code=6)
        for command in (["pull", "m", tmp_path / "out"], ["cp", "m", "copy"]):
            assert "default/m@2 is damaged" in tk.fails(6, *command)
        assert tk.json("show", "m@healthy")["name"] == "default/m@1"
        victim.write_bytes(sound)
        tk("verify")


def test_the_scrub_names_the_tensors_and_the_others_can_be_pulled(tmp_path):
    tensors = {name: torch.randn(1000) for name in ("first", "second", "third")}
    torch.save(tensors | {"tied": tensors["second"]}, tmp_path / "m.pt")
    with Server(tmp_path / "store", "--scrub-every", "1s") as server:
        tk = Cli(server.address)
        tk("push", tmp_path / "m.pt", "m")
        (segment,) = server.objects("*.segment")
        flip(segment, segment.read_bytes().index(tensors["second"].numpy().tobytes()) + 99)
        wait_until(lambda: "scrub: default/m@1 is damaged" in server.log(), "the scrub")
        assert 'it affects "second", "tied"' in server.log()
        assert 'it affects "second", "tied"' in tk.json("show", "m")["damage"]
        tk.fails(3, "show", "m@healthy")

        out = tmp_path / "rest.safetensors"
        assert tk.output("pull", "m", out, "--skip-damaged").count("which is damaged") == 2
    torch.testing.assert_close(load_file(out), {name: tensors[name] for name in ("first", "third")})


@pytest.mark.parametrize("arch", ["x86", "s390x"])
def test_rebuild_recovers_the_checkpoints_and_their_labels(tk, server, write, arch):
    path = write({"w": torch.randn(2**19)})
    for name in ("team/m@10", "team/m@20", "other"):
        tk("push", path, name)
    tk("rm", "team/m@10", "--purge")
    tk("tag", "team/m", "best")
    before = tk.json("ls"), tk.json("du")[1]["stored_bytes"]
    assert "in use by another server" in run_server("rebuild", "--data", server.data).stderr
    server.kill()
    for file in server.data.glob("catalog.db*"):
        file.unlink()

    refused = run_server("--data", server.data, "--listen", "127.0.0.1:0")
    assert refused.returncode == 6
    assert f"tensorkeep-server rebuild --data {server.data}" in refused.stderr
    command = [*program("tensorkeep-server", arch), "rebuild", "--data", server.data]
    report = subprocess.check_output(command, text=True)
    assert "recovered default/other@1\nrecovered team/m@20\n" in report
    assert "tokens are as the journal has them" in report
    assert "so it stays" in run_server("rebuild", "--data", server.data).stdout

    with Server(server.data, listen=server.address):
        assert (tk.json("ls"), tk.json("du")[1]["stored_bytes"]) == before
        assert tk("pull", "team/m", "-") == path.read_bytes()


def test_a_backup_taken_under_load_restores_with_its_tags_and_quotas(tk, server, write, tmp_path):
    path = write({"w": torch.randn(2**22)})
    tk("push", path, "team/m@best")
    tk("quota", "team", "1GB")
    load = [*program("tensorkeep-job"), server.address, "work", "busy", "1"]
    with subprocess.Popen(load, stdout=subprocess.DEVNULL) as job:
        try:
            wait_until(
                lambda: (
                    tk.json("ls", "busy") and not tk.json("ls", "busy")[0]["name"].endswith("@1")
                ),
                "a deletion",
            )
            tk("backup", tmp_path / "monday")
            tk("backup", tmp_path / "tuesday", "--base", tmp_path / "monday")
        finally:
            job.kill()
    assert "is not empty" in tk.fails(1, "backup", tmp_path / "monday")
    linked = [
        file for file in (tmp_path / "tuesday/objects").iterdir() if file.stat().st_nlink == 2
    ]
    assert sum(file.stat().st_size for file in linked) > path.stat().st_size
    shutil.rmtree(tmp_path / "monday")

    with Server(tmp_path / "tuesday") as restored:
        again = Cli(restored.address)
        assert again("pull", "team/m@best", "-") == path.read_bytes()
        assert again.json("quota", "team")["quota_bytes"] == 10**9
        names = [info["name"] for info in again.json("ls", "busy")]
        assert len(names) >= 3
        subprocess.run([*program("tensorkeep-job"), restored.address, "check", *names], check=True)


def test_a_backup_of_a_damaged_store_has_the_rest(tk, server, write, tmp_path):
    tk("push", write({"w": torch.randn(10)}), "lost")
    server.objects("*.segment")[0].unlink()
    tk("push", write({"w": torch.randn(10)}), "sound")
    assert "is missing from the store" in tk.text("backup", tmp_path / "backup", code=6)
    with Server(tmp_path / "backup") as restored:
        assert [found["ok"] for found in Cli(restored.address).json("verify", code=6)] == [
            False,
            True,
        ]


def test_a_backup_reports_rot_and_no_later_one_inherits_it(tk, server, write, tmp_path):
    path = write({"w": torch.randn(2**19)})
    tk("push", path, "m", "--compress")
    [segment] = server.objects("*.segment")
    sound = segment.read_bytes()

    def copy_in(backup):
        return tmp_path / backup / "objects" / segment.name

    for number, victim in enumerate(server.objects()):
        flip(victim, 30)
        assert victim.name in tk.text("backup", tmp_path / f"rotten{number}", code=6)
        flip(victim, 30)
        tk("backup", tmp_path / f"after{number}", "--base", tmp_path / f"rotten{number}")
        for each in server.objects():
            copy = tmp_path / f"after{number}/objects" / each.name
            assert copy.read_bytes() == each.read_bytes()
            assert copy.stat().st_nlink == (1 if each == victim else 2)

    # Rot in the base is not linked, and rot in the store does not displace a sound copy.
    flip(copy_in("after0"), 5000)
    tk("backup", tmp_path / "fetched", "--base", tmp_path / "after0")
    flip(segment, 5000)
    tk("backup", tmp_path / "linked", "--base", tmp_path / "fetched")
    assert copy_in("fetched").read_bytes() == copy_in("linked").read_bytes() == sound


def test_verify_mends_each_kind_of_object_from_a_backup(tk, server, write, tmp_path):
    tensors = {"frozen": torch.randn(2**20), "head": torch.randn(9)}
    tk("push", write(tensors), "m@1")
    path = write(tensors | {"head": torch.randn(9)})
    tk("push", path, "m@2")
    tk("rm", "m@1", "--purge")
    tk("backup", tmp_path / "backup")
    sound = {each: each.read_bytes() for each in server.objects()}
    assert len(sound) == 4, "the second borrows from the first"

    borrowed = max(sound, key=lambda each: len(sound[each]))
    for each in sound:
        flip(each, 20) if each == borrowed else each.unlink()
    flip(tmp_path / "backup/objects" / borrowed.name, 99)
    [result] = tk.json("verify", "--repair-from", tmp_path / "backup", code=6)
    assert (len(result["mended"]), "damaged too" in result["not_mended"][0]) == (3, True)

    flip(tmp_path / "backup/objects" / borrowed.name, 99)
    assert "mended   default/m@2" in tk.text("verify", "--repair-from", tmp_path / "backup")
    assert {each: each.read_bytes() for each in server.objects()} == sound
    assert tk("pull", "m@healthy", "-") == path.read_bytes()
    assert "not a backup" in tk.fails(1, "verify", "--repair-from", tmp_path / "missing")


def test_a_backup_goes_on_after_a_restart_of_its_server(tk, server, write, tmp_path):
    for run in range(8):
        tk("push", write({"w": torch.randn(2**20)}), f"m{run}")
    with Forwarder(server.address, most_bytes=2**24) as narrow:
        command = Cli(narrow.address).command("--json", "backup", tmp_path / "backup")
        backup = subprocess.Popen(command, stdout=subprocess.PIPE)
        wait_until(lambda: len(list(tmp_path.glob("backup/objects/*.segment"))) > 1, "a part")
        server.kill()
        narrow.reset()
        # That is longer than a client waits for a server that has never answered.
        time.sleep(3)
        with Server(server.data, listen=server.address):
            result = json.loads(backup.communicate()[0])
    assert result["received_bytes"] < 10 * 2**22
    with Server(tmp_path / "backup") as restored:
        assert len(Cli(restored.address).json("verify")) == 8


def test_another_program_cannot_touch_the_catalog_while_it_serves(tk, server, write):
    def count():
        with closing(sqlite3.connect(server.data / "catalog.db", timeout=0)) as catalog:
            return catalog.execute("SELECT COUNT(*) FROM checkpoints").fetchone()

    tk("push", write({"w": torch.ones(1)}), "m")
    with pytest.raises(sqlite3.OperationalError, match="locked"):
        count()
    server.kill()
    assert count() == (1,)
