"""Presents a run as the checkpoint files that Lightning would have written."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

import torch
from lightning.fabric.plugins import TorchCheckpointIO

from tensorkeep import _native, _notices
from tensorkeep._client import Checkpoint, connect, save_options
from tensorkeep._functions import load
from tensorkeep._history import History, ResumePoint, run_of
from tensorkeep._lightning import contents, devices, tags
from tensorkeep._lightning.tags import AnyPath
from tensorkeep._ranks.group import Ranks
from tensorkeep._state.save import attachments
from tensorkeep._state.save.encoder import Encoder
from tensorkeep._state.save.snapshot import Snapshot
from tensorkeep._transfer.saving import Save
from tensorkeep._transfer.staging import Staging
from tensorkeep.errors import NotFoundError

# The Tuner and ddp_spawn pass weights through these files. No job should ever resume from one.
_SCRATCH_FILE = re.compile(r"\.(temp|lr_find_.*|scale_batch_size_.*)\.ckpt")
_UNLINKED_TAG = "lightning-unlinked"
_CHECKPOINT_NAME = re.compile(r"([\w.-]+/)?[\w.-]+@[\w.:-]+", re.ASCII)


class MissingFileError(NotFoundError, FileNotFoundError):
    """Code that was written for files catches this as it would catch a missing file."""


def is_checkpoint_name(path: AnyPath) -> bool:
    return _CHECKPOINT_NAME.fullmatch(str(path)) is not None


class Files:
    """Saves, finds, loads, links and removes checkpoints by their paths.

    A file that is really on the disk counts too, until Lightning overwrites or removes it. Calls
    must not overlap. The object is pickled for the processes of ddp_spawn.
    """

    def __init__(
        self,
        name: str,
        server: str | None,
        compress: bool | None,
        allow_pickle: bool,
        attached: attachments.Files = (),
    ) -> None:
        self._history, self.server = History.of_job(name, as_files=True), server
        self._compress, self._allow_pickle = compress, allow_pickle
        self._attached = list(attached) if isinstance(attached, Iterator) else attached
        # Whether a load counts as resuming the run. A Trainer also loads just to evaluate.
        self.resumes_on_load = True
        # The tags of links whose targets were removed, each with the id of that checkpoint. The tag
        # keeps the checkpoint until the next link is made, so that a job always has a "last" to
        # resume from.
        self._dangling: dict[str, str] = {}

    @property
    def run(self) -> str:
        return self._history.run

    @property
    def _client(self) -> _native.Client:
        return connect(self.server)

    def check_server(self) -> None:
        """Raises if this process cannot read the run."""
        self._history.look_up(self._client, "latest")

    def checkpoints(self) -> list[Checkpoint]:
        return self._history.checkpoints(self._client)

    def name_of(self, checkpoint: Checkpoint) -> str:
        return self._history.exact_name(self._client, checkpoint)

    def latest(self) -> str | None:
        """Names the latest checkpoint from which training can go on."""
        point = self._history.find(self._client)
        if point.checkpoint is None:
            self._history.record_restore(point)
            return None
        if contents.has_only_weights(point.checkpoint):
            for each in reversed(self.checkpoints()):
                if is_fit_to_resume(each) and not contents.has_only_weights(each):
                    _notices.warn(
                        f"{point.checkpoint.name} holds only weights, so the latest checkpoint to "
                        f"resume from is {each.name}"
                    )
                    return self.name_of(each)
        return point.name

    def find(self, path: AnyPath) -> Checkpoint | None:
        """Returns the checkpoint that stands for this path, if the run has one."""
        full = tags.full_path(path)
        tag = self._tag_in_use(full)
        return self._holder(tag) if tag else None

    def find_in_any_folder(self, path: AnyPath) -> Checkpoint | None:
        """Returns the checkpoint that was last saved under this file name, if the run has one."""
        return self._holder(tags.plain_tag(PurePath(path)))

    def exists(self, path: AnyPath) -> bool:
        """Whether the path is on the disk or in the run. A dangling link does not count."""
        if tags.on_disk(path).exists():
            return True
        holder = self.find(path)
        if holder is None:
            return False
        saved = tags.saved_path(holder)
        return saved in (None, tags.full_path(path)) or self.find(str(saved)) is not None

    def encode(self, checkpoint: dict[str, Any], attached: attachments.Files = ()) -> Snapshot:
        """Raises UnsupportedError, which names the value, if something cannot be saved."""
        stored = contents.to_store(checkpoint, self._allow_pickle)
        encoder = Encoder(allow_pickle=self._allow_pickle)
        return encoder.take_snapshot(stored, attached, checkpoint.get(contents.MODELS_KEY))

    def save(self, checkpoint: dict[str, Any], path: AnyPath) -> None:
        full = tags.full_path(path)
        if _SCRATCH_FILE.fullmatch(full.name):
            TorchCheckpointIO().save_checkpoint(checkpoint, os.fspath(path))
            return
        distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        notes = tags.notes_for(full, contents.dirpaths_of(checkpoint))
        options = save_options(
            overwrite=True,
            compress=self._compress,
            metrics=contents.progress_of(checkpoint),
            notes=notes | contents.notes_for(checkpoint) | devices.notes_for(checkpoint),
            world_size=torch.distributed.get_world_size() if distributed else 1,
        )
        snapshot = self.encode(checkpoint, self._attached)
        save = Save(snapshot, Ranks(distributed=False), Staging(), copy=False)
        former = self._claim_plain_tag(full)
        name = self._history.name_of(tags.plain_tag(full))
        saved = save.send(self._client, name, options, self._history)
        if former is not None and tags.saved_path(former) == full:
            for tag in tags.link_tags(former):
                self._move_link(tag, former, saved)
        _remove_from_disk(path)
        # Callbacks write other files beside a checkpoint, and count on its folder being there.
        if "://" not in str(path):
            with contextlib.suppress(OSError):
                Path(full.parent).mkdir(parents=True, exist_ok=True)

    def link(self, target_path: AnyPath, path: AnyPath) -> None:
        """Makes `path` one more name of the checkpoint at `target_path`."""
        full = tags.full_path(path)
        if full == tags.full_path(target_path):
            return
        target = self.find(target_path)
        if target is None:
            raise MissingFileError(f"cannot link {path}: {self.run} has no {target_path}")
        self._move_link(tags.plain_tag(full), self._claim_plain_tag(full), target)
        _remove_from_disk(path)
        while self._dangling:
            tag, holder_id = self._dangling.popitem()
            if (holder := self._holder(tag)) and holder.id == holder_id:
                self._history.rotate_out(self._client, tag)

    def remove(self, path: AnyPath) -> None:
        full = tags.full_path(path)
        if _SCRATCH_FILE.fullmatch(full.name):
            TorchCheckpointIO().remove_checkpoint(os.fspath(path))
            return
        if (tag := self._tag_in_use(full)) and (holder := self._holder(tag)):
            self._history.rotate_out(self._client, tag)
            if tags.saved_path(holder) == full:
                self._dangling |= dict.fromkeys(tags.link_tags(holder), holder.id)
        _remove_from_disk(path)

    def load(self, path: AnyPath, map_location: Any, weights_only: bool | None) -> dict[str, Any]:
        """Loads a file on the disk, a path that was saved to the run, or RUN@VERSION of any run."""
        if tags.on_disk(path).is_file() or ("://" in str(path) and self.find(path) is None):
            return TorchCheckpointIO().load_checkpoint(path, map_location or "cpu", weights_only)  # type: ignore[arg-type]

        def read(point: ResumePoint) -> dict[str, Any]:
            stored = load(
                point.name,
                server=self.server,
                device=devices.mapped("cpu", map_location),
                allow_pickle=self._allow_pickle and not weights_only,
            )
            return contents.from_store(stored)

        name = self._name_for(path)
        is_own_run = run_of(name) == self.run
        source = self._history if is_own_run else History.unconditional(name)
        point, loaded = source.fetch(self._client, name.partition("@")[2], read)
        if point.checkpoint is None or loaded is None:
            raise MissingFileError(f"{source.run} has no checkpoint")
        devices.move_weights(loaded, point.checkpoint, map_location)
        if self.resumes_on_load and is_own_run:
            self._history.record_restore(point)
        elif self.resumes_on_load:
            self._history.descend_from(point.checkpoint)
        return loaded

    def _name_for(self, path: AnyPath) -> str:
        if tag := self._tag_in_use(tags.full_path(path)):
            return self._history.name_of(tag)
        if is_checkpoint_name(path):
            return str(path)
        namesake = self.find_in_any_folder(path)
        if namesake is None:
            raise MissingFileError(f"{path} is neither on the disk nor in {self.run}")
        by_tag = self._history.name_of(tags.plain_tag(PurePath(path)))
        if str(path) == PurePath(path).name:
            return by_tag
        raise MissingFileError(
            f"{path} is neither on the disk nor in {self.run}; a file of that name from another "
            f"folder is {by_tag}"
        )

    def _holder(self, tag: str) -> Checkpoint | None:
        return self._history.look_up(self._client, tag)

    def _tag_in_use(self, path: PurePath) -> str | None:
        if _SCRATCH_FILE.fullmatch(path.name):
            return None
        holder = self._holder(tags.plain_tag(path))
        if holder is not None and tags.path_of_plain_tag(holder, path) == path:
            return tags.plain_tag(path)
        return tags.unique_tag(path) if self._holder(tags.unique_tag(path)) else None

    def _claim_plain_tag(self, path: PurePath) -> Checkpoint | None:
        """Prepares the path's plain tag for a save or a link, and returns the checkpoint now at the
        path.

        A file of another folder that has the tag gets its unique tag instead. If the path has a
        checkpoint, that gets the plain tag, so that a save replaces it.
        """
        plain, unique = tags.plain_tag(path), tags.unique_tag(path)
        if holder := self._holder(plain):
            holder_path = tags.path_of_plain_tag(holder, path)
            if holder_path == path:
                return holder
            self._history.retag(
                self._client, holder, add=[tags.unique_tag(holder_path)], remove=[plain]
            )
        if own := self._holder(unique):
            self._history.retag(self._client, own, add=[plain], remove=[unique])
        return own

    def _move_link(self, tag: str, former: Checkpoint | None, target: Checkpoint) -> None:
        """Moves the tag in one step, and then drops `former` unless something else keeps it."""
        if former is None:
            self._history.retag(self._client, target, add=[tag])
        elif former.id != target.id:
            # `rotate_out` names its checkpoint by a tag, so `former` needs a temporary one.
            self._history.retag(self._client, former, add=[_UNLINKED_TAG])
            self._history.retag(self._client, target, add=[tag])
            self._history.rotate_out(self._client, _UNLINKED_TAG)


def is_fit_to_resume(checkpoint: Checkpoint) -> bool:
    return not (checkpoint.superseded or checkpoint.marked_bad or checkpoint.damaged)


def _remove_from_disk(path: AnyPath) -> None:
    """Removes a real file that Lightning has replaced or dropped, so that it never loads again."""
    file = tags.on_disk(path)
    if file.is_file() or file.is_symlink():
        file.unlink(missing_ok=True)
