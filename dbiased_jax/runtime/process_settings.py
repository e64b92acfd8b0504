"""What the command line changes in its own process. The library never calls this."""

import ctypes
import functools
import logging
import os
import platform
import sys

from dbiased_jax.runtime import compilation_cache

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_TENSORFLOW = {
    "NO_GCE_CHECK": "true",
    "TF_ENABLE_ONEDNN_OPTS": "0",
    # At JAX's level of 1, tf.data warns of "starvation" whenever a step is being compiled.
    "TF_CPP_MIN_LOG_LEVEL": "2",
}


@functools.cache
def tune() -> None:
    """Call it before JAX and TensorFlow are imported. It leaves alone each variable that the user has set."""
    for name, value in _TENSORFLOW.items():
        os.environ.setdefault(name, value)
    compilation_cache.enable()
    _keep_freed_memory()
    _quiet_failed_checkpoints()


def _keep_freed_memory() -> None:
    """glibc returns large blocks to the system at once, and XLA then faults them in again at every call."""
    if platform.libc_ver()[0] == "glibc" and not any(name.startswith("MALLOC_") for name in os.environ):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_M_ARENA_MAX, 1)


def _quiet_failed_checkpoints() -> None:
    """Besides raising the error, Orbax prints a traceback for each of its threads and unfinished writes.

    Those writes may end at any time until the process does.
    """
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    # Until absl has been imported, asking for its logger would make one of the wrong class.
    from absl import logging as absl_logging

    absl_logging.get_absl_logger().addFilter(lambda line: not line.exc_info)
    report = sys.unraisablehook

    def report_others(unraisable: "sys.UnraisableHookArgs") -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            report(unraisable)

    sys.unraisablehook = report_others
