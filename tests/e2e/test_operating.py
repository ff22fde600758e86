"""The commands with which an operator plans, looks and tidies."""

import subprocess

import pytest
import torch

from tests.support.programs import Cli, Server, program

pytestmark = pytest.mark.quick


def steps(tk, run):
    return [int(info["name"].split("@")[1]) for info in tk.json("ls", f"{run}@")]


def test_a_run_is_planned_without_a_server(server):
    server.kill()
    tk = Cli(server.address)
    command = "estimate --params 70B --dtype bf16 --optimizer adamw --keep 5 --every 30m"
    plan = tk.json(*command.split())
    assert plan["logical_bytes"] == 70e9 * (2 + 4 + 4 + 4)
    assert plan["peak_bytes"] == 6 * plan["logical_bytes"]
    assert plan["bytes_per_second"] == pytest.approx(plan["logical_bytes"] / 1800)
    text = tk.text(*command.split())
    assert all(
        part in text for part in ("70B x 14 bytes", "(5 + 1) x 980 GB", "5.88 TB", "544 MB/s")
    )


def test_the_plan_matches_what_pytorchs_adamw_keeps(tk):
    layer = torch.nn.Linear(100, 50)
    optimizer = torch.optim.AdamW(layer.parameters())
    layer(torch.randn(100)).sum().backward()
    optimizer.step()
    state = [t for kept in optimizer.state.values() for t in kept.values() if t.ndim > 0]
    real = sum(t.nbytes for t in [*layer.parameters(), *state])
    assert tk.json("estimate", "--params", 5050, "--dtype", "fp32")["logical_bytes"] == real


@pytest.mark.parametrize("kind", ["bfloat16", "float32", "mixed", "tiny"])
def test_the_expected_size_with_compression_is_within_two_percent(tk, write, kind):
    if kind == "tiny":
        tensors = {str(i): torch.randn(50 + i % 900).bfloat16() for i in range(20_000)}
    elif kind == "mixed":
        half_zeros = torch.cat([torch.zeros(10**7), torch.randn(10**7)])
        sparse = torch.randn(10**7) * (torch.rand(10**7) < 0.1)
        tensors = {"a": half_zeros, "b": sparse, "ids": torch.randint(50_000, (10**6,))}
    else:
        tensors = {"w": (0.02 * torch.randn(5 * 10**7)).to(getattr(torch, kind))}
    path = write(tensors)
    tk("quota", "team", "--compress", "on")
    estimate = tk.json("estimate", path, "team/m")
    pushed = tk.json("push", path, "team/m")
    assert estimate["expected_stored_bytes"] == pytest.approx(pushed["stored_bytes"], rel=0.02)
    assert pushed["stored_bytes"] < estimate["max_stored_bytes"]
    assert pushed["stored_bytes"] / pushed["logical_bytes"] <= {
        "bfloat16": 0.67,
        "float32": 0.84,
    }.get(kind, 1)
    assert tk("pull", "team/m", "-") == path.read_bytes()


def test_estimate_reads_headers_only_and_one_percent_with_compression(server, write):
    path = write({"w": torch.zeros(2**27)})

    def bytes_read(*flags):
        # A shell's counters include those of the children that it has waited for.
        script = '"$@" > /dev/null && grep rchar /proc/$$/io'
        command = [*program("tensorkeep"), "--server", server.address, "estimate", path, *flags]
        return int(subprocess.check_output(["sh", "-c", script, "sh", *command]).split()[1])

    assert bytes_read() < 2**19
    assert 0.009 < bytes_read("--compress") / path.stat().st_size < 0.012


def test_a_small_change_is_estimated_sent_and_stored_as_small(tk, server, write):
    tensors = {f"layer.{i}": torch.randn(500_000) for i in range(100)}
    tk("push", write(tensors), "m")
    tensors["layer.42"] += 1
    path = write(tensors)
    estimate = tk.json("estimate", path, "m")
    pushed = tk.json("push", path, "m")
    assert estimate["expected_stored_bytes"] == pushed["stored_bytes"]
    assert estimate["expected_seconds"] > 0
    assert max(pushed["sent_bytes"], pushed["stored_bytes"]) < 0.03 * pushed["logical_bytes"]

    before = server.stored_bytes()
    promised = tk.json("rm", "m@1", "--dry-run", "--purge")["freed_bytes"]
    assert steps(tk, "m") == [1, 2]
    tk("rm", "m@1", "--purge")
    assert before - server.stored_bytes() == promised
    assert tk("pull", "m", "-") == path.read_bytes()


def test_quota_and_du_agree_with_what_is_stored(tk, write):
    path = write({"w": torch.randn(100_000)})
    assert tk.json("quota", "team", "1.5 MiB")["quota_bytes"] == 1572864
    each = [tk.json("push", path, f"team/{run}", "--no-reuse")["stored_bytes"] for run in "aab"]
    assert "the quota of 1.57 MB for project team" in tk.fails(4, "push", path, "team/c")

    (project,) = tk.json("du", "team")
    assert project["available_bytes"] == 1572864 - sum(each)
    runs = {run["name"]: (run["logical_bytes"], run["stored_bytes"]) for run in project["runs"]}
    assert runs == {"team/a": (800_000, each[0] + each[1]), "team/b": (400_000, each[2])}
    assert "RECLAIMABLE" in tk.text("du")
    tk("quota", "team", "none")
    tk("push", path, "team/c")


def test_retain_tag_mark_metric_and_rollback_work_together(tk, write):
    for step in range(10, 70, 10):
        tk("push", write({"w": torch.randn(4)}), f"m@{step}", "--metric", f"loss={step}")
    tk("metric", "m@20", "loss=0.5", "accuracy=0.9")
    tk("tag", "m@10", "first")
    rules = ["--last", 2, "--best", 1, "loss"]
    assert tk.json("retain", "m", *rules, "--dry-run")["deleted"] == [
        "default/m@30",
        "default/m@40",
    ]
    assert tk.json("retain", "m")["policy"] is None
    tk("retain", *rules, "m")
    assert steps(tk, "m") == [10, 20, 50, 60]
    assert "the last 2, the 1 with the lowest loss" in tk.text("retain", "m")

    tk("mark", "m", "bad")
    assert tk.json("show", "m@healthy")["name"] == "default/m@50"
    tk("rollback", "m@healthy")
    assert tk.json("push", write({"w": torch.randn(4)}), "m@60")["healthy"]
    tk("tag", "m@first", "first", "--remove")
    assert steps(tk, "m") == [20, 50, 60]
    tk("rm", "m", "--all", "--purge")
    assert steps(tk, "m") == []


def test_ls_and_show_count_nan_and_inf_and_flag_a_repeat(tk, write):
    broken = torch.randn(600_000)
    broken[::1000], broken[1] = torch.nan, -torch.inf
    path = write({"fine": torch.randn(3), "broken": broken})
    for step in (90, 110):
        tk("push", path, f"m@{step}")

    counts = {b["name"]: (b["nan_count"], b["inf_count"]) for b in tk.json("show", "m")["blobs"]}
    assert counts == {"fine": (0, 0), "broken": (600, 1)}
    assert [info["identical_to"] for info in tk.json("ls")] == [None, "default/m@90"]
    assert "broken: 600 NaN, 1 Inf" in tk.text("ls")
    assert all("identical to @90" in tk.text(*command) for command in (["ls"], ["show", "m"]))
    tk.fails(3, "show", "m@healthy")


def test_diff_gives_the_largest_difference_as_pytorch_computes_it(tk, write):
    same = {"same": torch.randn(5)}
    a = {
        "w": torch.randn(2_000_000),
        "cast": torch.randn(9),
        "z": torch.randn(7, dtype=torch.cfloat),
    }
    b = {"w": a["w"] + torch.randn(2_000_000), "cast": a["cast"].bfloat16(), "z": a["z"] * 2}
    ids = torch.tensor([-(2**62), 5])
    tk("push", write(same | a | {"ids": ids, "old": torch.ones(1), "grown": torch.ones(1)}), "m")
    tk(
        "push",
        write(same | b | {"ids": ids + 1, "new": torch.ones(1), "grown": torch.ones(2)}),
        "m",
    )

    diff = tk.json("diff", "m@1", "m@2")
    assert [[blob["name"] for blob in diff[key]] for key in ("added", "removed")] == [
        ["new"],
        ["old"],
    ]
    assert diff["unchanged_count"] == 1
    largest = {blob["name"]: blob["max_difference"] for blob in diff["changed"]}
    expected = {n: (a[n].cdouble() - b[n].cdouble()).abs().max().item() for n in a}
    assert largest.pop("grown") is None
    assert largest == pytest.approx(expected | {"ids": 1}, rel=1e-12)
    assert "1 added, 1 removed, 5 changed, 1 unchanged" in tk.text("diff", "m@1", "m@2")


def test_cp_copies_between_projects_and_servers(tk, write, tmp_path):
    path = write({"w": torch.randn(3_000_000), "m": torch.randn(9)})
    original = tk.json("push", path, "a/m", "--metric", "loss=2", "--store-as", "m=bf16")
    assert tk.json("cp", "a/m", "b/m@v1")["digest"] == original["digest"]
    with Server(tmp_path / "archive") as archive:
        tk("cp", "b/m@v1", "c/m@5", "--to-server", archive.address, "--compress")
        there = Cli(archive.address)
        copy = there.json("show", "c/m@5")
        assert (copy["digest"], copy["metrics"]) == (original["digest"], {"loss": 2})
        assert there("pull", "c/m", "-") == tk("pull", "a/m", "-")
