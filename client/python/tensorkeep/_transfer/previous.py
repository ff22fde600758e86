"""A copy of what a rank saved last, from which its next save sends only the differences."""

from tensorkeep import _native
from tensorkeep._state.nodes import Blob, Span
from tensorkeep._transfer.staging import Staging


class Previous:
    """For one save at a time. The C++ client uses only what matches the server's checksums, so a
    copy that is stale or torn costs traffic, and never gives a wrong result."""

    def __init__(self) -> None:
        self._staging = Staging()
        self._contents: _native.Contents | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy starts empty."""
        return Previous, ()

    def added_to(self, options: _native.SaveOptions) -> _native.SaveOptions:
        """The result is valid until the next `keep`."""
        return options if self._contents is None else options.with_previous(self._contents)

    def keep(self, blobs: list[Blob], spans: list[Span]) -> None:
        self._contents = None
        self._contents = _native.Contents(blobs, [], [], self._staging.copies_of(spans), None)
