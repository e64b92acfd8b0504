"""The config fields that name files. A run keeps them relative, and an export keeps only their names."""

import copy
import os
from pathlib import Path

from ml_collections import ConfigDict

from dbiased_jax.config.parts import all_fields
from dbiased_jax.config.values import change
from dbiased_jax.core.field_types import Role


def sources(config: ConfigDict) -> dict[str, str]:
    """The files and folders that a run reads as it starts, by field."""
    return {
        name: config[name] for name, field in all_fields().items() if field.has(Role.SOURCE) and config[name]
    }


def relative(path: str | Path, workdir: Path) -> str:
    """A run folder holds no absolute path, so that it can move together with its data."""
    return os.path.relpath(Path(path).resolve(), workdir.resolve())


def source_names(config: ConfigDict, base: Path = Path()) -> dict[str, str]:
    """The last part of each source's path, which starts from `base`. A run that has moved keeps these."""
    return {name: (base / path).resolve().name for name, path in sources(config).items()}


def without_paths(config: ConfigDict, workdir: Path) -> ConfigDict:
    return change(copy.deepcopy(config), {"data.path": "", **source_names(config, workdir)})
