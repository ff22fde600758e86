"""The tensorkeep:// file system of fsspec, which finds it through the package's entry point."""

import contextlib
import errno
import os
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

from fsspec.spec import AbstractBufferedFile, AbstractFileSystem  # type: ignore[import-untyped]

from tensorkeep import _native
from tensorkeep._client import connect
from tensorkeep._state.tensors import dtype_name
from tensorkeep.errors import DeniedError, NotFoundError, PreconditionError


class _Folder(NamedTuple):
    """An open checkpoint, which the server keeps for as long as this object lives."""

    id: str
    files: _native.VirtualFolder
    sizes: dict[str, int]


@contextlib.contextmanager
def _as_os_errors(path: str) -> Iterator[None]:
    try:
        yield
    except NotFoundError as error:
        raise FileNotFoundError(errno.ENOENT, str(error), path) from None
    except DeniedError as error:
        raise PermissionError(errno.EACCES, str(error), path) from None
    except PreconditionError as error:
        raise OSError(errno.ENOTSUP, str(error), path) from None


def _not_found(path: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)


def _entry(path: str, size: int | None = None) -> dict[str, Any]:
    return {"name": path, "size": size or 0, "type": "directory" if size is None else "file"}


class TensorkeepFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """Reads PROJECT/RUN[@VERSION]/PATH, where the files are those that the gateway serves.

    Each call looks the version up anew, and an open file keeps its checkpoint. `byte_order`, `cast`
    and `model` are as for the gateway. The last checkpoint that was used stays open until
    `invalidate_cache` is called.
    """

    protocol = "tensorkeep"
    # Each instance holds a checkpoint, so fsspec must not keep them for ever.
    cachable = False

    def __init__(
        self,
        server: str | None = None,
        byte_order: str | None = None,
        cast: Any = None,
        model: str | None = None,
    ) -> None:
        super().__init__()
        if byte_order not in (None, "native", "little", "big", "source"):
            raise ValueError(
                f"the byte order is 'native', 'little', 'big' or 'source', not {byte_order!r}"
            )
        variant = {"byte_order": byte_order, "cast": cast and dtype_name(cast), "model": model}
        self._variant = {key: value for key, value in variant.items() if value is not None}
        self._server = server
        self._last: _Folder | None = None

    def invalidate_cache(self, path: str | None = None) -> None:
        self._last = None

    def _folder_of(self, path: str) -> tuple[_Folder, str]:
        """Returns the checkpoint, and the rest of the path."""
        project, run, inner = [*path.split("/", 2), "", ""][:3]
        client = connect(self._server)
        with _as_os_errors(path):
            found = client.checkpoints(f"{project}/{run}{'' if '@' in run else '@latest'}")
            if not found:
                raise _not_found(path)
            folder, found_id = self._last, found[-1]["id"]
            if folder is None or folder.id != found_id:
                name = f"{project}/{run.partition('@')[0]}@id:{found_id}"
                files = client.open_folder(name, self._variant)
                folder = self._last = _Folder(found_id, files, files.sizes())
        return folder, inner

    def _list_store(self, project: str) -> list[dict[str, Any]]:
        """Lists the projects, or a project's checkpoints."""
        with _as_os_errors(project):
            found = connect(self._server).checkpoints(f"{project}/" if project else "")
        if project and not found:
            raise _not_found(project)
        names = {each["name"] if project else each["name"].partition("/")[0] for each in found}
        return [_entry(name) for name in sorted(names)]

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        path = self._strip_protocol(path)
        entries = self._list_checkpoint(path) if "/" in path else self._list_store(path)
        return entries if detail else [entry["name"] for entry in entries]

    def _list_checkpoint(self, path: str) -> list[dict[str, Any]]:
        folder, inner = self._folder_of(path)
        if inner in folder.sizes:
            return [_entry(path, folder.sizes[inner])]
        prefix, children = f"{inner}/" if inner else "", {}
        for name, size in folder.sizes.items():
            if name.startswith(prefix):
                child, slash, _ = name.removeprefix(prefix).partition("/")
                children[child] = _entry(f"{path}/{child}", None if slash else size)
        if inner and not children:
            raise _not_found(path)
        return list(children.values())

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        path = self._strip_protocol(path)
        entries = self.ls(path)
        is_file = len(entries) == 1 and entries[0]["name"] == path
        entry: dict[str, Any] = entries[0] if is_file else _entry(path)
        # fsspec's caches tell by a file's details whether it has changed.
        return entry | {"checkpoint_id": self._last.id} if is_file and self._last else entry

    def cat_file(
        self, path: str, start: int | None = None, end: int | None = None, **_: Any
    ) -> bytes:
        with self.open(path, cache_type="none") as file:
            wanted = range(file.size)[start:end]
            file.seek(wanted.start)
            data: bytes = file.read(len(wanted))
        return data

    def _refuse_change(self, path: str, *_: Any, **__: Any) -> NoReturn:
        raise OSError(errno.EROFS, "checkpoints cannot be changed; use save or push", path)

    mkdir = makedirs = rmdir = rm_file = cp_file = _refuse_change

    def _open(
        self, path: str, mode: str = "rb", block_size: int | None = None, **options: Any
    ) -> "_File":
        if mode != "rb":
            self._refuse_change(path)
        options.pop("size", None)
        folder, inner = self._folder_of(path) if "/" in path else (None, "")
        if folder is None or inner not in folder.sizes:
            self.ls(path)
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
        return _File(
            self, path, folder.files, inner, folder.sizes[inner], block_size=block_size, **options
        )


class _File(AbstractBufferedFile):  # type: ignore[misc]
    def __init__(
        self,
        fs: Any,
        path: str,
        files: _native.VirtualFolder,
        inner: str,
        size: int,
        **options: Any,
    ) -> None:
        self._files: _native.VirtualFolder | None = files
        self._inner = inner
        super().__init__(fs, path, size=size, **options)

    def _fetch_range(self, start: int, end: int) -> bytes:
        assert self._files is not None
        size = min(end, self.size) - start
        return self._files.read(self._inner, start, size) if size > 0 else b""

    def close(self) -> None:
        super().close()
        self._files = None
