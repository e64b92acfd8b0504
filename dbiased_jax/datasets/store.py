"""A prepared set: a TFDS data set, beside its vocabulary, indexes and statistics."""

import dataclasses
import functools
import operator
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.features import FeatureOrigin
from dbiased_jax.core.graphs import Protocol
from dbiased_jax.datasets.index import Index
from dbiased_jax.datasets.staging import Staging
from dbiased_jax.datasets.statistics import Statistics, first_misfit
from dbiased_jax.files import array_files, manifests
from dbiased_jax.formats import vocabulary_file

DATASET_NAME = "scene_graphs"
MANIFEST = "prepared.json"
VERSION = 2
"""Since version 2, a set may hold a fitted detector. Nothing else differs from version 1."""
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
    fitted_detector: str | None = None
    """The SHA-256 of its file, if the set has one."""


def index_path(folder: Path, split: str) -> Path:
    return folder / f"index-{split}.npz"


def statistics_path(folder: Path, split: str) -> Path:
    return folder / f"statistics-{split}.npz"


def _load_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        return array_files.load(path)
    except FileNotFoundError:
        raise _damaged(path, "it is missing") from None
    except InputError:
        raise _damaged(path, "it is cut short, or its bytes have changed") from None


def load_index(path: Path) -> Index:
    arrays = _load_arrays(path)
    if arrays.keys() != {field.name for field in dataclasses.fields(Index)} or not all(
        values.ndim and values.dtype.kind in "iu" for values in arrays.values()
    ):
        raise _damaged(path, "it holds other arrays than it should")
    return Index(**arrays)


def _damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is damaged: {cause}. Copy or prepare the set again.")


def _within(values: np.ndarray, highest: int) -> bool:
    return bool(((values >= 0) & (values <= highest)).all())


class PreparedSet:
    def __init__(self, folder: Path) -> None:
        if not (folder / MANIFEST).is_file():
            if remedy := Staging(folder).what_is_left():
                raise InputError(f"{folder} is not fully prepared yet. {remedy}")
            raise InputError(
                f"{folder} is not a prepared set. Make one with `dbiased prepare`, and name it with --data."
            )
        self.folder = folder
        self.description = manifests.read(folder / MANIFEST, SetDescription, upgrades=[dict])
        self.vocabulary = vocabulary_file.read(folder / VOCABULARY)

    def index(self, splits: Sequence[str]) -> Index:
        return Index.join([self._index(split) for split in self._known(splits)])

    def statistics(self, splits: Sequence[str]) -> Statistics:
        return functools.reduce(operator.add, map(self._statistics, self._known(splits)))

    def has_relations(self, split: str) -> bool:
        return split in self.description.images and bool(self.index([split]).relations.any())

    def _index(self, split: str) -> Index:
        path, images = index_path(self.folder, split), self.description.images[split]
        index = load_index(path)
        shapes = dict.fromkeys(vars(index), (images,)) | {
            "map_sizes": (images, 2),
            "predicates": (index.relations.sum(),),
        }
        if not (
            all(values.shape == shapes[name] for name, values in vars(index).items())
            and _within(index.shards, len(self.description.shards) - 1)
            and _within(index.predicates, len(self.vocabulary.predicates))
        ):
            raise _damaged(path, f"it does not fit {MANIFEST} and {VOCABULARY}")
        return index

    def _statistics(self, split: str) -> Statistics:
        path = statistics_path(self.folder, split)
        arrays = _load_arrays(path)
        if name := first_misfit(arrays, self.vocabulary):
            raise _damaged(path, f"{name} is missing, or does not fit {VOCABULARY}")
        return Statistics(**arrays)

    def _known(self, splits: Sequence[str]) -> Sequence[str]:
        for split in splits:
            if split not in self.description.images:
                raise InputError(
                    f"{self.folder} has no {split} split; it has {', '.join(self.description.images)}."
                )
        return splits
