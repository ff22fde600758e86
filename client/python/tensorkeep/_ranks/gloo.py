"""Links the ranks of a torch.distributed job by a gloo group of our own.

PyTorch does not know of the group, so it works beside the job's groups, and after the job has
destroyed those.
"""

import contextlib
import datetime
import functools
import itertools
import os
import socket
import sys
from collections.abc import Callable, Iterable
from typing import Any

from tensorkeep._imported import imported_torch
from tensorkeep._ranks.link import Job
from tensorkeep.errors import UnavailableError

_SIZE_TAG, _MESSAGE_TAG, _UNUSED_TAG = 1, 2, 3
_group_numbers = itertools.count()


def torch_job() -> Job | None:
    dist = sys.modules.get("torch.distributed")
    if dist is None or not (dist.is_available() and dist.is_initialized()):
        return None
    world = dist.group.WORLD
    backends = [world._get_backend(device) for device in world._device_types]
    timeouts = [each.options._timeout for each in backends if hasattr(each, "options")]
    timeout = max(timeouts, default=dist.default_pg_timeout)
    uses_gloo = any(each.name() == "gloo" for each in backends)
    connect = functools.partial(GlooLink, dist, timeout, uses_gloo)
    return Job(dist.get_rank(), dist.get_world_size(), timeout.total_seconds(), connect)


def interfaces_like_nccl(wanted: str, names: list[str]) -> list[str]:
    """Returns those of `names` that NCCL would use, the best first, if NCCL_SOCKET_IFNAME were
    `wanted`. That lists prefixes, or whole names after "=", or what to leave out after "^"."""
    if not wanted:
        usable = interfaces_like_nccl("^docker,lo", names)
        return sorted(usable, key=lambda name: not name.startswith("ib"))
    is_excluded, is_exact = wanted.startswith("^"), wanted.lstrip("^").startswith("=")
    listed = tuple(wanted.lstrip("^=").split(","))
    return [n for n in names if (n in listed if is_exact else n.startswith(listed)) != is_excluded]


def _device(gloo: Any, job_uses_gloo: bool) -> Any:
    """Returns the network device that suits the job, or None to leave the choice to gloo.

    gloo takes the address of the host's name, which is often loopback. So a job that has not tried
    gloo gets the interface that NCCL would take.
    """
    wanted = os.environ.get("NCCL_SOCKET_IFNAME", "")
    if job_uses_gloo or os.environ.get("GLOO_SOCKET_IFNAME"):
        return None
    if not wanted and os.environ.get("LOCAL_WORLD_SIZE", "") == os.environ.get("WORLD_SIZE"):
        wanted = "=lo"
    for name in interfaces_like_nccl(wanted, [name for _, name in socket.if_nameindex()]):
        # An interface may have no address.
        with contextlib.suppress(RuntimeError):
            return gloo.create_device(interface=name)
    return None


class GlooLink:
    def __init__(self, dist: Any, timeout: datetime.timedelta, job_uses_gloo: bool) -> None:
        gloo = dist.ProcessGroupGloo
        prefix = f"tensorkeep/{next(_group_numbers)}"
        store = dist.PrefixStore(prefix, dist.distributed_c10d._get_default_store())
        settings: Any = timeout
        try:
            if (device := _device(gloo, job_uses_gloo)) is not None:
                settings = gloo._Options()
                settings._timeout, settings._devices = timeout, [device]
            self._group = gloo(store, dist.get_rank(), dist.get_world_size(), settings)
        except RuntimeError as error:
            raise UnavailableError(
                "the ranks could not connect to each other over gloo; check that all of them make "
                "this call, and set GLOO_SOCKET_IFNAME to the network interface by which they "
                f"reach each other ({error})"
            ) from error

    def send(self, messages: dict[int, bytes], timeout: float) -> None:
        sizes = {rank: _number(len(message)) for rank, message in messages.items()}
        contents = {rank: _tensor(bytearray(message)) for rank, message in messages.items()}
        _transfer(self._group.send, sizes, _SIZE_TAG, timeout)
        _transfer(self._group.send, contents, _MESSAGE_TAG, timeout)

    def receive(self, ranks: Iterable[int], timeout: float) -> list[bytes]:
        sizes = {rank: _number(0) for rank in ranks}
        _transfer(self._group.recv, sizes, _SIZE_TAG, timeout)
        messages = {rank: bytearray(int(size)) for rank, size in sizes.items()}
        contents = {rank: _tensor(message) for rank, message in messages.items()}
        _transfer(self._group.recv, contents, _MESSAGE_TAG, timeout)
        return list(map(bytes, messages.values()))

    def start_vote(self, vote: bool) -> Callable[[float], bool]:
        count = _number(vote)
        work = self._group.allreduce([count])

        def result(timeout: float) -> bool:
            work.wait(datetime.timedelta(seconds=timeout))
            return bool(count)

        return result

    def abort(self) -> None:
        # gloo closes all of a group's connections when any wait times out.
        with contextlib.suppress(RuntimeError):
            other = int(self._group.rank() == 0)
            _transfer(self._group.recv, {other: _number(0)}, _UNUSED_TAG, timeout=0.001)


def _transfer(start: Callable[..., Any], tensors: dict[int, Any], tag: int, timeout: float) -> None:
    for work in [start([tensor], rank, tag) for rank, tensor in tensors.items()]:
        work.wait(datetime.timedelta(seconds=timeout))


def _number(number: int) -> Any:
    return imported_torch().tensor([int(number)], device="cpu")


def _tensor(memory: bytearray) -> Any:
    torch = imported_torch()
    return torch.frombuffer(memory, dtype=torch.uint8)
