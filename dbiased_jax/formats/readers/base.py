"""What a format of annotations provides. A new one is a subclass of `Format` in a file of its own."""

from pathlib import Path
from typing import ClassVar, NamedTuple

import msgspec

from dbiased_jax.core.graphs import GraphSet, Protocol, Vocabulary
from dbiased_jax.core.registry import Registry
from dbiased_jax.formats.photo_folder import PhotoFolder


class Source(NamedTuple):
    path: Path
    """The file or folder that the user named."""
    photos: PhotoFolder | None
    """Needed only by a format whose boxes are not in the photo's pixels."""
    vocabulary: Vocabulary | None
    """The user's. A format without a list of names spells its names as this does."""


class Format(msgspec.Struct, forbid_unknown_fields=True):
    """An annotated field of a subclass is a setting, which users give as `--format-setting NAME=VALUE`."""

    files: ClassVar[tuple[str, ...]] = ()
    """Patterns for what it reads in a source folder, or beside a source file. No output may replace these."""
    protocol: ClassVar[Protocol] = "vg"
    is_general: ClassVar[bool] = False
    """Many tools write it, for sets of any name. A prepared set is then named after its source, and
    copies of a box are merged where each triplet has two fresh ones."""

    def read(self, source: Source) -> GraphSet:
        """Every image passes through `validation.Validator.graph`."""
        raise NotImplementedError


FORMATS = Registry[type[Format]]("format", built_in="dbiased_jax.formats.readers")
