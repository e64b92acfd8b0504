"""Writes a result file whole or not at all."""

import contextlib
import io
import os
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from dbiased_jax.core.errors import InputError


class _PartialFile(io.FileIO):
    """The system's error for a full disk names no file. This one's names the file that the user asked for."""

    def __init__(self, partial: Path, path: Path) -> None:
        super().__init__(partial, "x")
        self._path = path

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._path)) from None


@contextlib.contextmanager
def open_output(path: Path | None, overwrite: bool) -> Iterator[TextIO]:
    """A text file that appears at `path` only if the block succeeds. None is standard output.

    Enter it before the slow work, so that a refusal comes at once.
    """
    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            # Redirected output would otherwise take the locale's encoding, which no reader here accepts.
            sys.stdout.reconfigure(encoding="utf-8")
        yield sys.stdout
        return
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file to write.")
    if path.exists() and not path.is_file():
        # A pipe or a device such as /dev/null holds nothing to lose, and must not be replaced.
        with path.open("w", encoding="utf-8") as file:
            yield file
        return
    _refuse_to_replace(path, overwrite)

    target = path.resolve()
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        file = io.TextIOWrapper(io.BufferedWriter(_PartialFile(partial, path)), "utf-8", newline="\n")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}.") from None
    try:
        with file:
            yield file
            file.flush()
            os.fsync(file)
        _refuse_to_replace(path, overwrite)  # Another process may have written it meanwhile.
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _refuse_to_replace(path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or pass --overwrite.")
