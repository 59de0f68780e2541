"""Spreads independent pieces of work over the cores that this process was given.

The caller cuts the work into pieces, and must cut it in the same way for any number of cores. Each piece runs
on one thread, so every sum is made in the same order, and the result is the same to the last bit.
"""

import math
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar, cast

Item = TypeVar("Item")
First = TypeVar("First")
Second = TypeVar("Second")

_MOST_CORES = 8
"""For one study. More would mostly wait for the interpreter, and each needs memory."""
_TURN_S = 0.0003
"""A thread that is back from a kernel waits this long for the interpreter, and by default 5 ms."""
_SLAB_VOXELS = 150_000
"""About a millisecond of work, which is several times the cost of starting a thread."""


class _SpareCores:
    """Counts the cores that were given to this process and that none of its threads is using."""

    def __init__(self) -> None:
        self._count = 0
        self._lock = threading.Lock()

    def take(self) -> bool:
        with self._lock:
            is_free = self._count > 0
            self._count -= is_free
        return is_free

    def add(self, count: int) -> None:
        with self._lock:
            self._count += count

    @contextmanager
    def added(self, count: int) -> Iterator[None]:
        self.add(count)
        try:
            yield
        finally:
            self.add(-count)


_spare = _SpareCores()


def available_cores() -> int:
    """Count the cores on which this process may run, as far as one study can use them."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(count or 1, _MOST_CORES)


@contextmanager
def using_cores(count: int) -> Iterator[None]:
    """Let `in_parallel` use this many cores in all. Outside such a block it is a plain loop.

    Several cores get one thread more than their number, so that three long pieces leave none of two idle.
    """
    if count > 1:
        sys.setswitchinterval(_TURN_S)
    with _spare.added(count if count > 1 else 0):
        yield


def in_parallel(work: Callable[[Item], First], items: Iterable[Item]) -> list[First]:
    """Return `[work(item) for item in items]`, with the help of any spare cores. Calls may be nested.

    Only code that releases the GIL gains: numpy, scipy, SimpleITK, onnxruntime, the image codecs, and numba
    with `nogil=True`. If pieces fail, the error of the first is raised, as in a loop.
    """
    return _Pieces(work, items).results()


class _Pieces(Generic[Item, First]):
    """One call of `in_parallel`. Closures would form a cycle, which keeps large arrays from being freed."""

    def __init__(self, work: Callable[[Item], First], items: Iterable[Item]) -> None:
        self._work, self._waiting = work, deque(enumerate(items))
        self._results: list[Any] = [None] * len(self._waiting)
        self._errors: dict[int, BaseException] = {}
        self._threads: list[threading.Thread] = []

    def results(self) -> list[First]:
        self._work_off()
        if self._threads:
            with _spare.added(1):  # while this thread waits, nested work may use its core
                for thread in self._threads:
                    thread.join()
        if self._errors:
            stops = [error for error in self._errors.values() if not isinstance(error, Exception)]
            raise stops[0] if stops else self._errors[min(self._errors)]
        return self._results

    def _work_off(self) -> None:
        while not self._errors:
            try:
                index, item = self._waiting.popleft()
            except IndexError:
                return
            try:
                if self._waiting and _spare.take():
                    self._start_assistant()
                self._results[index] = self._work(item)
            except BaseException as error:  # noqa: BLE001 - `results` raises it in the caller's thread
                self._errors[index] = error

    def _start_assistant(self) -> None:
        thread = threading.Thread(target=self._assist, name="spare core", daemon=True)
        try:
            thread.start()
        except RuntimeError:  # no memory for its stack, so this thread does the work
            _spare.add(1)
        else:
            self._threads.append(thread)

    def _assist(self) -> None:
        self._work_off()
        _spare.add(1)


def both(first: Callable[[], First], second: Callable[[], Second]) -> tuple[First, Second]:
    """Return `first(), second()`, computed at the same time if a core is spare."""
    return cast(tuple[First, Second], tuple(in_parallel(lambda call: call(), (first, second))))


class Once(Generic[First]):
    """A value that the first thread to ask computes. Others wait for it, and lend it their cores."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._values: list[First] = []

    def get(self, make: Callable[[], First]) -> First:
        if not self._lock.acquire(blocking=False):
            with _spare.added(1):
                self._lock.acquire()
        try:
            if not self._values:
                self._values.append(make())
            return self._values[0]
        finally:
            self._lock.release()


def in_slabs(work: Callable[[slice], object], shape: tuple[int, ...]) -> None:
    """Call `work` in parallel for runs of the first axis that together cover an array of this shape."""
    thickness = max(_SLAB_VOXELS // max(math.prod(shape[1:]), 1), 1)
    in_parallel(work, (slice(at, min(at + thickness, shape[0])) for at in range(0, shape[0], thickness)))
