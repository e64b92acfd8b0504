"""A prepared set: a TFDS data set, beside its vocabulary, indexes and statistics."""

import dataclasses
import functools
import operator
from collections.abc import Sequence
from pathlib import Path

from dbiased_jax import array_files
from dbiased_jax.datasets.index import Index
from dbiased_jax.datasets.statistics import Statistics
from dbiased_jax.errors import InputError
from dbiased_jax.features import FeatureOrigin
from dbiased_jax.formats import manifests, vocabulary_file
from dbiased_jax.graphs import Protocol

MANIFEST = "prepared.json"
VOCABULARY = "vocabulary.json"


@dataclasses.dataclass(frozen=True)
class SetDescription:
    fingerprint: str
    """A digest of the vocabulary and of every record."""
    images: dict[str, int]
    shards: tuple[str, ...]
    protocol: Protocol
    caveats: tuple[str, ...]
    row_shapes: dict[str, tuple[int, ...]]
    origin: FeatureOrigin


def index_path(folder: Path, split: str) -> Path:
    return folder / f"index-{split}.npz"


def statistics_path(folder: Path, split: str) -> Path:
    return folder / f"statistics-{split}.npz"


class PreparedSet:
    def __init__(self, folder: Path) -> None:
        if not (folder / MANIFEST).is_file():
            raise InputError(
                f"{folder} is not a prepared set. Make one with `dbiased prepare`, and name it with --data."
            )
        self.folder = folder
        self.description = manifests.read(folder / MANIFEST, SetDescription)
        self.vocabulary = vocabulary_file.read(folder / VOCABULARY)

    def index(self, splits: Sequence[str]) -> Index:
        return Index.join(
            [Index(**array_files.load(index_path(self.folder, s))) for s in self._known(splits)]
        )

    def statistics(self, splits: Sequence[str]) -> Statistics:
        parts = (Statistics(**array_files.load(statistics_path(self.folder, s))) for s in self._known(splits))
        return functools.reduce(operator.add, parts)

    def has_relations(self, split: str) -> bool:
        return split in self.description.images and bool(self.index([split]).relations.any())

    def _known(self, splits: Sequence[str]) -> Sequence[str]:
        for split in splits:
            if split not in self.description.images:
                raise InputError(
                    f"{self.folder} has no {split} split; it has {', '.join(self.description.images)}."
                )
        return splits
