"""The package beside other libraries, without them, and outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import tensorkeep as tk
from tests.python import scripts
from tests.support.programs import ROOT, python_on_s390x, wait_until

ROUND_TRIP = """
import sys, numpy as np, tensorkeep as tk
with tk.serve(sys.argv[1]):
    values = np.random.default_rng(0).normal(size=1000)
    tk.Run("m").save({"values": values, "rng": tk.RNG()}, step=4)
    assert np.array_equal(tk.load("m@4")["values"], values)
assert "torch" not in sys.modules
"""

BESIDE_OTHERS = """
import os, {order}
tensorkeep.save(torch.ones(3), "m")
with grpc.insecure_channel(os.environ["TENSORKEEP_SERVER"]) as channel:
    assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=60) == b"\\x08\\x01"
assert onnx.ModelProto.FromString(b"\\x08\\x03").ir_version == 3
assert tensorkeep.load("m").sum() == 3
# Each side's C++ exceptions must still reach Python.
for error, fail in [
    (tensorkeep.Error, lambda: tensorkeep.load("missing")),
    (RuntimeError, lambda: torch.ones(2) + torch.ones(3)),
]:
    try:
        fail()
    except error:
        continue
    raise AssertionError(error)
"""
SYSTEM_LIBRARIES = {"libc", "libdl", "libm", "libpthread", "libresolv", "librt", "libgcc_s"}
ORDERS = ["tensorkeep, torch, grpc, onnx", "grpc, onnx, torch, tensorkeep"]


@pytest.mark.parametrize("order", ORDERS)
def test_it_imports_before_or_after_other_users_of_grpc_and_protobuf(order):
    scripts.run(BESIDE_OTHERS.format(order=order))


def test_a_private_server_ends_with_its_process_and_keeps_its_data(tmp_path):
    code = """
        import sys, tensorkeep as tk
        tk.serve(sys.argv[1])
        print(tk.save(7, "m").name, flush=True)
        input()
    """
    with scripts.start(code, tmp_path / "own") as process:
        process.stdout.readline()
        with pytest.raises(tk.InputError, match="own"):
            tk.serve(tmp_path / "own")
        process.kill()

    def serve():
        try:
            return tk.serve(tmp_path / "own")
        except tk.InputError:
            return None

    with wait_until(serve, "the first server to stop"):
        assert tk.load("m") == 7


@pytest.mark.slow
def test_numpy_on_s390x_reads_and_writes_the_same_values():
    values = np.random.default_rng(0).normal(size=(40, 30))
    tk.save({"f8": values, "c8": values.astype("c8") * 1j, "big": 2**100}, "from-x86")
    code = """
import sys
sys.modules["torch"] = None
import numpy as np, tensorkeep as tk
assert sys.byteorder == "big"
state = {"f8": np.zeros((40, 30)), "c8": np.zeros((40, 30), "<c8"), "big": 0}
tk.Run("from-x86").restore(state)
tk.save({"f8": state["f8"] * 2, "c8": state["c8"].imag, "big": state["big"] + 1}, "from-s390x")
"""
    subprocess.run([*python_on_s390x(), "-c", code], check=True)
    back = tk.load("from-s390x")
    assert np.array_equal(back["f8"], values * 2)
    assert np.array_equal(back["c8"], values.astype("f4"))
    assert back["big"] == 2**100 + 1


@pytest.fixture
def elsewhere(monkeypatch):
    """A folder with a new environment. Builds take the flags that the compiler cache knows."""
    monkeypatch.setenv("CXX", "c++")
    monkeypatch.setenv("CMAKE_CXX_COMPILER_LAUNCHER", "ccache")
    monkeypatch.setenv("CMAKE_ARGS", "-DCMAKE_COMPILE_WARNING_AS_ERROR=ON")
    monkeypatch.setenv("CCACHE_NOHASHDIR", "1")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-m", "venv", f"{folder}/venv"], check=True)
        yield Path(folder)


def install_and_use(folder, requirement):
    environment = os.environ | {"TMPDIR": str(folder), "CCACHE_BASEDIR": str(folder)}
    programs = folder / "venv/bin"
    subprocess.run([programs / "pip", "install", "-q", requirement], env=environment, check=True)
    subprocess.run([programs / "python", "-c", ROUND_TRIP, "data"], cwd=folder, check=True)
    for program in ("tensorkeep", "tensorkeep-server"):
        assert tk.__version__ in subprocess.check_output(
            [programs / program, "--version"], text=True
        )


def wheel():
    [path] = (ROOT / "build/dist").glob("*.whl")
    return path


@pytest.mark.slow
def test_the_wheel_carries_its_libraries(elsewhere):
    install_and_use(elsewhere, wheel())
    [package] = elsewhere.glob("venv/lib/*/site-packages/tensorkeep")
    binaries = [package / "_native.so", *package.glob("bin/*")]
    needs = subprocess.check_output(["ldd", *binaries], text=True).splitlines()
    from_system = {
        line.split()[0].split(".")[0]
        for line in needs
        if "=>" in line and str(elsewhere) not in line
    }
    assert from_system <= SYSTEM_LIBRARIES
    needs = subprocess.check_output(["objdump", "-p", *binaries, *package.glob("lib/*")], text=True)
    assert max(map(int, re.findall(r" GLIBC_2\.(\d+)", needs))) <= 28
    assert wheel().name.endswith("-manylinux_2_28_x86_64.whl")
    prefix = bytes(ROOT / "build/conda/prefix")
    assert not [file for file in [*binaries, *package.glob("lib/*")] if prefix in file.read_bytes()]
    licences = (package / "third-party-licences.txt").read_text()
    assert all(f"===== {name}: " in licences for name in ("libgrpc", "openssl", "pybind11"))


@pytest.mark.slow
def test_the_command_for_cuda_runs_from_the_wheel_and_needs_a_gpu():
    def check(*flags, **environment):
        environment = os.environ | environment | {"PYTHON": sys.executable}
        command = [ROOT / "dev", "cuda", wheel(), *flags]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    rehearsed = check("--rehearse")
    assert rehearsed.returncode == 0, rehearsed.stderr
    assert "OK (skipped=4)" in rehearsed.stderr
    assert "Stall / one copy" in rehearsed.stdout
    refused = check(CUDA_VISIBLE_DEVICES="")
    assert (refused.returncode, "sees no GPU" in refused.stderr) == (1, True)


@pytest.fixture(scope="module")
def unpacked_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder, wheel()]
    subprocess.run(pip, check=True)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("scope", ["RTLD_LOCAL", "RTLD_GLOBAL"])
@pytest.mark.parametrize("environment", ["venv", "conda-grpcio"])
def test_the_wheel_imports_before_or_after_them_too(environment, scope, order, unpacked_wheel):
    """build/venv has PyPI's grpcio. conda-forge's loads a shared gRPC, protobuf and Abseil."""
    code = f"import os, sys; sys.setdlopenflags(os.RTLD_NOW | os.{scope})\n"
    code += BESIDE_OTHERS.format(order=order)
    code += "assert tensorkeep.__file__.startswith(os.getcwd())"
    python = ROOT / "build" / environment / "bin/python"
    subprocess.run([python, "-c", code], cwd=unpacked_wheel, check=True, timeout=300)


@pytest.mark.slow
def test_the_wheel_shares_no_symbol_with_the_libraries_that_it_copied(unpacked_wheel):
    """With the very same gRPC loaded first and globally, the loader binds none of ours to it."""
    originals = ROOT / "build/conda/prefix/lib"
    code = f"import ctypes, os; ctypes.CDLL('{originals}/libgrpc++.so', os.RTLD_GLOBAL).grpc_init()"
    code += "\nimport tensorkeep; tensorkeep.save(7, 'm'); assert tensorkeep.load('m') == 7"
    trace = {"cwd": unpacked_wheel, "env": os.environ | {"LD_DEBUG": "bindings"}, "text": True}
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, **trace)
    bindings = re.findall(r"binding file (\S+) \S+ to (\S+)", result.stderr)
    used = {Path(to) for user, to in bindings if user.startswith(str(unpacked_wheel))}
    others = {path.name.split(".")[0] for path in used if unpacked_wheel not in path.parents}
    assert {"libc"} <= others <= SYSTEM_LIBRARIES | {"ld-linux-x86-64", "python", "python3"}


@pytest.mark.slow
def test_it_installs_from_a_git_url(elsewhere):
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (elsewhere / "repo" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, elsewhere / "repo" / name)
    git = [
        "git",
        "-C",
        elsewhere / "repo",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
    ]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "The working tree"]):
        subprocess.run([*git, *command], check=True)
    install_and_use(elsewhere, f"git+file://{elsewhere}/repo")
