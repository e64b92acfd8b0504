"""Writes a run as a folder to share or deploy, whole or not at all."""

import dataclasses
import os
import tempfile
from pathlib import Path

from dbiased_jax.config import paths
from dbiased_jax.core.errors import InputError
from dbiased_jax.export import stablehlo
from dbiased_jax.files import array_files
from dbiased_jax.files.atomic import publish_folder
from dbiased_jax.runs import fitted_detector, stored_weights
from dbiased_jax.runs.trained_model import TrainedModel


def export(workdir: Path, folder: Path, model: TrainedModel, max_boxes: int | None) -> None:
    """Writes the model of `workdir` without optimiser state, logs or paths.

    `max_boxes` is the limit of the StableHLO artifact. With None there is no artifact.
    """
    if os.path.lexists(folder):
        raise InputError(f"{folder} exists. Choose another --out, or remove it.")
    run, variables, lexicon = model
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".partial-") as temporary:
            staging = Path(temporary, "model")
            staging.mkdir()
            checksum = lexicon.save(staging) if lexicon else None
            dataclasses.replace(run, config=paths.without_paths(run.config, workdir), lexicon=checksum).save(
                staging
            )
            # Trained weights hardly compress, and trying takes many times as long as writing them.
            array_files.save(
                staging / stored_weights.WEIGHTS, stored_weights.flatten(variables), compress=False
            )
            fitted_detector.carry(workdir, staging, run.fitted_detector)
            if max_boxes is not None:
                stablehlo.write(staging, run, max_boxes)
            publish_folder(staging, folder)
    except OSError as error:
        raise InputError(f"cannot write {folder}: {error.strerror}. Choose another --out.") from None
