"""Which config to try next. `Search` needs no device."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tunery.search.strategy import Search

__all__ = ["Search"]


def __getattr__(name: str) -> type["Search"]:
    """Look-ups import this package too, and must not wait for NumPy."""
    if name != "Search":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tunery.search.strategy import Search

    return Search
