"""Finds the weights that a run predicts with, and refuses any that its model cannot use."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from dbiased_jax.batching.packing import Shape, pack
from dbiased_jax.core.errors import InputError
from dbiased_jax.files import array_files
from dbiased_jax.models.blueprint import WordVectors
from dbiased_jax.runs.run import MANIFEST, Run

WEIGHTS = "weights.npz"

Variables = dict[str, Any]
"""A Flax model's "params" and "averages"."""


def flatten(variables: Variables) -> dict[str, Any]:
    """By the names that the arrays have in an export, such as "params/roles/split/kernel"."""
    return traverse_util.flatten_dict(variables, sep="/")


def unflatten(arrays: Mapping[str, Any]) -> Variables:
    return traverse_util.unflatten_dict(dict(arrays), sep="/")


def initial_variables(run: Run, seed: int, vectors: WordVectors | None = None) -> Variables:
    batch = jax.tree.map(lambda values: jnp.asarray(values[0]), pack([[]], Shape(1, 1, 1), run.inputs))
    # This generator compiles far faster than the default, which is unrolled for every parameter.
    return dict(run.model(vectors).init(jax.random.key(seed, impl="rbg"), batch))


def expected_arrays(run: Run) -> dict[str, jax.ShapeDtypeStruct]:
    """The shape and type of each of the model's variables. Nothing is computed."""
    return flatten(jax.eval_shape(lambda: initial_variables(run, 0)))


def load_variables(folder: Path, run: Run, series: str | None = None) -> Variables:
    """`series` is "best" or "latest". By default it is the one that the config keeps."""
    if series is None and (folder / WEIGHTS).is_file():
        where = str(folder / WEIGHTS)
        # Headers come first, so that no file unpacks to more than the model's size.
        _check_fit(array_files.headers(folder / WEIGHTS), run, where)
        arrays = array_files.load(folder / WEIGHTS)
    else:
        where = f"the checkpoint in {folder}"
        arrays = flatten(_restore(folder, run, series))
        _check_fit(arrays, run, where)
    for name, values in arrays.items():
        if not np.isfinite(values).all():
            raise InputError(f"{where}: {name} holds values that are not finite. Restore it from a copy.")
    return unflatten(arrays)


def _restore(folder: Path, run: Run, series: str | None) -> Variables:
    from dbiased_jax.runs.checkpoints import Checkpoints  # Orbax takes a second to import.

    for choice in [series] if series else [run.config.train.keep, "latest"]:
        if (checkpoints := Checkpoints(folder, choice)).step is not None:
            return checkpoints.restore("variables")
    lacking = f"{series} checkpoint" if series else f"saved checkpoint and no {WEIGHTS}"
    raise InputError(f"{folder} has no {lacking}. Run `dbiased train` there first, or export it again.")


def _check_fit(found: Mapping[str, Any], run: Run, where: str) -> None:
    def described(array: Any) -> str:
        return "absent" if array is None else f"{array.dtype} of shape {array.shape}"

    wanted = expected_arrays(run)
    for name in {**wanted, **found}:
        stored, needed = described(found.get(name)), described(wanted.get(name))
        if stored != needed:
            raise InputError(
                f"{where} does not fit the model of its {MANIFEST}: {name} is {stored}, and should be "
                f"{needed}. Use the files of one run together."
            )
