"""Outages, preemption, surgery and watching in real torchrun jobs. The checks are in ranks_job."""

import pytest

from tensorkeep._ranks.gloo import interfaces_like_nccl
from tests.python.jobs import torchrun


@pytest.fixture(autouse=True)
def _server_pid(server, monkeypatch):
    monkeypatch.setenv("SERVER_PID", str(server.process.pid))


def test_all_ranks_agree_through_a_jobs_life():
    steps = "outlast_an_outage", "watch_together", "operate_on_shards", "name_the_interface"
    steps += ("publish_and_follow",)
    torchrun(
        "lifetime.ranks_job", 3, *steps, "be_preempted", "be_interrupted", "leave_during_a_vote"
    )


def test_the_jobs_timeout_applies_to_a_late_rank_and_not_to_the_server(monkeypatch):
    monkeypatch.setenv("JOB_TIMEOUT", "10")
    torchrun("lifetime.ranks_job", 2, "wait_for_the_server_longer_than_for_a_rank")


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ("", ["ib0", "eth0", "eth01"]),
        ("eth0", ["eth0", "eth01"]),
        ("=eth0,lo", ["lo", "eth0"]),
        ("^lo,eth", ["docker0", "ib0"]),
        ("^=eth0,docker0", ["lo", "eth01", "ib0"]),
    ],
)
def test_interfaces_are_chosen_as_nccl_documents(wanted, expected):
    assert interfaces_like_nccl(wanted, ["lo", "docker0", "eth0", "eth01", "ib0"]) == expected
