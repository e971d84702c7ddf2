"""How one service process runs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    ray_address: str | None = None  # None for a private Ray on this machine
    needs_tokens: bool = False
    tunes_misses: bool = False
    # It serves one caller, and so runs only the jobs that it accepted itself.
    is_embedded: bool = False
