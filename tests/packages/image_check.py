"""Run by `./dev test image`, as root. It needs Debian, PyPI and conda-forge, and no engine."""

import json
import re
import subprocess

import pytest
import torch

from tests.packages.support import BUILDS, PACKAGES, ROOT, deb, make_secrets, run
from tests.support.programs import Listener, program

BASE = re.search(r"^FROM (\S+)", (ROOT / "Dockerfile").read_text(), re.M)[1]
IN_A_NEW_NETWORK = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    """The command, with a storage of its own in which a minimal Debian stands in for the base."""
    folder = tmp_path_factory.mktemp("buildah")
    command = ["env", "BUILDAH_ISOLATION=chroot", "buildah", "--storage-driver=vfs"]
    command += [f"--root={folder}/root", f"--runroot={folder}/run"]

    wanted = ("Acquire::http", "Acquire::Check-Date", "Acquire::Check-Valid-Until")
    (folder / "apt.conf").write_text(run("apt-config", "dump", "--no-empty", *wanted))
    slim = [f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "locale", "man")]
    flags = ["--variant=apt", f"--aptopt={folder}/apt.conf", *slim]
    run("mmdebstrap", *flags, "bookworm", folder / "base.tar")
    container = run(*command, "from", "scratch").strip()
    run(*command, "add", container, folder / "base.tar", "/")
    run(*command, "commit", "--rm", container, BASE)
    yield command
    run(*command, "rm", "--all")
    run(*command, "rmi", "--all")


@pytest.fixture(scope="module")
def image(buildah):
    """Builds it, and returns its configuration. Only Docker's format has health checks."""
    cache = run("ccache", "--get-config", "cache_dir").strip()
    flags = ["--pull-never", "--format=docker", f"--volume={cache}:/root/.cache/ccache"]
    # This machine may reach PyPI and conda-forge through a proxy with an authority of its own.
    flags += ["--volume=/usr/local/share/ca-certificates:/usr/local/share/ca-certificates:ro"]
    run(*buildah, "build", *flags, "--tag=tensorkeep", ROOT)
    print(run(*buildah, "images"))
    return json.loads(run(*buildah, "inspect", "--type=image", "tensorkeep"))["Docker"]["config"]


def new_container(buildah, name):
    return run(*buildah, "from", "--pull-never", name).strip()


def test_it_refuses_to_serve_until_it_is_secured(buildah, image):
    command = [*buildah, "run", new_container(buildah, "tensorkeep"), *image["Entrypoint"]]
    assert "beyond loopback" in run(*IN_A_NEW_NETWORK, *command, code=2, timeout=60)


def test_a_model_passes_through_it(buildah, image, tmp_path, write):
    secrets = make_secrets(tmp_path / "secrets")
    flags = [f"--volume={secrets}/server.{kind}:/run/server.{kind}:ro" for kind in ("pem", "key")]
    flags += [f"--env={(secrets / 'server.env').read_text().strip()}"]
    flags += ["--env=TENSORKEEP_SERVER_TLS_CERT=/run/server.pem"]
    flags += ["--env=TENSORKEEP_SERVER_TLS_KEY=/run/server.key"]
    inside, beside = (
        [*buildah, "run", *flags, new_container(buildah, "tensorkeep"), "--"] for _ in range(2)
    )
    health_check = [*beside, "sh", "-c", image["Healthcheck"]["Test"][1]]
    model = write({f"layer{n}": torch.randn(1024, 1024) for n in range(20)})
    assert run(*inside, "id", "-u") == "7470\n"
    assert run(*inside, "stat", "--format=%a", "/var/lib/tensorkeep") == "700\n"
    assert "--listen" in run(*inside, "tensorkeep", "gateway", "--help")
    assert set(image["ExposedPorts"]) == {"7470/tcp", "7471/tcp", "7472/tcp"}
    assert "/lib/tensorkeep/libgrpc-" in run(*inside, "ldd", "/usr/bin/tensorkeep-server")
    assert "Failed to connect" in run(*IN_A_NEW_NETWORK, *health_check, code=1)

    server = Listener([*IN_A_NEW_NETWORK, *inside, *image["Entrypoint"]])
    try:
        there = ["nsenter", f"--net=/proc/{server.process.pid}/ns/net"]
        cli = [*there, *program("tensorkeep"), "--config", secrets / "client.toml"]
        run(*there, *health_check)
        run(*cli, "push", model, "team/model")
        run(*cli, "pull", "team/model", tmp_path / "copy.safetensors")
    finally:
        server.stop()
    assert (tmp_path / "copy.safetensors").read_bytes() == model.read_bytes()


def test_the_debian_packages_install_work_and_purge_on_a_bare_system(buildah):
    mounts = [f"--volume={BUILDS['amd64']}/deb:/deb:ro", f"--volume={ROOT}/examples:/examples:ro"]
    script = f"""
        export DEBIAN_FRONTEND=noninteractive
        apt-get update -qq
        apt-get install -qq -y --no-install-recommends cmake g++ make \
            {" ".join(f"/deb/{deb(package).name}" for package in PACKAGES["amd64"])} >/dev/null
        cmake -S /examples/installed -B /build >/dev/null
        cmake --build /build --target save-and-load >/dev/null
    """
    container = [*buildah, "run", *mounts, new_container(buildah, BASE), "--", "sh", "-ec"]
    run(*container, script)

    script = """
        install -d -o tensorkeep -g tensorkeep -m 700 /var/lib/tensorkeep
        export TENSORKEEP_SERVER_CONFIG=/etc/tensorkeep/server.toml
        {
            until tensorkeep ls >/dev/null 2>&1; do sleep 0.1; done
            /build/save-and-load 3>&1 >&2  # It holds the pipe, and so the server, open.
        } | runuser -u tensorkeep -- tensorkeep-server --until-eof
        runuser -u tensorkeep-gateway -- test ! -r /var/lib/tensorkeep
        apt-get purge -qq -y tensorkeep tensorkeep-server >/dev/null
        test ! -e /etc/tensorkeep
        stat --format=%U /var/lib/tensorkeep/objects
    """
    command = [*IN_A_NEW_NETWORK, *container, script]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stdout) == (0, "tensorkeep\n"), result.stderr
    assert "after 4096 samples" in result.stderr
