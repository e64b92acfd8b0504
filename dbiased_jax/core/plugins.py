"""Runs a user's Python file, which may register parts of its own."""

import os
import sys
import types
from pathlib import Path

from dbiased_jax.core.errors import InputError


def load_plugin(path: str | os.PathLike[str]) -> types.ModuleType:
    """The file is code, and is run. Nothing that a run or a data set holds ever leads here."""
    path = Path(path)
    module = types.ModuleType(f"dbiased_plugin_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # Dataclasses look their annotations up there.
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path}: {type(error).__name__}: {error}") from None
    return module


def file_of(part: type) -> str:
    """The name of the file that defines a part, without its folder."""
    return Path(getattr(sys.modules.get(part.__module__), "__file__", part.__module__)).name
