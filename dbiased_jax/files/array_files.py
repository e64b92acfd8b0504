"""Named arrays as `.npz` files, which hold no pickles."""

import contextlib
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from dbiased_jax.core.errors import InputError
from dbiased_jax.files import atomic

MAX_BYTES = 2**31 - 1
"""Most bytes of arrays in one file. It is also the most that one stored record can hold."""


class Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype


def save(path: Path, arrays: Mapping[str, Any], compress: bool = True) -> None:
    """Writes the file whole or not at all."""
    with atomic.write_file(path) as file:
        (np.savez_compressed if compress else np.savez)(file, **arrays)


def load(path: Path) -> dict[str, np.ndarray]:
    def array(name: str, file: IO[bytes]) -> np.ndarray:
        values = npy.read_array(file, allow_pickle=False)
        # A member's checksum is tested only at its end.
        if file.read(1):
            raise ValueError(f"{name} holds more than its header states")
        return values

    with _members(path) as members:
        return {name: array(name, file) for name, file in members}


def headers(path: Path) -> dict[str, Header]:
    """What `load` would give, without unpacking it."""

    def header(file: IO[bytes]) -> Header:
        read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read(file)
        return Header(shape, dtype)

    with _members(path) as members:
        return {name: header(file) for name, file in members}


@contextlib.contextmanager
def _members(path: Path) -> Iterator[Iterator[tuple[str, IO[bytes]]]]:
    def opened(archive: zipfile.ZipFile) -> Iterator[tuple[str, IO[bytes]]]:
        for member in archive.infolist():
            # Python unpacks the other methods without a bound, whatever size the member states.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError(f"{member.filename} is compressed in a way that NumPy does not write")
            with archive.open(member) as file:
                yield member.filename.removesuffix(".npy"), file

    with path.open("rb") as source:
        try:
            with zipfile.ZipFile(source) as archive:
                if (size := sum(member.file_size for member in archive.infolist())) > MAX_BYTES:
                    raise ValueError(f"its {size:,} bytes pass the limit of {MAX_BYTES:,}")
                yield opened(archive)
        except Exception as error:  # On damaged bytes, zipfile and NumPy's header parser raise a dozen types.
            raise InputError(
                f"{path}: not a readable .npz file of plain arrays ({error}). Write it again."
            ) from None
