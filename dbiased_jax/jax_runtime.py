"""Process-wide settings that make JAX start and run faster, and the placing of arrays on devices."""

import os
from collections.abc import Sequence
from typing import Any, TypeVar

import jax

from dbiased_jax import process_settings
from dbiased_jax.reductions import DEVICE_AXIS

Tree = TypeVar("Tree")


def tune() -> None:
    """The command line's settings, for a process that has already imported JAX."""
    process_settings.tune()
    if os.environ["TF_CPP_MIN_LOG_LEVEL"] == "1":
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", os.environ.get("JAX_COMPILATION_CACHE_DIR"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def replicate(tree: Tree, devices: Sequence[Any]) -> Tree:
    """A copy on each of this host's `devices`, which `pmap` then need not make at each call."""
    own = [device for device in devices if device.process_index == jax.process_index()]
    mesh = jax.sharding.Mesh(own, [DEVICE_AXIS])
    return jax.device_put(tree, jax.NamedSharding(mesh, jax.P()))
