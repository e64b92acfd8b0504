"""The record files of a set. Such a part is the unit in which shards share the work, and resume it."""

import dataclasses
import functools
import hashlib
import itertools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import msgspec
import numpy as np

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.features import FeatureOrigin, ImageFeatures
from dbiased_jax.core.graphs import SPLITS, SceneGraph
from dbiased_jax.datasets import records
from dbiased_jax.datasets.feature_checks import check_features
from dbiased_jax.datasets.index import Index
from dbiased_jax.datasets.staging import Staging
from dbiased_jax.datasets.store import DATASET_NAME, load_index
from dbiased_jax.files import array_files, manifests
from dbiased_jax.runtime.tensorflow_import import tensorflow

# These decide the fingerprint. Parts with features are slow to make, so they are short enough to share out.
IMAGES_PER_PART = 8192
IMAGES_PER_FEATURE_PART = 128
_RECORD_FRAME_BYTES = 16


class FeatureSource(Protocol):
    origin: FeatureOrigin

    def features(self, graphs: Sequence[SceneGraph]) -> Iterator[ImageFeatures]: ...

    def where(self, graph: SceneGraph) -> str:
        """The file to blame for an image's features."""

    def stamp(self, graph: SceneGraph) -> bytes:
        """Changes when an image's features would."""


@dataclasses.dataclass(frozen=True)
class Part:
    position: int
    split: str
    name: str
    graphs: Sequence[SceneGraph]

    @functools.cached_property
    def annotations(self) -> str:
        """A digest."""
        content = hashlib.sha256()
        for graph in self.graphs:
            arrays = [np.asarray(values).tobytes() for values in (graph.boxes, graph.labels, graph.relations)]
            content.update(msgspec.msgpack.encode([graph.id, list(map(int, graph.size or ())), arrays]))
        return content.hexdigest()


@dataclasses.dataclass(frozen=True)
class Receipt:
    """Written after a part: what went in, and what came out."""

    inputs: str
    content: str
    size: int
    row_shapes: dict[str, tuple[int, ...]]


class Written(NamedTuple):
    part: Part
    receipt: Receipt
    records: Index


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()


def cut(graphs: Sequence[SceneGraph], has_features: bool) -> list[Part]:
    length = IMAGES_PER_FEATURE_PART if has_features else IMAGES_PER_PART
    parts: list[Part] = []
    for split in SPLITS:
        members = [graph for graph in graphs if graph.split == split]
        count = math.ceil(len(members) / length)
        for number in range(count):
            name = f"{DATASET_NAME}-{split}.tfrecord-{number:05}-of-{count:05}"
            parts.append(Part(len(parts), split, name, members[number * length : (number + 1) * length]))
    return parts


class PartFiles:
    def __init__(self, staging: Staging, source: FeatureSource | None) -> None:
        self._staging, self._source = staging, source

    def find(self, part: Part) -> Written | None:
        """The part, if it was finished from the same inputs."""
        try:
            receipt = manifests.read(self._beside(part, "json"), Receipt)
            if (receipt.inputs, receipt.size) == (self._inputs(part), self._path(part).stat().st_size):
                return Written(part, receipt, load_index(self._beside(part, "npz")))
        except (InputError, FileNotFoundError):  # What is damaged is written again, like what is missing.
            pass
        return None

    def write(
        self, part: Part, row_shapes: records.RowShapes | None, on_record: Callable[[int], None]
    ) -> Written:
        """`row_shapes` are those of other parts. `on_record` gets each record's size in bytes."""
        self._beside(part, "json").unlink(missing_ok=True)
        # Taken first, so that a file that changes meanwhile does not pass for the one that was read.
        inputs = self._inputs(part)
        examples = self._checked_examples(part, row_shapes)
        first = next(examples)  # Files that are all alike in a fault are refused before TensorFlow starts.
        content, rows, size = hashlib.sha256(), [], 0
        with tensorflow().io.TFRecordWriter(str(self._path(part))) as file:
            for example in itertools.chain([first], examples):
                record = records.encode(example)
                file.write(record)
                content.update(record)
                rows.append(Index.of_record(example, part.position, size))
                size += len(record) + _RECORD_FRAME_BYTES
                on_record(len(record))
        # The receipt must not reach the disk before the records, or a crashed machine leaves a false one.
        with self._path(part).open("ab") as stored:
            os.fsync(stored)
        receipt = Receipt(inputs, content.hexdigest(), size, first.features.row_shapes())
        index = Index.join(rows)
        array_files.save(self._beside(part, "npz"), vars(index))
        manifests.write(self._beside(part, "json"), receipt)
        return Written(part, receipt, index)

    def _checked_examples(
        self, part: Part, row_shapes: records.RowShapes | None
    ) -> Iterator[records.Example]:
        if (source := self._source) is None:
            yield from map(records.Example, part.graphs)
            return
        for example in map(records.Example, part.graphs, source.features(part.graphs)):
            check_features(example, source.origin, row_shapes, source.where(example.graph))
            row_shapes = example.features.row_shapes()
            yield example

    def _inputs(self, part: Part) -> str:
        source = self._source
        features = [source.origin, list(map(source.stamp, part.graphs))] if source else None
        return digest([part.position, part.annotations, features])

    def _path(self, part: Part) -> Path:
        return self._staging.set_folder / part.name

    def _beside(self, part: Part, suffix: str) -> Path:
        return self._staging.folder / f"{part.name}.{suffix}"
