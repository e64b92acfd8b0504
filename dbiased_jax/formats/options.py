"""What a user can say about a source."""

import dataclasses
from pathlib import Path

from dbiased_jax.core.graphs import Protocol


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    vocabulary: Path | None = None
    """A vocabulary file, which fixes the classes and their ids."""
    drop_unknown: bool = False
    """Drop the boxes and relations whose names that file lacks, and do not refuse them."""
    keep_classes: int | None = None
    """Keep this many of the commonest object classes, and drop the other boxes with their relations."""
    keep_predicates: int | None = None
    drop_predicates: tuple[str, ...] = ()
    """Dropped before the commonest are chosen."""
    photos: Path | None = None
    attach_photos: bool = True
    """Find and check every image's photo. Otherwise the folder serves only a format that needs it."""
    protocol: Protocol | None = None
    """Replaces the format's own."""
    settings: dict[str, str] = dataclasses.field(default_factory=dict)
    """The format's own."""
    merge_fresh_boxes: bool = False
    """Where users' labels have two fresh boxes for each triplet, take the copies as one object."""
