"""Work that a thread repeats for as long as its process runs."""

import logging
import threading
from collections.abc import Callable

from tunery.errors import TuneryError

_log = logging.getLogger(__name__)


class Chore:
    """A failure is logged once, not each time, and the work is tried again at its next turn."""

    def __init__(self, name: str, work: Callable[[], object], period_s: float | None) -> None:
        """With no period it runs only when woken."""
        self.failure: Exception | None = None  # of the last turn
        self.is_stopping = False
        self._work, self._period_s = work, period_s
        self._woken = threading.Event()
        self._thread = threading.Thread(target=self._repeat, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self, wait_s: float = 0) -> None:
        self.is_stopping = True
        self.wake()
        if self._thread.is_alive():
            self._thread.join(wait_s)

    def _repeat(self) -> None:
        while True:
            self._woken.wait(self._period_s)
            self._woken.clear()
            if self.is_stopping:
                return
            try:
                self._work()
                self.failure = None
            except Exception as error:
                if str(error) != str(self.failure):
                    is_bug = not isinstance(error, TuneryError)
                    _log.error("%s: %s", self._thread.name, error, exc_info=is_bug)
                self.failure = error
