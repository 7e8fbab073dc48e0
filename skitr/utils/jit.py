"""numba decorators.

`import skitr` must not load numba, so import modules of compiled functions lazily.
"""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
from numba.extending import register_jitable

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(rb"^from (skitr[\w.]*) import (\([^)]*|.*)", re.MULTILINE)


def jit_compile[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use, cache the result on disk, and release the GIL."""
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
    # numba names cache files after the function, and checks only its own source file.
    function.__qualname__ += f"_{_hash_sources(function.__module__)}"
    try:
        return cast(Function, numba.jit(cache=True, **options)(function))
    except RuntimeError:
        # No cache directory is writable, so each process recompiles.
        return cast(Function, numba.jit(**options)(function))


def jit_compile_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that `jit_compile` functions call; it must not allocate.

    This disables reference counting of array arguments, which can dominate the run
    time of a small function. Sums may be reassociated for SIMD vectorization.
    """
    decorator = cast(Any, register_jitable)(
        _nrt=False, error_model="numpy", fastmath={"reassoc", "contract"}
    )
    return cast(Function, decorator(function))


@cache
def _hash_sources(module: str) -> str:
    """Hash the source of a module, and of the skitr modules that it imports."""
    sources: dict[str, bytes] = {}
    pending = [module]
    while pending:
        name = pending.pop()
        path = _ROOT.joinpath(*name.split(".")).with_suffix(".py")
        if name not in sources and path.is_file():
            sources[name] = path.read_bytes()
            for parent, names in _IMPORT.findall(sources[name]):
                # Each imported name may itself be a module.
                children = (b"%s.%s" % (parent, n) for n in re.findall(rb"\w+", names))
                pending += map(bytes.decode, [parent, *children])
    return hashlib.sha256(b"".join(sources.values())).hexdigest()[:12]
