"""The config fields that name files. A run keeps them relative, and an export keeps only their names."""

import copy
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from dbiased_jax.config.parts import all_fields
from dbiased_jax.config.values import change
from dbiased_jax.core.field_types import Role


def sources(config: ConfigDict, each: Callable[[str], str] = str) -> dict[str, Any]:
    """The files and folders that a run reads as it starts, by field, with `each` applied to every path."""
    named = {name: config[name] for name, field in all_fields().items() if field.has(Role.SOURCE)}
    return {
        name: each(value) if isinstance(value, str) else tuple(map(each, value))
        for name, value in named.items()
        if value
    }


def relative(path: str | Path, workdir: Path) -> str:
    """A run folder holds no absolute path, so that it can move together with its data."""
    return os.path.relpath(Path(path).resolve(), workdir.resolve())


def from_run(path: str, workdir: Path) -> Path:
    """The inverse of `relative`."""
    return Path(os.path.normpath(workdir.resolve() / path))


def source_names(config: ConfigDict, base: Path = Path()) -> dict[str, Any]:
    """The last part of each source's path, which starts from `base`. A run that has moved keeps these."""
    return sources(config, lambda path: (base / path).resolve().name)


def without_paths(config: ConfigDict, workdir: Path) -> ConfigDict:
    return change(copy.deepcopy(config), {"data.path": "", **source_names(config, workdir)})
