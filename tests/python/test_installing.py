"""The package beside other libraries, without them, and outside the checkout."""

import os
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


@pytest.mark.parametrize(
    "order", ["tensorkeep, torch, grpc, onnx", "grpc, onnx, torch, tensorkeep"]
)
def test_it_imports_before_or_after_other_users_of_grpc_and_protobuf(order):
    scripts.run(f"""
        import os, {order}
        tensorkeep.save(torch.ones(3), "m")
        with grpc.insecure_channel(os.environ["TENSORKEEP_SERVER"]) as channel:
            grpc.channel_ready_future(channel).result(60)
        assert onnx.ModelProto.FromString(b"\\x08\\x03").ir_version == 3
        assert tensorkeep.load("m").sum() == 3
    """)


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


@pytest.mark.slow
def test_the_wheel_carries_its_libraries(elsewhere):
    subprocess.run([ROOT / "dev", "build", "wheel"], check=True)
    install_and_use(elsewhere, *(ROOT / "build/dist").glob("*.whl"))
    [package] = elsewhere.glob("venv/lib/*/site-packages/tensorkeep")
    binaries = [package / "_native.so", *package.glob("bin/*")]
    needs = subprocess.check_output(["ldd", *binaries], text=True).splitlines()
    from_system = {
        line.split()[0].split(".")[0]
        for line in needs
        if "=>" in line and str(elsewhere) not in line
    }
    manylinux = {"libc", "libm", "libresolv", "libgcc_s", "libstdc++", "libz", "libatomic"}
    assert from_system <= manylinux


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
