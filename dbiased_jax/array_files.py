"""Named arrays as `.npz` files, which hold no pickles."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dbiased_jax.errors import InputError

MAX_BYTES = 2**31 - 1
"""Most bytes of arrays in one file. It is also the most that one stored record can hold."""


def save(path: Path, arrays: Mapping[str, Any]) -> None:
    """Writes the file whole or not at all."""
    partial = path.with_name(f"{path.name}.partial")
    with partial.open("wb") as file:
        np.savez_compressed(file, **arrays)
    partial.replace(path)


def load(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > MAX_BYTES:
            raise ValueError(f"its {size:,} bytes pass the limit of {MAX_BYTES:,}")
        with np.load(path, allow_pickle=False) as archive:
            return {name: np.asarray(values) for name, values in archive.items()}
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path}: not a readable .npz file of plain arrays ({error}). Write it again."
        ) from None
