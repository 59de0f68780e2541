"""A cache that empties by itself, for patients' data in the web process.

`forget` runs in another process, and cannot tell this one what to drop.
"""

import threading
import time
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")

IDLE_S = 120.0
_SWEEP_S = 1.0


class Expiring(Generic[Value]):
    """Keeps a function's last results, as `lru_cache` does, and drops each that goes unused for `IDLE_S`."""

    def __init__(self, make: Callable[..., Value], most: int) -> None:
        self._make, self._most = make, most
        self._kept: dict[Hashable, tuple[Value, float]] = {}
        """Each result and when it was last used, the oldest first."""
        self._lock = threading.Lock()
        self._is_sweeping = False

    def __call__(self, *arguments: Hashable) -> Value:
        with self._lock:
            found = self._kept.get(arguments)
        value = found[0] if found else self._make(*arguments)
        with self._lock:
            value, _ = self._kept.pop(arguments, (value, 0))  # another thread may have been quicker
            self._kept[arguments] = value, time.monotonic()
            if len(self._kept) > self._most:
                del self._kept[next(iter(self._kept))]
            if not self._is_sweeping:
                self._is_sweeping = True
                threading.Thread(target=self._sweep, daemon=True).start()
        return value

    def _sweep(self) -> None:
        while self._drop_idle():
            time.sleep(_SWEEP_S)

    def _drop_idle(self) -> bool:
        """Drop what has gone unused, and tell whether anything is left."""
        with self._lock:
            oldest = time.monotonic() - IDLE_S
            self._kept = {key: entry for key, entry in self._kept.items() if entry[1] > oldest}
            self._is_sweeping = bool(self._kept)
            return self._is_sweeping
