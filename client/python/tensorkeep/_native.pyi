"""The C++ client. Every call that waits releases the GIL, and is stopped by Ctrl-C."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from tensorkeep._history import Policy, Terms
from tensorkeep._state.nodes import Blob, Node, Shape, Span, WrittenBox

VERSION: str
DTYPES: set[str]
# Those whose values share bytes: ggml's blocks, and the types of under a byte.
PACKED_DTYPES: set[str]

_Info: TypeAlias = dict[str, Any]

def format_size(size_bytes: int, /) -> str: ...
def copy_memory(copies: Sequence[tuple[int, int, int]], /) -> None:
    """Each is from an address, to an address, and of a size."""

def hash_memory(ranges: Sequence[tuple[int, int]], /) -> list[bytes]:
    """Each is an address and a size."""

class Cancellation:
    """The calls that a thread makes within `with` raise CancelledError once `cancel` is called."""

    def __enter__(self) -> None: ...
    def __exit__(self, *_: object) -> None: ...
    def cancel(self) -> None: ...

class SaveOptions:
    overwrite: bool
    abort_older: bool
    shards_from: str
    def __init__(
        self,
        *,
        overwrite: bool,
        compress: bool | None,
        delta: bool | None,
        base: str,
        store_as: Mapping[str, str],
        reuse: bool,
        metrics: Mapping[str, float],
        notes: Mapping[str, str],
        world_size: int,
    ) -> None: ...
    def with_terms(self, terms: Terms, /) -> SaveOptions:
        """A copy."""
    def with_previous(self, contents: Contents, /) -> SaveOptions:
        """A copy, for a writer that saved these values last. The caller keeps them alive."""

class Contents:
    """The caller keeps the memory of `values` alive. A view is its name and its blob's."""

    def __init__(
        self,
        blobs: list[Blob],
        views: list[tuple[str, str]],
        shards: list[WrittenBox],
        values: list[Span],
        tree: Node,
        /,
    ) -> None: ...

class Upload:
    @property
    def id(self) -> str: ...
    def write(
        self, contents: Contents, blob_indexes: list[int], writer: int, options: SaveOptions, /
    ) -> None:
        """`contents` has only this writer's blobs, whose indexes in the upload are given."""
    def write_all(self, contents: Contents, options: SaveOptions, /) -> None: ...
    def commit(self) -> _Info: ...
    def abort(self) -> None:
        """Tries to; the lease ends an upload that is left."""
    def close(self) -> None:
        """Aborts it, if `begin` returned it and it is not committed."""

class Update:
    """What turns some memory's values into a checkpoint's. It has been fetched and checked."""

    @property
    def base_id(self) -> str: ...
    @property
    def fetched_bytes(self) -> int: ...
    def apply(self, spans: list[Span], /) -> None:
        """The spans must hold the values that it was fetched for."""

class Checkpoint:
    def info(self) -> _Info: ...
    def entries(self) -> list[tuple[str, str, Shape, int, bool, bool, str, str, str]]: ...
    def has_tree(self) -> bool: ...
    def tree(self) -> Node: ...
    def unread_arrays(self) -> list[tuple[str, str, bool]]:
        """Each is a name, a description, and whether the state has a placeholder for it."""
    def unread_files(self) -> list[str]:
        """Describes the pushed files that were not read and may hold weights."""
    def load(self, spans: list[Span], dtypes: list[str], /) -> None: ...
    def fetch_update(self, spans: list[Span], dtypes: list[str], base_id: str, /) -> Update:
        """Changes no memory. Without `base_id`, it looks for the checkpoint that the spans hold."""
    def close(self) -> None: ...

class Watcher:
    def next(self, timeout: float | None, /) -> tuple[_Info, int, list[str]] | None:
        """The checkpoint, how many were missed before it, and their names."""
    def close(self) -> None: ...

class VirtualFolder:
    def sizes(self) -> dict[str, int]: ...
    def read(self, path: str, offset: int, size: int, /) -> bytes: ...

class Client:
    def __init__(self, server: str, retry_seconds: float, is_patient: bool, /) -> None: ...
    def outage(self) -> str | None:
        """Why some call has been failing for a while, if it is still being retried."""
    def copy(self, name: str, to: str, to_server: str, options: SaveOptions, /) -> _Info: ...
    def watch(self, run: str, after: str, existing: bool, /) -> Watcher: ...
    def metrics(self, run: str, /) -> list[_Info]: ...
    def estimate(self, name: str, contents: Contents, options: SaveOptions, /) -> _Info: ...
    def save(self, name: str, contents: Contents, options: SaveOptions, /) -> _Info: ...
    def begin(self, name: str, contents: Contents, options: SaveOptions, /) -> Upload: ...
    def join(self, upload_id: str, /) -> Upload: ...
    def open(self, name: str, /) -> Checkpoint: ...
    def open_part(self, name: str, rank: int, world_size: int, holds_lease: bool, /) -> Checkpoint:
        """Leaves out the shards, and the values that are other ranks' own."""
    def push(
        self,
        path: bytes,
        name: str,
        options: SaveOptions,
        *,
        source_order: str = "",
        source_dtypes: Sequence[str] = (),
        opaque: bool = False,
    ) -> _Info:
        """Warns of the weights that it could not read."""
    def pull(self, name: str, path: bytes, options: dict[str, Any] = ..., /) -> str:
        """Warns of the weights that it could not convert."""
    def open_folder(self, name: str, options: dict[str, Any], /) -> VirtualFolder: ...
    def checkpoints(self, prefix: str, /, *, deleted: bool = False) -> list[_Info]: ...
    def keeps_history(self) -> bool:
        """False for a server without a trash, ids as versions and conditional commits."""
    def resume_point(self, name: str, /) -> tuple[_Info | None, str, list[_Info]]:
        """The checkpoint, the run's head, and the checkpoints that were passed over."""
    def tensors_with_nan(self, checkpoint_id: str, /) -> list[str]: ...
    def retain(self, run: str, policy: Policy, /) -> None: ...
    def rollback(self, name: str, job_id: str, /) -> tuple[str, list[_Info]]:
        """The run's new head, and what was removed."""
    def label(
        self,
        name: str,
        *,
        add_tags: Sequence[str] = (),
        remove_tags: Sequence[str] = (),
        marked_bad: bool | None = None,
        metrics: Mapping[str, float] = ...,
    ) -> tuple[_Info, list[_Info]]:
        """Makes all changes in one step. Returns the checkpoint, and what retention then
        removed."""
    def delete(
        self,
        name: str,
        *,
        rotation: bool = False,
        whole_run: bool = False,
        purge: bool = False,
        only_deleted: bool = False,
        dry_run: bool = False,
    ) -> list[_Info]: ...
    def undelete(
        self, name: str, *, whole_run: bool, overwrite: bool
    ) -> tuple[list[_Info], list[str], list[_Info]]:
        """The checkpoints, the tags that they did not get back, and what was removed."""
