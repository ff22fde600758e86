"""The package's exceptions. Each exit code of the command line has a class of its own."""

from typing import ClassVar


class Error(Exception):
    """The base of all that Tensorkeep raises."""

    exit_code: ClassVar[int] = 1


class InputError(Error):
    """Bad input, or any failure that has no other class."""


class UsageError(Error, ValueError):
    """The arguments are invalid."""

    exit_code = 2


class NotFoundError(Error):
    """The server answered, and has no such checkpoint or tensor."""

    exit_code = 3


class NoSpaceError(Error):
    """The checkpoint does not fit the quota or the disk."""

    exit_code = 4


class UnavailableError(Error):
    """The server, or another rank, cannot be reached."""

    exit_code = 5


class DamagedError(Error):
    """Stored bytes are not the ones that were written."""

    exit_code = 6


class DeniedError(Error):
    """The server denied permission for the call."""

    exit_code = 7


class UnsupportedError(InputError, TypeError):
    """An object cannot be saved, or loaded. The message has its path in the state."""


class ConflictError(InputError):
    """Someone else has committed to the run, or rolled it back. The message says who."""


class PreconditionError(InputError):
    """The server cannot do that as things stand. For example, the upload has ended."""


class CancelledError(InputError):
    """A background save was given up for a newer one. It is never raised to the job."""


class MismatchError(InputError):
    """The checkpoint does not match the state. The state is unchanged."""

    def __init__(self, checkpoint: str, mismatches: list[str]) -> None:
        super().__init__(checkpoint, mismatches)
        self.mismatches = mismatches

    def __str__(self) -> str:
        return "\n  ".join([f"{self.args[0]} does not match the state:", *self.mismatches])


BY_EXIT_CODE: dict[int, type[Error]] = {kind.exit_code: kind for kind in Error.__subclasses__()}
