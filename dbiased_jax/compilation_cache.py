"""Mends JAX's cache of compiled programs.

JAX writes an entry in place and never replaces it. After a kill or a full disk in mid-write,
every later run would warn, and compile that program again.
"""

import contextlib
import functools
from pathlib import Path
from typing import Any

import jax
from jax._src import compilation_cache


@functools.cache
def replace_damaged_entries() -> None:
    read = compilation_cache.get_executable_and_time

    def read_or_remove(key: str, *arguments: Any, **options: Any) -> Any:
        try:
            return read(key, *arguments, **options)
        except Exception:  # The type depends on which compression library JAX has found.
            with contextlib.suppress(OSError):
                Path(jax.config.values["jax_compilation_cache_dir"], f"{key}-cache").unlink()
                return None, None
            raise

    compilation_cache.get_executable_and_time = read_or_remove  # type: ignore[assignment]
