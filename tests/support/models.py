"""Model files that other software makes, for the end-to-end tests and the benchmark."""

import json
import struct
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download


def gpt2_folder():
    """The hub's cache, whose files are symbolic links, without the copies for other frameworks."""
    patterns = ["*.json", "*.md", "*.txt", "model.safetensors"]
    return Path(snapshot_download("openai-community/gpt2", allow_patterns=patterns))


def write_large_tensor(path, size):
    """One uint8 tensor of random bytes, "big", no chunk of which repeats another."""
    entry = {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}
    header = json.dumps({"big": entry}).encode()
    block = np.random.default_rng(1).bytes(2**24 + 1)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        for done in range(0, size, len(block)):
            file.write(block[: size - done])
    return 8 + len(header)
