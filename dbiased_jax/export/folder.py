"""Writes a run as a folder or an ONNX file to share or deploy, whole or not at all."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from dbiased_jax.config import paths
from dbiased_jax.core.errors import InputError
from dbiased_jax.export import stablehlo
from dbiased_jax.files import array_files
from dbiased_jax.files.atomic import publish_folder, write_file
from dbiased_jax.runs import fitted_detector, stored_weights
from dbiased_jax.runs.trained_model import TrainedModel

ONNX_FILE = "model.onnx"


def export(
    workdir: Path, folder: Path, model: TrainedModel, max_boxes: int | None, onnx: bytes | None = None
) -> None:
    """Writes the model of `workdir` without optimiser state, logs or paths.

    `max_boxes` is the limit of the StableHLO artifact. With None there is no artifact.
    `onnx` is the content of the ONNX file.
    """
    run, variables, lexicon = model
    with _creating(folder), tempfile.TemporaryDirectory(dir=folder.parent, prefix=".partial-") as temporary:
        staging = Path(temporary, "model")
        staging.mkdir()
        checksum = lexicon.save(staging) if lexicon else None
        dataclasses.replace(run, config=paths.without_paths(run.config, workdir), lexicon=checksum).save(
            staging
        )
        # Trained weights hardly compress, and trying takes many times as long as writing them.
        array_files.save(staging / stored_weights.WEIGHTS, stored_weights.flatten(variables), compress=False)
        fitted_detector.carry(workdir, staging, run.fitted_detector)
        if max_boxes is not None:
            stablehlo.write(staging, run, max_boxes)
        if onnx is not None:
            (staging / ONNX_FILE).write_bytes(onnx)
        publish_folder(staging, folder)


def export_file(path: Path, content: bytes) -> None:
    with _creating(path), write_file(path) as file:
        file.write(content)


def refuse_existing(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} exists. Choose another --out, or remove it.")


@contextlib.contextmanager
def _creating(path: Path) -> Iterator[None]:
    refuse_existing(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Choose another --out.") from None
