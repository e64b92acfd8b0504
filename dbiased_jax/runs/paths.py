"""The config fields that name files. A run keeps them relative, and an export keeps only their names."""

import copy
import os
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from dbiased_jax.config import loading

SOURCES = ("model.word_vectors", "loss.cogtree_run", "train.warm_start", "evaluate.zero_shot")
"""These are read once, when a run starts."""


def make_relative(config: ConfigDict, workdir: Path) -> None:
    """A run folder holds no absolute path, so that it can move together with its data."""
    fields = loading.fields(config)
    config.update_from_flattened_dict(
        {
            field: os.path.relpath(Path(fields[field]).resolve(), workdir.resolve())
            for field in ("data.path", *SOURCES)
            if fields[field]
        }
    )


def source_names(config: ConfigDict, base: Path) -> dict[str, str]:
    """The last part of each source's path, which starts from `base`. The source need not exist."""
    fields = loading.fields(config)
    return {field: fields[field] and (base / fields[field]).resolve().name for field in SOURCES}


def comparable_fields(config: ConfigDict, base: Path = Path()) -> dict[str, Any]:
    """With sources by name, so that a run that has moved still equals its config."""
    return loading.fields(config) | source_names(config, base)


def without_paths(config: ConfigDict, workdir: Path) -> ConfigDict:
    config = copy.deepcopy(config)
    config.update_from_flattened_dict({"data.path": "", **source_names(config, workdir)})
    return config
