"""Has JAX keep compiled programs on disk, and mends its cache."""

import contextlib
import os
import re
import warnings
from pathlib import Path
from typing import Any

import platformdirs

from dbiased_jax.runtime import hosts

_FOLDER = "JAX_COMPILATION_CACHE_DIR"
_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '([\w.-]+)'")


def enable() -> None:
    """For the whole process, which must not have imported JAX yet."""
    # Only host 0 writes the cache. It would skip a compilation in which GPU hosts wait for each other.
    if _FOLDER not in os.environ and not os.environ.get(hosts.COORDINATOR):
        os.environ[_FOLDER] = str(platformdirs.user_cache_path("dbiased-jax") / "compiled")
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    show = warnings.showwarning

    def mend_or_show(message: Warning | str, *arguments: Any, **options: Any) -> None:
        if not ((unreadable := _UNREADABLE.match(str(message))) and _remove_entries(unreadable[1])):
            show(message, *arguments, **options)

    warnings.showwarning = mend_or_show


def _remove_entries(program: str) -> bool:
    """JAX writes an entry in place and never replaces it, so one that a kill cut short would stay for ever.

    Its warning names only the program, so the entries for all of that program's shapes go.
    """
    entries = list(Path(os.environ[_FOLDER]).glob(f"{program}-*-cache")) if _FOLDER in os.environ else []
    with contextlib.suppress(OSError):
        for entry in entries:
            entry.unlink()
        return bool(entries)
    return False
