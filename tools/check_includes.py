"""Checks that includes point one way, and that only three places know of gRPC."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Each folder or unit may include itself, these, and whatever these may include.
BELOW: dict[str, list[str]] = {
    "core/base": [],
    "core/tensor/kernels": [],
    "core/tensor": ["core/base", "core/tensor/kernels"],
    "core/manifest": ["core/tensor"],
    "core/os": ["core/base"],
    "core/config": ["core/os"],
    "core/http": ["core/config"],
    "core/wire": ["core/base"],
    "core/format": ["core/manifest", "core/os"],
    "server/objects": ["core/config"],
    "server/segments": ["server/objects", "core/format"],
    "server/catalog": ["core/manifest", "core/os"],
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
    "server/rpc": ["server/access", "core/http"],
    "server/web": ["server/access", "core/http"],
    "server/rpc/grpc": ["server/rpc"],
    "server/app": ["server/rpc/grpc", "server/web"],
    "client/lib/options": ["core/manifest"],
    "client/lib/progress_meter": ["client/lib/options"],
    "client/lib/update": ["core/format"],
    "client/lib/rpc": ["client/lib/options", "core/config", "core/wire"],
    "client/lib/local": ["client/lib/rpc", "client/lib/progress_meter", "core/format"],
    "client/lib/save": ["client/lib/local"],
    "client/lib/load": ["client/lib/local", "client/lib/update"],
    "client/lib": ["client/lib/save", "client/lib/load"],
    "client/formats": ["core/manifest", "core/os"],
    "client/transfer/options": ["client/formats"],
    "client/transfer/files": ["client/lib", "client/transfer/options"],
    "client/transfer/push": ["client/transfer/files"],
    "client/transfer/pull": ["client/transfer/files"],
    "client/transfer/diff": ["client/transfer/files"],
    "client/transfer/backup": ["client/transfer/files"],
    "client/transfer": [f"client/transfer/{part}" for part in ("push", "pull", "diff", "backup")],
    "client/gateway": ["client/transfer", "core/http"],
    "client/cli": ["client/gateway"],
    "client/python": ["client/transfer"],
}
GRPC_WRAPPERS = ("core/wire/byte_buffer.", "core/wire/raw_calls.")
MAY_USE_GRPC = (*GRPC_WRAPPERS, "server/rpc/grpc/", "client/lib/rpc/transport.cc")
INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"]+)[>"]', re.MULTILINE)


def layer_of(path: str) -> str | None:
    """The innermost folder of the path that is a layer, or its own unit if that is one."""
    unit = path.rpartition(".")[0]
    if unit in BELOW and not Path(unit).is_dir():
        return unit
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
            uses_grpc = included.startswith(("grpc/", "grpcpp/", *GRPC_WRAPPERS))
            if uses_grpc and not path.startswith(MAY_USE_GRPC):
                yield f"{path}: {included} brings in gRPC"
            is_ours = included.startswith(("core/", "server/", "client/", "tests/", "../"))
            if is_ours and layer_of(included) not in reachable(layer):
                yield f"{path}: {layer} may not include {included}"


if __name__ == "__main__":
    found = list(violations(Path()))
    print("\n".join(found) or "includes point one way")
    sys.exit(1 if found else 0)
