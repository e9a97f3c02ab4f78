"""How the code that works on lanes is compiled."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

# Leaving out the wrapper that Python would call shortens the first compilation.
part = numba.njit(error_model="numpy", no_cfunc_wrapper=True, no_cpython_wrapper=True, forceinline=True)
_SHARED_PARTS = ("lanes.py", "matching/point_sets.py", "matching/procrustes.py")
_DIGEST = zlib.crc32(b"".join((Path(__file__).parent / name).read_bytes() for name in _SHARED_PARTS))


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile at first use, and cache on disk."""
    # Numba's cache watches only the kernel's own file. Without this, an upgrade could leave it running old parts.
    function.__qualname__ += f"_{_DIGEST:08x}"
    return numba.njit(function, cache=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
