"""Finds the weights that a run predicts with, and writes them as a compact model."""

import copy
import dataclasses
import shutil
import tempfile
from pathlib import Path
from typing import Any

from flax import traverse_util

from dbiased_jax import array_files
from dbiased_jax.errors import InputError
from dbiased_jax.runs.run import Run

WEIGHTS = "weights.npz"

Variables = dict[str, Any]
"""A Flax model's "params" and "averages"."""


def load_variables(folder: Path, run: Run, series: str | None = None) -> Variables:
    """`series` is "best" or "latest". By default it is the one that the config keeps."""
    if series is None and (folder / WEIGHTS).is_file():
        return traverse_util.unflatten_dict(array_files.load(folder / WEIGHTS), sep="/")

    from dbiased_jax.runs.checkpoints import Checkpoints  # Orbax takes a second to import.

    for choice in [series] if series else [run.config.train.keep, "latest"]:
        if (checkpoints := Checkpoints(folder, choice)).step is not None:
            return checkpoints.restore("variables")
    raise InputError(f"{folder} has no {series or 'saved'} checkpoint. Run `dbiased train` there first.")


def export(workdir: Path, folder: Path, run: Run) -> None:
    """Writes `run`, with the weights in `workdir`, as a folder without optimiser state, logs or paths."""
    if folder.exists():
        raise InputError(f"{folder} exists. Choose another --out, or remove it.")
    variables = load_variables(workdir, run)
    config = copy.deepcopy(run.config)
    config.data.path = ""
    config.model.word_vectors = Path(config.model.word_vectors).name
    config.loss.cogtree_run = Path(config.loss.cogtree_run).name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".partial-") as temporary:
        staging = Path(temporary, "model")
        staging.mkdir()
        dataclasses.replace(run, config=config).save(staging)
        array_files.save(staging / WEIGHTS, traverse_util.flatten_dict(variables, sep="/"))
        shutil.move(staging, folder)
