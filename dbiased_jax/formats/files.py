"""Finds and opens the files of a source."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from dbiased_jax.errors import InputError


@contextlib.contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path}: not UTF-8 text (byte {error.object[error.start]:#04x}). "
            "Unpack it if it is an archive, save it as UTF-8 if it is text, or check --format."
        ) from None
    except FileNotFoundError:
        raise InputError(f"{path}: no such file.") from None
    except IsADirectoryError:
        raise InputError(
            f"{path}: a folder, where a file is expected. Name the file, or check --format."
        ) from None


def folder_of(source: Path) -> Path:
    """Where the companion files of a source lie."""
    return source if source.is_dir() else source.parent


def find(source: Path, *patterns: str, unless: str | None = None) -> list[Path]:
    """The source itself if it is a file; else its files that match the first pattern to match any.

    Files with `unless` in their name are passed over.
    """
    if not source.is_dir():
        return [source]
    for pattern in patterns:
        # Archives made on macOS hold a hidden "._" twin of every file.
        visible = (path for path in source.glob(pattern) if not path.name.startswith("."))
        if found := sorted(path for path in visible if unless is None or unless not in path.name):
            return found
    return []


def require(source: Path, *patterns: str, unless: str | None = None) -> list[Path]:
    if found := find(source, *patterns, unless=unless):
        return found
    raise InputError(f"{source}: holds no {' or '.join(patterns)}. Check the folder and --format.")


def file_stamp(path: Path) -> bytes:
    """Changes when the file does."""
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns}".encode()
