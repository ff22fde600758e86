"""Fixtures for talking to a server through stubs that are generated from the contract."""

import importlib
import subprocess
import sys
from types import SimpleNamespace

import grpc
import pytest

from tests.support.programs import ROOT


@pytest.fixture(scope="session")
def pb(tmp_path_factory):
    """Every generated name, in one namespace."""
    out = tmp_path_factory.mktemp("stubs")
    protos = sorted((ROOT / "proto/tensorkeep/v1").glob("*.proto"))
    flags = [f"-I{ROOT}/proto", f"--python_out={out}", f"--grpc_python_out={out}"]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *flags, *protos], check=True)
    names = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(out)
        # The package shares the stubs' top name, and looks for them when it is imported.
        importlib.reload(importlib.import_module("tensorkeep"))
        for module in [*(f"{proto.stem}_pb2" for proto in protos), "service_pb2_grpc"]:
            names |= vars(importlib.import_module(f"tensorkeep.v1.{module}"))
        # Each module has a DESCRIPTOR of its own.
        names["DESCRIPTOR"] = importlib.import_module("tensorkeep.v1.service_pb2").DESCRIPTOR
    return SimpleNamespace(**names)


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server.address) as opened:
        yield opened


@pytest.fixture
def stub(pb, channel):
    return pb.CheckpointServiceStub(channel)


def refusal(call, *arguments, **fields):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **fields)
    return f"{caught.value.code().name}: {caught.value.details()}"
