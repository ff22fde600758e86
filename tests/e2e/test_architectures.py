"""Real x86-64 and s390x programs, the latter under qemu."""

import pytest
import torch

from tests.e2e.tensors import bytes_of, every_dtype
from tests.support.programs import Cli, Server

NATIVE = {"x86": "little", "s390x": "big"}


@pytest.mark.parametrize("client_arch", NATIVE)
@pytest.mark.parametrize("server_arch", NATIVE)
def test_each_client_gets_its_native_order_from_each_server(
    client_arch, server_arch, tk, write, tmp_path
):
    tensors = every_dtype() | {"long": torch.randn(700_001)}
    path = write(tensors)
    on_x86 = tk.json("push", path, "m")
    with Server(tmp_path / "pair", arch=server_arch) as server:
        cli = Cli(server.address, client_arch)
        pushed = cli.json("push", path, "m", "--compress")
        for key in ("digest", "nan_count", "inf_count"):
            assert pushed[key] == on_x86[key]
        for name in ("bfloat16", "complex64", "float8_e5m2", "int64", "long"):
            assert cli("cat", "m", name) == bytes_of(tensors[name], NATIVE[client_arch]), name
        assert cli("pull", "m", "-") == path.read_bytes()


@pytest.mark.parametrize(("first", "second"), [("x86", "s390x"), ("s390x", "x86")])
def test_a_data_folder_opens_on_the_other_architecture(first, second, write, tmp_path):
    path = write(every_dtype() | {"long": torch.randn(700_001).bfloat16()})
    with Server(tmp_path / "moved", arch=first) as server:
        cli = Cli(server.address)
        cli("push", path, "m", "--compress", "--metric", "loss=0.125")
        cli("tag", "m", "best")
        shown = cli.json("show", "m@best")
        assert server.stop() == 0
    with Server(tmp_path / "moved", arch=second) as server:
        cli = Cli(server.address)
        assert cli.json("show", "m@best") == shown
        assert cli("pull", "m", "-") == path.read_bytes()
        cli("verify")
        assert cli.json("push", path, "m")["sent_bytes"] == 0
