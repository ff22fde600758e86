"""A real Prometheus scrapes a secured server."""

import json
import re
import socket
import subprocess
import urllib.error
import urllib.parse

import grpc
import torch

from tests.support.programs import ROOT, Server, wait_until
from tests.support.secured import TOOLS, SecuredServer, get

RULES = ROOT / "deploy/prometheus"


def test_the_alert_rules_pass_their_tests():
    subprocess.run(
        [TOOLS / "usr/bin/promtool", "test", "rules", RULES / "alerts_test.yml"], check=True
    )


def start_prometheus(server, folder):
    job = {
        "job_name": "tensorkeep",
        "scheme": "https",
        "tls_config": {"ca_file": str(server.authority)},
        "authorization": {"credentials": server.token("*=read")},
        "static_configs": [{"targets": [server.url.removeprefix("https://")]}],
    }
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(RULES / "alerts.yml")],
        "scrape_configs": [job],
    }
    (folder / "prometheus.yml").write_text(json.dumps(config))
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        address = f"127.0.0.1:{placeholder.getsockname()[1]}"
    command = [TOOLS / "usr/bin/prometheus", f"--web.listen-address={address}"]
    command += ["--config.file=prometheus.yml", "--storage.tsdb.path=series"]
    return subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL), f"http://{address}"


def test_prometheus_sees_what_happened_and_raises_the_alert(tmp_path, write):
    def value(query):
        try:
            status, text = get(f"{url}/api/v1/query?{urllib.parse.urlencode({'query': query})}")
        except urllib.error.URLError:
            return None
        results = json.loads(text)["data"]["result"] if status == 200 else []
        return float(results[0]["value"][1]) if results else None

    with SecuredServer(tmp_path, "--capacity", "1GB", "--scrub-every", "1s") as server:
        tk, path = server.admin, write({"w": torch.randn(250_000)})
        tk("push", path, "team/m")
        tk("cat", "team/m", "w", "--byte-order", "big")
        tk("pull", "team/m", tmp_path / "half.npz", "--cast", "float16")
        tk("quota", "team", "1500kB")
        tk.fails(4, "push", path, "team/m")
        server.cli("wrong").fails(7, "ls")
        stored = sum(-(-file.stat().st_size // 4096) * 4096 for file in server.objects())
        server.objects("*.segment")[0].unlink()
        wait_until(lambda: "scrub: team/m@1 is damaged" in server.log(), "the scrub")

        prometheus, url = start_prometheus(server, tmp_path)
        try:
            wait_until(lambda: value('ALERTS{alertname="TensorkeepDamage"}'), "the alert")
            expected = {
                "tensorkeep_stored_bytes": stored,
                "tensorkeep_reserved_bytes": 0,
                "tensorkeep_free_bytes": 10**9 - stored,
                'tensorkeep_project_quota_bytes{project="team"}': 1_500_000,
                'tensorkeep_refusals_total{reason="space"}': 1,
                'tensorkeep_refusals_total{reason="access"}': 1,
                'tensorkeep_calls_total{method="Commit",code="OK"}': 1,
                'tensorkeep_call_seconds_count{method="Write"}': 1,
                'floor(sum(tensorkeep_call_bytes_total{method="Write"}) / 1e4)': 100,
                'tensorkeep_converted_bytes_total{kind="swap_on_load"}': 1_000_000,
                'tensorkeep_scrubbed_checkpoints_total{result="damaged"} > bool 0': 1,
                'tensorkeep_converted_bytes_total{kind="cast_on_load"} >= bool 5e5': 1,
                'tensorkeep_last_checkpoint_age_seconds{project="team",run="m"} < bool 300': 1,
            }
            assert {query: value(query) for query in expected} == expected
        finally:
            prometheus.kill()
            prometheus.wait()


def test_labels_are_bounded_and_every_metric_is_linted_and_documented(pb, tmp_path):
    with Server(tmp_path / "store", "--http", "127.0.0.1:0") as server:
        with grpc.insecure_channel(server.address) as channel:
            stub = pb.CheckpointServiceStub(channel)
            for number in range(510):
                (begun,) = stub.Begin(iter([pb.BeginRequest(name=f"p{number}/r")]))
                stub.Commit(pb.CommitRequest(upload_id=begun.upload_id))
            list(stub.Begin(iter([pb.BeginRequest(name="p0/r")])))
            stub.ConfigureProject(pb.ConfigureProjectRequest(project="p0", quota_bytes=10**6))
        text = get(server.url + "/metrics")[1]
    assert text.count("tensorkeep_last_checkpoint_age_seconds{") == 500
    assert text.count("tensorkeep_project_stored_bytes{") == 100
    assert "tensorkeep_checkpoints 510" in text
    subprocess.run(
        [TOOLS / "usr/bin/promtool", "check", "metrics"], input=text.encode(), check=True
    )

    names = set(re.findall(r"# TYPE tensorkeep_(\w+)", text))
    assert set(re.findall(r"tensorkeep_(\w+)", (RULES / "alerts.yml").read_text())) <= names
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert {name for name in names if f"`{name}`" not in manual} == set()
