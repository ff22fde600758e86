import re

import pytest
import torch

from tests.packages.support import PACKAGES, ROOT, deb, run
from tests.support.programs import Listener
from tests.support.secured import get

pytestmark = pytest.mark.slow

EMULATORS = {"amd64": [], "s390x": ["qemu-s390x", "-L", ROOT / "build/s390x/sysroot"]}


def dependencies(package, arch):
    field = run("dpkg-deb", "--field", deb(package, arch), "Depends")
    return {entry.split()[0] for entry in field.split(",")}


@pytest.mark.parametrize("arch", EMULATORS)
def test_lintian_has_no_warning(arch):
    # The project has no changelog for the packages to carry.
    flags = ["--fail-on=error,warning", "--suppress-tags=no-changelog"]
    packages = [deb(name, arch) for name in PACKAGES[arch]]
    assert run("lintian", "--allow-root", *flags, *packages) == ""


@pytest.mark.parametrize("package", ["tensorkeep", "tensorkeep-server"])
def test_only_the_programs_for_s390x_depend_on_debians_grpc(package):
    libraries = dependencies(package, "amd64") - {"adduser", "ca-certificates"}
    assert libraries == {"libc6", "libgcc-s1", "tensorkeep-libs"}
    assert {"libc6", "libgrpc++1.51", "libprotobuf32"} <= dependencies(package, "s390x")


def test_the_client_library_links_with_debians_libraries(unpacked, tmp_path):
    prefix = f"-DCMAKE_PREFIX_PATH={unpacked['amd64']}/usr"
    run("cmake", "-GNinja", "-S", ROOT / "examples/installed", "-B", tmp_path, prefix)
    run("cmake", "--build", tmp_path, "--target", "save-and-load")
    assert "libgrpc++.so.1.51 => /" in run("ldd", tmp_path / "save-and-load")


@pytest.mark.parametrize("arch", EMULATORS)
def test_the_packaged_programs_serve_with_the_packaged_configuration(
    arch, unpacked, tmp_path, write
):
    root = unpacked[arch]
    unit = (root / "lib/systemd/system/tensorkeep.service").read_text()
    words = re.search(r"^ExecStart=(.*)", unit, re.M)[1].split()
    command = [f"{root}{word}" if word.startswith("/") else word for word in words]
    command += ["--data", tmp_path / "store", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    model = write({"weight": torch.randn(64, 64)})

    with Listener([*EMULATORS[arch], *command]) as server:
        cli = [*EMULATORS[arch], root / "usr/bin/tensorkeep", "--server", server.address]
        run(*cli, "push", model, "run")
        run(*cli, "pull", "run", tmp_path / "copy.safetensors")
        assert get(re.search(r"the metrics are at (\S+)", server.log())[1] + "/readyz")[0] == 200
    assert (tmp_path / "copy.safetensors").read_bytes() == model.read_bytes()


def test_an_upgrade_keeps_the_operators_configuration(unpacked):
    root = unpacked["amd64"]
    files = [f"/{path.relative_to(root)}" for path in (root / "etc").rglob("*") if path.is_file()]
    packages = [deb("tensorkeep"), deb("tensorkeep-server")]
    kept = [run("dpkg-deb", "--info", package, "conffiles").strip() for package in packages]
    assert sorted(files) == kept == ["/etc/tensorkeep/gateway.env", "/etc/tensorkeep/server.toml"]


@pytest.mark.parametrize("arch", EMULATORS)
def test_the_gateways_unit_comes_with_its_program_and_is_not_enabled(arch):
    package = deb("tensorkeep", arch)
    units = re.findall(r"\S+\.service\b", run("dpkg-deb", "--contents", package))
    assert units == ["./lib/systemd/system/tensorkeep-gateway.service"]
    assert "adduser" in dependencies("tensorkeep", arch)
    for script in ("postinst", "postrm", "prerm"):
        source = ROOT / "deploy/debian/cli" / script
        assert run("dpkg-deb", "--info", package, script) == source.read_text()
