"""Process-wide settings that make JAX start and run faster, and the placing of arrays on devices."""

import ctypes
import functools
import os
import platform
from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import platformdirs

from dbiased_jax import compilation_cache, hosts
from dbiased_jax.reductions import DEVICE_AXIS

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8

Tree = TypeVar("Tree")


@functools.cache
def tune() -> None:
    """Leaves alone whatever the user has set through JAX's or glibc's own variables."""
    # Only host 0 writes the cache. It would skip a compilation in which GPU hosts wait for each other.
    if jax.config.values["jax_compilation_cache_dir"] is None and not os.environ.get(hosts.COORDINATOR):
        folder = platformdirs.user_cache_path("dbiased-jax") / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    compilation_cache.replace_damaged_entries()
    if platform.libc_ver()[0] == "glibc" and not any(name.startswith("MALLOC_") for name in os.environ):
        # glibc returns large blocks to the system at once, and XLA then faults them in again at every call.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_M_ARENA_MAX, 1)


def replicate(tree: Tree, devices: Sequence[Any]) -> Tree:
    """A copy on each of this host's `devices`, which `pmap` then need not make at each call."""
    own = [device for device in devices if device.process_index == jax.process_index()]
    mesh = jax.sharding.Mesh(own, [DEVICE_AXIS])
    return jax.device_put(tree, jax.NamedSharding(mesh, jax.P()))
