"""Checks that includes point one way, and that only three places know of gRPC."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Each folder may include itself, these, and whatever these may include.
BELOW: dict[str, list[str]] = {
    "core/kernels": [],
    "core": ["core/kernels"],
    "core/os": ["core"],
    "core/config": ["core/os"],
    "core/wire": ["core"],
    "server/objects": ["core/config"],
    "server/segments": ["server/objects"],
    "server/catalog": ["core/os"],
    "server/journal": ["server/catalog", "server/segments"],
    "server/checkpoints/state": ["server/journal", "core/wire"],
    "server/checkpoints/stored": ["server/checkpoints/state"],
    "server/checkpoints/lifecycle": ["server/checkpoints/stored"],
    "server/checkpoints/load": ["server/checkpoints/lifecycle"],
    "server/checkpoints/save": ["server/checkpoints/load"],
    "server/checkpoints/manage": ["server/checkpoints/save"],
    "server/checkpoints/integrity": ["server/checkpoints/manage"],
    "server/checkpoints/offline": ["server/checkpoints/integrity"],
    "server/access": ["server/checkpoints/offline"],
    "server/rpc": ["server/access", "core/config"],
    "server/web": ["server/access", "core/config"],
    "server/app": ["server/rpc", "server/web"],
    "client/lib": ["core/config", "core/wire"],
    "client/formats": ["core/os"],
    "client/transfer": ["client/lib", "client/formats"],
    "client/cli": ["client/transfer"],
    "client/python": ["client/transfer"],
}
MAY_USE_GRPC = ("core/wire/byte_buffer.", "server/rpc/", "client/lib/transport.cc")
INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"]+)[>"]', re.MULTILINE)


def layer_of(path: str) -> str | None:
    return max((layer for layer in BELOW if path.startswith(layer + "/")), key=len, default=None)


def reachable(layer: str) -> set[str]:
    return {layer}.union(*(reachable(lower) for lower in BELOW[layer]))


def violations(root: Path) -> Iterator[str]:
    for file in sorted(f for top in ("core", "server", "client") for f in (root / top).rglob("*")):
        if file.suffix not in (".cc", ".h"):
            continue
        path = file.relative_to(root).as_posix()
        layer = layer_of(path)
        if layer is None:
            yield f"{path}: its folder has no place in tools/check_includes.py"
            continue
        for included in INCLUDE.findall(file.read_text()):
            uses_grpc = included.startswith(("grpc/", "grpcpp/", "core/wire/byte_buffer."))
            if uses_grpc and not path.startswith(MAY_USE_GRPC):
                yield f"{path}: {included} brings in gRPC"
            is_ours = included.startswith(("core/", "server/", "client/", "tests/", "../"))
            if is_ours and layer_of(included) not in reachable(layer):
                yield f"{path}: {layer} may not include {included}"


if __name__ == "__main__":
    found = list(violations(Path()))
    print("\n".join(found) or "includes point one way")
    sys.exit(1 if found else 0)
