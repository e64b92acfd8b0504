"""Runs the `dbiased` command in a new process, as a user would."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

# Linux counts a parent's memory into its child's peak, so the child reads its own.
_PROGRAM = """
import pathlib, sys
from dbiased_jax.cli.main import main
status = main()
print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
sys.exit(status)
"""


class Cost(NamedTuple):
    seconds: float
    peak_mb: int


def dbiased(*arguments: object, cache: Path) -> Cost:
    """`cache` is the folder of compiled programs: a new one makes a cold start. It needs Linux."""
    settings = {"JAX_COMPILATION_CACHE_DIR": str(cache), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.1"}
    command, start = [sys.executable, "-c", _PROGRAM, *map(str, arguments)], time.perf_counter()
    finished = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    if finished.returncode:
        raise RuntimeError(f"{arguments} failed:\n{finished.stderr}")
    return Cost(time.perf_counter() - start, int(finished.stdout.split()[-1]) * 1024 // 10**6)
