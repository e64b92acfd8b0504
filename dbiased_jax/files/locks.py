"""Keeps two processes from writing one folder."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from dbiased_jax.core.errors import InputError

LOCK = ".lock"


@contextlib.contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """The system drops the lock when its process ends, so a killed one leaves nothing to clean up."""
    try:
        held = filelock.FileLock(folder / LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"another process is writing {folder}. Wait for it, or choose another folder."
        ) from None
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror}.") from None
    with held:
        yield
