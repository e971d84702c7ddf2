"""The errors that only the service raises."""

from tunery.errors import InputError, TuneryError


class NotFound(InputError):
    """A job, result, node or token that doesn't exist."""


class QueueFull(TuneryError):
    """A job that would take the queue past its limit."""


class StoreError(TuneryError):
    """A database that can't be reached, read or written. Its transaction was rolled back."""


class DiskFull(StoreError):
    pass
