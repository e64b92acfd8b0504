"""Finds the weights that a run predicts with."""

from pathlib import Path
from typing import Any

from dbiased_jax.errors import InputError
from dbiased_jax.runs.run import Run

Variables = dict[str, Any]
"""A Flax model's "params" and "averages"."""


def load_variables(folder: Path, run: Run, series: str | None = None) -> Variables:
    """`series` is "best" or "latest". By default it is the one that the config keeps."""
    from dbiased_jax.runs.checkpoints import Checkpoints

    for choice in [series] if series else [run.config.train.keep, "latest"]:
        if (checkpoints := Checkpoints(folder, choice)).step is not None:
            return checkpoints.restore("variables")
    raise InputError(f"{folder} has no {series or 'saved'} checkpoint. Run `dbiased train` there first.")
