"""Finds and opens the files of a source."""

import contextlib
import itertools
import mimetypes
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import TextIO

from dbiased_jax.core.errors import InputError
from dbiased_jax.photos import is_photo

MAX_LINE_LENGTH = 100_000_000
"""In characters: room for a graph line with a scored relation on every pair of MAX_BOXES boxes."""
# Controls, line separators, signs that reverse the text around them, surrogates, and two that XML forbids.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
OTHER_FORMATS = "Annotations in another format can be read with `dbiased convert --format`."
"""Names its command, as `predict` and `score` read files too, and lack the option."""


@contextlib.contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: {_why_no_text(path, error)}") from None
    except MemoryError:
        raise InputError(
            f"{path}: too large for the free memory. Split it, or ask for more memory."
        ) from None
    except FileNotFoundError:
        raise InputError(f"{path}: no such file.") from None
    except IsADirectoryError:
        raise InputError(
            f"{path}: a folder, where a file is expected. Name the file. {OTHER_FORMATS}"
        ) from None


def _why_no_text(path: Path, error: UnicodeDecodeError) -> str:
    kind = (mimetypes.guess_type(path)[0] or "").partition("/")[0]
    if is_photo(path):
        return "a photo, where a text file is expected. Name the file with the annotations or names instead."
    if kind == "image":
        return "a photo of a kind that is not read. For `dbiased predict`, save it as JPEG or PNG."
    if kind == "video":
        return "a video. Only `dbiased predict` reads those."
    return (
        f"not UTF-8 text (byte {error.object[error.start]:#04x}). "
        f"Unpack it if it is an archive, or save it as UTF-8 if it is text. {OTHER_FORMATS}"
    )


def lines(file: TextIO) -> Iterator[str]:
    """Like iterating over the file, which would read a line of any length into memory."""
    for number in itertools.count(1):
        if not (text := file.readline(MAX_LINE_LENGTH + 1)):
            return
        if len(text) > MAX_LINE_LENGTH and not text.endswith("\n"):
            raise InputError(
                f"{file.name}, line {number}: longer than the limit of {MAX_LINE_LENGTH:,} characters. "
                "Write one record per line, and for an image only its best relations."
            )
        yield text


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
    raise InputError(f"{source}: holds no {' or '.join(patterns)}. Name the file itself, or check --format.")


def walk(root: Path, skip_hidden_folders: bool = False) -> Iterator[PurePosixPath]:
    """The path below `root` of each file, in a fixed order. It follows links to folders."""
    visited = set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        if (real := Path(folder).resolve()) in visited:  # A link may lead back to its parent.
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not (skip_hidden_folders and name[0] == "."))
        below = PurePosixPath(Path(folder).relative_to(root).as_posix())
        yield from (below / name for name in sorted(names))


def start_of(path: Path) -> str:
    """Enough of a text to tell its kind."""
    with open_text(path) as file:
        return file.read(1024).lstrip()


def file_stamp(path: Path) -> bytes:
    """Changes when the file does."""
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns}".encode()


def spell_out(text: str) -> str:
    """With code points for all that could drive a terminal, break a line or spoil an XML file."""
    return _CONTROLS.sub(lambda found: code_point(found[0]), text)


def code_point(character: str) -> str:
    return f"[U+{ord(character):04X}]"
