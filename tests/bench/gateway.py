"""The gateway, beside nginx serving the same file."""

import contextlib
import socket
import statistics
import subprocess
import time

import numpy as np

import tensorkeep as tk
from tests.bench import workloads
from tests.bench.report import ROUNDS, report, seconds_of
from tests.support.gateway import Gateway
from tests.support.programs import ROOT, Cli, Listener, Server, program, wait_until

DOWNLOADS = 64
# As Debian configures it.
NGINX = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
  sendfile on; tcp_nopush on; access_log off;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .;
  scgi_temp_path .;
  server {{ listen 127.0.0.1:{port}; root {root}; }}
}}
"""


@contextlib.contextmanager
def nginx(root):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (root / "nginx.conf").write_text(NGINX.format(port=port, root=root))
    command = [ROOT / "build/tools/usr/sbin/nginx", "-p", root, "-c", "nginx.conf", "-e", "stderr"]
    with subprocess.Popen(command) as process:
        try:
            wait_until((root / "nginx.pid").exists, "nginx to start")
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def curl(url, target="/dev/null"):
    return ["curl", "--silent", "--fail", "--noproxy", "*", "--output", target, url]


def race(work, ours, theirs):
    """To a file is how models are downloaded. To nowhere leaves only the cost of serving."""
    for title, target in {"to a file": work / "download", "to nowhere": "/dev/null"}.items():
        times = {ours: [], theirs: []}
        # The first two rounds bring the store's files into the cache.
        for _ in range(2 + ROUNDS):
            for url, taken in times.items():
                taken.append(seconds_of(subprocess.run, curl(url, target), check=True))
                (work / "download").unlink(missing_ok=True)
        served, plain = (statistics.median(taken[2:]) for taken in times.values())
        size = (work / "model/model.safetensors").stat().st_size
        report(f"GB/s of a download {title}", size / served / 1e9)
        report("  its rate / that from nginx", plain / served, at_least=0.7)


def head_of_a_huge_model(work):
    """The store discards the data, so a gateway that read any would fail."""
    with Listener(
        [
            *program("tensorkeep-bench"),
            "discarding-server",
            "--data",
            work / "huge",
            "--listen",
            "127.0.0.1:0",
        ]
    ) as server:
        state = {f"layer{number}": np.zeros(250_000_000, np.uint16) for number in range(200)}
        tk.save(state, "team/huge", server=server.address)
        with Gateway(Cli(server.address)) as gateway:
            start = time.perf_counter()
            sizes = []
            for path in gateway.files("team/huge").values():
                with gateway.open(path, "HEAD") as answer:
                    assert answer.status == 200
                    sizes.append(int(answer.headers["Content-Length"]))
            seconds = time.perf_counter() - start
    report(
        f"Seconds to HEAD all {len(sizes)} files of {sum(sizes) / 1e9:.0f} GB", seconds, at_most=10
    )


def gateway(work):
    with Server(work / "store") as server, Gateway(Cli(server.address)) as served:
        state = workloads.Workload(work, workloads.gpt2_with_adamw()).state.tensors
        tk.save(state, "team/gpt2", server=server.address)
        tk.pull("team/gpt2", work / "model", as_model=True, server=server.address)
        url = served.url + served.files("team/gpt2")["model.safetensors"]
        subprocess.run(curl(url, work / "copy"), check=True)
        subprocess.run(["cmp", work / "copy", work / "model/model.safetensors"], check=True)
        with nginx(work / "model") as theirs:
            race(work, url, f"{theirs}/model.safetensors")

        downloads = [subprocess.Popen(curl(url)) for _ in range(DOWNLOADS)]
        assert [each.wait() for each in downloads] == [0] * DOWNLOADS
        report(
            f"Peak MiB of the gateway, with {DOWNLOADS} downloads at once",
            served.peak_memory() / 2**20,
            at_most=512,
        )
    head_of_a_huge_model(work)
