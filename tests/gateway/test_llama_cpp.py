"""conda-forge's llama.cpp, with a token, through its -hf flag."""

import os
import subprocess

import gguf
import numpy as np
import pytest

from tests.support.gateway import Gateway
from tests.support.programs import ROOT
from tests.support.secured import SecuredServer

pytestmark = pytest.mark.slow

WIDTH = 32
WORDS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
WORDS += [f"▁word{number}" for number in range(400)]


def write_model(path):
    """A Llama of one layer, with random weights, which writes only whole words."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(64)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(WORDS)
    kinds = gguf.TokenType
    writer.add_token_types(
        [kinds.UNKNOWN] + [kinds.CONTROL] * 2 + [kinds.BYTE] * 256 + [kinds.NORMAL] * 400
    )
    rng = np.random.default_rng(0)
    shapes = dict.fromkeys(["token_embd", "output"], (len(WORDS), WIDTH))
    shapes |= dict.fromkeys(["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"], (WIDTH,))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        shapes[f"blk.0.{name}"] = (WIDTH, WIDTH)
    for name, shape in shapes.items():
        values = rng.normal(size=shape).astype(np.float32)
        if name == "output":
            values[:259] = 0
        writer.add_tensor(f"{name}.weight", values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def complete(*flags, **variables):
    command = [
        ROOT / "build/llama/bin/llama-completion",
        *flags,
        "-p",
        "hi",
        "-n",
        "8",
        "--temp",
        "0",
    ]
    environment = os.environ | {"no_proxy": "*"} | variables
    return subprocess.run(
        command,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
    )


def test_it_writes_the_same_tokens_as_from_the_file(tmp_path):
    path = write_model(tmp_path / "tiny-F32.gguf")
    expected = complete("-m", path).stdout
    assert expected.count("word") == 8
    with SecuredServer(tmp_path) as server, Gateway(server.cli("")) as gateway:
        server.admin("push", path, "team/tiny")
        place = {"HF_ENDPOINT": gateway.url, "LLAMA_CACHE": str(tmp_path / "cache")}
        assert complete("-hf", "team/tiny", **place).returncode != 0
        served = complete("-hf", "team/tiny", HF_TOKEN=server.token("team=read"), **place)
    assert served.stdout == expected, served.stderr
