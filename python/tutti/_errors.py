"""The exceptions. A refused argument is a ValueError or a TypeError, and leaves the communicator as it was."""

from __future__ import annotations


class Error(RuntimeError):
    """A failure that sticks to its communicator: shrink that, or close it."""

    __module__ = "tutti"
    culprit: int | None = None  # the one rank that the message blames


class SettingError(Error):
    """A setting is bad, or differs between ranks."""


class ResourceError(Error):
    """Memory, descriptors, a port or a device is lacking."""


class PeerError(Error):
    """A rank exited, left or fell silent."""


class StallError(Error):
    """A rank did not come within the timeout."""


class MismatchError(Error):
    """Ranks made different calls."""


class AbortedError(Error):
    """A rank aborted the communicator, or was interrupted in a call."""


class TransportError(Error):
    """A link between two live ranks failed."""


_BY_STATUS = dict(
    enumerate([SettingError, ResourceError, PeerError, StallError, MismatchError, AbortedError, TransportError], 2)
)
for _kind in _BY_STATUS.values():
    _kind.__module__ = "tutti"


def from_status(status: int, message: bytes, culprit: int) -> Exception:
    """For the native module, of a tutti_status."""
    text = message.decode(errors="replace")
    if status == 1:
        return ValueError(text)
    error = _BY_STATUS.get(status, Error)(text)
    error.culprit = culprit if culprit >= 0 else None
    return error
