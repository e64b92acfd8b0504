"""A fitted detector's weights travel from the prepared set to the run, and from there to each export."""

import shutil
from pathlib import Path

from dbiased_jax.core.features import FITTED_DETECTOR
from dbiased_jax.files import atomic


def carry(source: Path, folder: Path) -> None:
    """Afterwards `folder` has the same detector as `source`, or like it none."""
    if not (source / FITTED_DETECTOR).exists():
        (folder / FITTED_DETECTOR).unlink(missing_ok=True)
        return
    with (
        (source / FITTED_DETECTOR).open("rb") as original,
        atomic.write_file(folder / FITTED_DETECTOR) as copy,
    ):
        shutil.copyfileobj(original, copy)
