"""Has the C library reuse the memory of short-lived arrays, instead of returning it to the system."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8
"""The numbers of glibc's `mallopt` parameters."""


def keep_freed_memory() -> None:
    """Keep all arrays in one heap, for the rest of this process.

    Fresh pages cost more than most arithmetic on them, and an analysis makes thousands of arrays.
    """
    if platform.libc_ver()[0] == "glibc":
        for parameter, value in ((_MMAP_MAX, 0), (_TRIM_THRESHOLD, 128 << 20), (_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(parameter, value)
