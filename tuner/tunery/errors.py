"""The errors that Tunery raises on purpose. Each message is fit to show to a user."""


class TuneryError(Exception):
    """The base of every error below."""


class InputError(TuneryError, ValueError):
    """Bad input: the cause, the token at fault, and where it stood if it came from a file."""

    def __init__(self, cause: str, token: str | None = None, place: str | None = None) -> None:
        super().__init__(cause, token, place)
        self.cause = cause
        self.token = token
        self.place = place

    def __str__(self) -> str:
        token = self.token
        if token is not None:
            token = repr(token if len(token) <= 200 else token[:200] + "…")
        return ": ".join(part for part in (self.place, token, self.cause) if part)


class UnsupportedProblem(InputError):
    """A well-formed problem that Tunery doesn't cover. Readers of files skip and count these."""


class TooLarge(InputError):
    """A problem whose tensors don't fit the device."""


class ConfigError(TuneryError):
    """A config that an implementation can't turn into a plan for this problem and device."""


class DeviceError(TuneryError):
    """No usable device, or a driver call that failed."""


class CompileError(TuneryError):
    """A kernel that the compiler rejected. The message holds the compiler's log."""
