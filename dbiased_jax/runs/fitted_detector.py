"""A fitted detector's weights travel from the prepared set to the run, and from there to each export."""

from pathlib import Path

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.features import FITTED_DETECTOR
from dbiased_jax.files import atomic, manifests


def is_whole(folder: Path, checksum: str) -> bool:
    path = folder / FITTED_DETECTOR
    return path.is_file() and manifests.checksum(path) == checksum


def carry(source: Path, folder: Path, checksum: str | None) -> None:
    """Gives `folder` the file that has the checksum, if there is one."""
    if checksum is None or is_whole(folder, checksum):
        return
    if not is_whole(source, checksum):
        raise InputError(
            f"{source / FITTED_DETECTOR} is missing, damaged or another set's. "
            "Copy it from the prepared set, or from a run or an export of that set."
        )
    with atomic.write_file(folder / FITTED_DETECTOR) as copy:
        copy.write((source / FITTED_DETECTOR).read_bytes())
