"""A run's Orbax checkpoints. They hold NumPy arrays, so they restore on any number of devices."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from dbiased_jax.errors import InputError

FOLDER = "checkpoints"


class Checkpoints:
    """One series, "latest" or "best". A new checkpoint replaces the old one only once it is whole."""

    def __init__(self, run_folder: Path, series: str) -> None:
        self._folder = run_folder.resolve() / FOLDER / series

    @property
    def step(self) -> int | None:
        steps = ocp.utils.checkpoint_steps(self._folder) if self._folder.is_dir() else []
        return max(steps, default=None)

    def save(self, step: int, **items: Any) -> None:
        """An item is a tree of arrays, or a dict for JSON if its name is "progress"."""
        arguments = {
            name: ocp.args.JsonSave(item) if name == "progress" else ocp.args.PyTreeSave(jax.device_get(item))
            for name, item in items.items()
        }
        options = ocp.CheckpointManagerOptions(
            max_to_keep=1, cleanup_tmp_directories=True, enable_async_checkpointing=False
        )
        with self._explained("write"), ocp.CheckpointManager(self._folder, options=options) as manager:
            # A resumed run may pass a step again whose best weights were saved before it was stopped.
            if step not in manager.all_steps():
                manager.save(step, args=ocp.args.Composite(**arguments), force=True)
        # Orbax needs only that these files exist, and writes the folder's absolute path into them.
        for marker in self._folder.rglob("commit_success.txt"):
            marker.write_bytes(b"")

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def restore(self, item: str) -> Any:
        handler = ocp.JsonCheckpointHandler() if item == "progress" else ocp.PyTreeCheckpointHandler()
        with self._explained("read"):
            return handler.restore(self._folder / str(self.step) / item)

    @contextlib.contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Orbax and TensorStore raise many types, plain Exception among them.
            cause = str(error.__cause__ or error).split(" [source locations")[0][:400]
            raise InputError(f"cannot {action} the checkpoint in {self._folder}: {cause}") from None


def check_shapes(restored: Any, expected: Any, where: str) -> None:
    """Orbax returns whatever was stored, even if the model has changed."""
    found, wanted = (
        {jax.tree_util.keystr(path, simple=True, separator="/"): np.shape(leaf) for path, leaf in leaves}
        for leaves in map(jax.tree.leaves_with_path, (restored, expected))
    )
    for name in {**found, **wanted}:
        if found.get(name) != wanted.get(name):
            raise InputError(
                f"{where} does not fit its config: {name} has shape {found.get(name)}, "
                f"and the model needs {wanted.get(name)}."
            )
