"""A run's Orbax checkpoints. They hold NumPy arrays, so they restore on any number of devices."""

import contextlib
import hashlib
import logging
import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from dbiased_jax.core.errors import InputError
from dbiased_jax.files import atomic
from dbiased_jax.runtime import hosts

logger = logging.getLogger(__name__)

FOLDER = "checkpoints"
CHECKSUMS = "SHA256SUMS"
"""As `sha256sum` writes them. Orbax does not notice a flipped bit in an array."""
_PARTIAL = ".partial"
_WRITE_FAILURES = [os.strerror(code) for code in atomic.OUT_OF_ROOM]


class Checkpoints:
    """One series, "latest" or "best". A folder bears its step's name only while it is whole.

    Any host may read them. Only the writer changes them, and on other hosts such calls do nothing.
    """

    def __init__(self, run_folder: Path, series: str) -> None:
        self._folder = run_folder.resolve() / FOLDER / series

    @property
    def steps(self) -> list[int]:
        paths = self._folder.iterdir() if self._folder.is_dir() else []
        return sorted(int(path.name) for path in paths if path.name.isdecimal())

    @property
    def step(self) -> int | None:
        return max(self.steps, default=None)

    def save(self, step: int, **items: Any) -> None:
        """An item is a tree of arrays, or a dict for JSON if its name is "progress"."""
        if not hosts.is_writer():
            return
        arguments = {
            name: ocp.args.JsonSave(item) if name == "progress" else ocp.args.PyTreeSave(jax.device_get(item))
            for name, item in items.items()
        }
        options = ocp.CheckpointManagerOptions(
            enable_async_checkpointing=False, create=False, multiprocessing_options=_this_host_alone()
        )
        try:
            with self._scratch() as scratch:
                with ocp.CheckpointManager(scratch, options=options) as manager:
                    manager.save(step, args=ocp.args.Composite(**arguments), force=True)
                _seal(scratch / str(step))
                atomic.publish_folder(scratch / str(step), self._folder / str(step))
        except Exception as error:  # Orbax and TensorStore raise many types, plain Exception among them.
            raise InputError(
                f"cannot write the checkpoint of step {step:,} in {self._folder}: {_cause(error)}. "
                "Earlier ones are kept. Once the folder can be written, the same command resumes."
            ) from None

    def keep(self, steps: Collection[int | None]) -> None:
        """Removes all others."""
        if hosts.is_writer() and (others := set(self.steps).difference(steps)):
            with self._scratch() as scratch:
                for step in others:
                    (self._folder / str(step)).rename(scratch / str(step))

    def clear(self) -> None:
        self.keep(())

    def restore(self, item: str) -> Any:
        """From the newest checkpoint."""
        *earlier, step = self.steps
        folder = self._folder / str(step)
        handler = (
            ocp.JsonCheckpointHandler()
            if item == "progress"
            else ocp.PyTreeCheckpointHandler(multiprocessing_options=_this_host_alone())
        )
        try:
            _verify(folder, item)
            return handler.restore(folder / item)
        except Exception as error:
            remedy = f", or remove that folder to go back to step {earlier[-1]:,}" if earlier else ""
            raise InputError(
                f"cannot read the checkpoint in {folder}: {_cause(error)}. Restore it from a copy{remedy}."
            ) from None

    @contextlib.contextmanager
    def _scratch(self) -> Iterator[Path]:
        """Checkpoints are built and taken apart here. A killed process may have left something in it."""
        scratch = self._folder / _PARTIAL
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _this_host_alone() -> Any:
    """By default Orbax waits for every process of a job."""
    process = jax.process_index()
    return ocp.options.MultiprocessingOptions(primary_host=process, active_processes={process})


def _seal(folder: Path) -> None:
    # Orbax needs only that these files exist, and writes the folder's absolute path into them.
    for marker in folder.rglob("commit_success.txt"):
        marker.write_bytes(b"")
    lines = "".join(f"{digest}  {name}\n" for name, digest in _digests(folder, "*").items())
    (folder / CHECKSUMS).write_bytes(lines.encode())


def _verify(folder: Path, item: str) -> None:
    if not (folder / CHECKSUMS).exists():
        logger.warning("%s has no %s, so damage to its %s may go unnoticed.", folder, CHECKSUMS, item)
        return
    lines = (folder / CHECKSUMS).read_text(encoding="utf-8", errors="replace").splitlines()
    listed = {name: digest for digest, _, name in (line.partition("  ") for line in lines)}
    found = _digests(folder, item)
    for name in sorted({*found, *(name for name in listed if name.startswith(f"{item}/"))}):
        if found.get(name) != listed.get(name):
            raise ValueError(f"{name} " + (f"does not match {CHECKSUMS}" if name in found else "is missing"))


def _digests(folder: Path, items: str) -> dict[str, str]:
    digests = {}
    # File browsers leave hidden files of their own.
    for path in sorted(filter(Path.is_file, folder.glob(f"{items}/**/[!.]*"))):
        with path.open("rb") as file:
            digests[path.relative_to(folder).as_posix()] = hashlib.file_digest(file, "sha256").hexdigest()
    return digests


def _cause(error: BaseException) -> str:
    """TensorStore buries the system's reason in several lines of its own."""
    error = error.__cause__ or error
    text = getattr(error, "strerror", None) or str(error)
    brief = text.split(" [source locations")[0][:400].rstrip(".")
    return next((reason for reason in _WRITE_FAILURES if reason in text), brief)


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
