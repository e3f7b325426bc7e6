"""Giving memory back to the system. The worker process runs this too, so it imports nothing of graphlint's."""

import ctypes
import sys


def release_memory() -> None:
    """glibc keeps what large tensors have freed, unless it is asked."""
    if sys.platform == "linux":
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
