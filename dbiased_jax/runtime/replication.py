"""Places arrays on devices."""

from collections.abc import Sequence
from typing import Any, TypeVar

import jax

from dbiased_jax.core.reductions import DEVICE_AXIS

Tree = TypeVar("Tree")


def replicate(tree: Tree, devices: Sequence[Any]) -> Tree:
    """A copy on each of this host's `devices`, which `pmap` then need not make at each call."""
    own = [device for device in devices if device.process_index == jax.process_index()]
    mesh = jax.sharding.Mesh(own, [DEVICE_AXIS])
    return jax.device_put(tree, jax.NamedSharding(mesh, jax.P()))
