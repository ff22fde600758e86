"""Real x86-64 and s390x programs, the latter under qemu."""

import pytest
import torch

from tests.e2e.formats.test_torch_files import unmarked_file
from tests.e2e.tensors import bytes_of, every_dtype, random_bits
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


def test_a_big_endian_client_asks_for_an_order_that_it_cannot_tell(server, tmp_path):
    s390x, noise = Cli(server.address, "s390x"), random_bits(torch.int32, 999)
    path = unmarked_file([noise], "big", tmp_path)
    assert "its values do not show it" in s390x.fails(1, "push", path, "m")
    s390x("push", path, "m", "--source-order", "big")
    assert s390x("cat", "m", "0") == bytes_of(noise, "big")
    for telling in (torch.arange(99), torch.randn(99), random_bits(torch.uint8, 99)):
        s390x("push", unmarked_file([telling], "little", tmp_path), "m")
        assert s390x("cat", "m", "0") == bytes_of(telling, "big")
