"""Which config to try next. `Search` needs no device."""

from tunery.search.strategy import Search

__all__ = ["Search"]
