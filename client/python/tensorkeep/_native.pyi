"""The C++ client. Every call that waits releases the GIL, and is stopped by Ctrl-C."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from tensorkeep._tree import Blob, Node, Shape, Shard, Span

VERSION: str
DTYPES: set[str]
# Those whose values share bytes: ggml's blocks, and the types of under a byte.
PACKED_DTYPES: set[str]

_Info: TypeAlias = dict[str, Any]

def copy_memory(copies: Sequence[tuple[int, int, int]], /) -> None:
    """Each is from an address, to an address, and of a size."""

class SaveOptions:
    def __init__(
        self,
        *,
        overwrite: bool,
        abort_older: bool,
        compress: bool | None,
        store_as: Mapping[str, str],
        reuse: bool,
        metrics: Mapping[str, float],
    ) -> None: ...

class Contents:
    """The caller keeps the memory of `values` alive. An alias is its name and its blob's."""

    def __init__(
        self,
        blobs: list[Blob],
        aliases: list[tuple[str, str]],
        shards: list[Shard],
        values: list[Span],
        tree: Node,
        /,
    ) -> None: ...

class Upload:
    @property
    def id(self) -> str: ...
    def write(self, contents: Contents, writer: int, options: SaveOptions, /) -> None: ...
    def commit(self) -> _Info: ...
    def abort(self) -> None:
        """Tries to; the lease ends an upload that is left."""
    def close(self) -> None:
        """Aborts it, if `begin` returned it and it is not committed."""

class Checkpoint:
    def info(self) -> _Info: ...
    def entries(self) -> list[tuple[str, str, Shape, int, bool, str, str]]: ...
    def has_tree(self) -> bool: ...
    def tree(self) -> Node: ...
    def load(self, spans: list[Span], dtypes: list[str], /) -> None: ...
    def close(self) -> None: ...

class Client:
    def __init__(self, server: str, retry_seconds: float, /) -> None: ...
    def estimate(self, name: str, contents: Contents, options: SaveOptions, /) -> _Info: ...
    def save(self, name: str, contents: Contents, options: SaveOptions, /) -> _Info: ...
    def begin(self, name: str, contents: Contents, options: SaveOptions, /) -> Upload: ...
    def join(self, upload_id: str, /) -> Upload: ...
    def open(self, name: str, /) -> Checkpoint: ...
    def push(self, path: bytes, name: str, options: SaveOptions, /) -> _Info: ...
    def pull(self, name: str, path: bytes, /) -> str: ...
    def checkpoints(self, prefix: str, /) -> list[_Info]: ...
    def uploads(self, project: str, /) -> list[tuple[str, int]]:
        """The name of each, and the space that it holds."""
    def retain(
        self, run: str, last: int, every: int, best: int, metric: str, higher_is_better: bool, /
    ) -> None: ...
    def rollback(self, name: str, /) -> None: ...
    def delete(self, name: str, /) -> None: ...
