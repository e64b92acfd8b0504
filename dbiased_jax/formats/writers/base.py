"""What an output form provides. A new one is a subclass of `Writer` in a file of its own."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, TextIO

from dbiased_jax.core.graphs import Vocabulary
from dbiased_jax.core.registry import Registry

Line = Mapping[str, Any]
"""One graph line, as a dict."""


@dataclasses.dataclass(frozen=True)
class Writer:
    vocabulary: Vocabulary
    photos: Mapping[str, Path]
    """By image id, where they are known."""
    document_root: Path | None = None
    """The folder from which a labelling tool serves photos."""

    suffixes: ClassVar[tuple[str, ...]] = ()
    """An output file with one of these implies the form."""
    general_suffixes: ClassVar[tuple[str, ...]] = ()
    """These suit the form too, and do not imply it."""
    companion_suffix: ClassVar[str | None] = None
    """That of a second file, which `write_companion` fills, beside the output."""

    def write(self, lines: Iterable[Line], file: TextIO) -> None:
        """The lines may be slow to come, and too many to hold."""
        raise NotImplementedError

    def write_companion(self, file: TextIO) -> None:
        raise NotImplementedError


WRITERS = Registry[type[Writer]]("output form", built_in="dbiased_jax.formats.writers")
