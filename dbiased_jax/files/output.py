"""Writes a result file whole or not at all."""

import contextlib
import io
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO, cast

from dbiased_jax.core.errors import InputError
from dbiased_jax.files import atomic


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
    # "new/../a" leads to "a" once "new" has been made.
    target = path.resolve() if path.is_symlink() or ".." in path.parts else path
    _refuse_to_replace(target, overwrite)
    with contextlib.ExitStack() as stack:
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            partial = stack.enter_context(atomic.write_file(target, text=True))
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}.") from None
        yield cast(TextIO, partial)
        _refuse_to_replace(target, overwrite)  # Another process may have written it meanwhile.


def _refuse_to_replace(path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or pass --overwrite.")
