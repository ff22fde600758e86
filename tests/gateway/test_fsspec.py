"""The tensorkeep:// file system, through fsspec's entry point."""

import contextlib
import random

import fsspec
import pytest
import torch
from fsspec.implementations.local import LocalFileSystem
from fsspec.tests.abstract import AbstractFixtures, AbstractGetTests

import tensorkeep as tk
from tests.gateway.networks import llama
from tests.support.gateway import contents_of

ROOT = "team/scenario@1"


class PushingFileSystem(type(fsspec.filesystem("tensorkeep"))):
    """fsspec's tests write their files first. This pushes them anew after each change."""

    def __init__(self, folder):
        super().__init__()
        self._folder = folder

    def _change(self, method, path, **options):
        local = str(self._folder) + path.removeprefix(ROOT)
        getattr(LocalFileSystem(auto_mkdir=True), method)(local, **options)
        if any(each.is_file() for each in self._folder.rglob("*")):
            tk.push(self._folder, ROOT, overwrite=True)

    def makedirs(self, path, **_):
        self._change("makedirs", path, exist_ok=True)

    mkdir = makedirs

    def touch(self, path):
        self._change("touch", path)

    def pipe(self, path, value):
        self._change("pipe_file", path, value=value)

    def rm(self, path, **options):
        with contextlib.suppress(FileNotFoundError):
            self._change("rm", path, **options)


class TestFsspecsOwnTestsOfReading(AbstractGetTests, AbstractFixtures):
    @pytest.fixture
    def fs(self, tmp_path):
        (tmp_path / "scenario").mkdir()
        return PushingFileSystem(tmp_path / "scenario")

    @pytest.fixture
    def fs_path(self):
        return ROOT


@pytest.fixture
def pulled(tmp_path):
    tk.Run("team/llama").save({"model": llama(vocab_size=20_000)}, 2000, files={"a/b": b"deep"})
    tk.pull("team/llama", tmp_path / "pulled", as_model=True)
    return contents_of(tmp_path / "pulled")


def test_it_lists_and_reads_the_files_of_the_model(pulled):
    fs, root = fsspec.url_to_fs("tensorkeep://team/llama@2000")
    assert fs.cat(root, recursive=True, on_error="omit") == {
        f"{root}/{n}": data for n, data in pulled.items()
    }
    assert fs.du(root) == sum(map(len, pulled.values()))
    assert (fs.ls("", detail=False), fs.ls("team", detail=False)) == (["team"], [root])
    assert fs.glob("team/llama/*.safetensors") == ["team/llama/model.safetensors"]


def test_ranges(pulled):
    data, rng = pulled["model.safetensors"], random.Random(0)
    with fsspec.open("tensorkeep://team/llama@2000/model.safetensors") as file:
        for _ in range(50):
            start, size = rng.randrange(len(data)), rng.randrange(100_000)
            file.seek(start)
            assert file.read(size) == data[start : start + size]
            assert (
                file.fs.cat_file(file.path, -start, -size or None) == data[-start : -size or None]
            )


def test_an_open_file_keeps_its_checkpoint():
    run = tk.Run("team/m", keep_last=1)
    run.save(torch.nn.Linear(2, 2), 1, files={"step": b"one"})
    with fsspec.open("tensorkeep://team/m/step") as file:
        run.save(torch.nn.Linear(2, 2), 2, files={"step": b"two"})
        assert file.fs.cat("team/m/step") == b"two"
        assert file.read() == b"one"


def test_its_errors_are_those_of_files(pulled):
    fs = fsspec.filesystem("tensorkeep")
    for path in ("nobody", "team/nothing", "team/llama@1/config.json", "team/llama/nothing"):
        assert not fs.exists(path)
        with pytest.raises(FileNotFoundError):
            fs.cat_file(path)
    with pytest.raises(IsADirectoryError):
        fs.open("team/llama/a")
    with pytest.raises(OSError, match="cannot be changed"):
        fs.open("team/llama/new", "wb")
