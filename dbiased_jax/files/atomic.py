"""Files and folders that appear whole or not at all, even after a kill or a power cut."""

import contextlib
import errno
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

OUT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextlib.contextmanager
def write_file(path: Path, text: bool = False) -> Iterator[IO[Any]]:
    """An open file, of bytes or of UTF-8 text, that replaces `path` if the block succeeds."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("x", encoding="utf-8", newline="\n") if text else partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file)
        partial.replace(path)
    except OSError as error:
        # A full disk names no file, and the hidden name would tell the user nothing.
        if error.filename == str(partial) or (error.filename is None and error.errno in OUT_OF_ROOM):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def publish_folder(built: Path, path: Path) -> None:
    """Gives a finished folder its name, once all that it holds is on disk. Both lie on one file system."""
    for part in [*built.rglob("*"), built]:
        if not part.is_symlink():
            _sync(part)
    built.rename(path)
    _sync(path.parent)


def _sync(path: Path) -> None:
    try:
        # Windows syncs only a file that is open for writing.
        descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    except PermissionError:  # Windows opens no folder, and a read-only file was not written just now.
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some network file systems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)
