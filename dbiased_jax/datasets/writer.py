"""Writes a prepared set. It grows in a folder of its own, resumes there, and gets its name when whole."""

import dataclasses
import hashlib
import logging
import math
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import msgspec
from tqdm import tqdm

from dbiased_jax import array_files
from dbiased_jax.datasets import records, store
from dbiased_jax.datasets.feature_checks import check_features
from dbiased_jax.datasets.index import Index
from dbiased_jax.datasets.statistics import Statistics
from dbiased_jax.datasets.tensorflow_runtime import tensorflow, tensorflow_datasets
from dbiased_jax.errors import InputError
from dbiased_jax.features import FeatureOrigin, ImageFeatures
from dbiased_jax.formats import manifests, vocabulary_file
from dbiased_jax.graphs import SPLITS, GraphSet, SceneGraph
from dbiased_jax.locks import sole_writer
from dbiased_jax.progress import progress_bar

logger = logging.getLogger(__name__)

DATASET_NAME = "scene_graphs"
# A shard is the unit of resuming, so those with features are short.
IMAGES_PER_SHARD = 8192
IMAGES_PER_FEATURE_SHARD = 128
_IMAGES_FOR_ESTIMATE = 8
_RECORD_FRAME_BYTES = 16


class FeatureSource(Protocol):
    origin: FeatureOrigin

    def features(self, graphs: Sequence[SceneGraph]) -> Iterator[ImageFeatures]: ...

    def where(self, graph: SceneGraph) -> str:
        """The file to blame for an image's features."""

    def stamp(self, graph: SceneGraph) -> bytes:
        """Changes when an image's features would."""


class _Shard(NamedTuple):
    split: str
    name: str
    graphs: Sequence[SceneGraph]


@dataclasses.dataclass(frozen=True)
class _Receipt:
    """Written after a shard: what went in, and what came out."""

    inputs: str
    content: str
    row_shapes: dict[str, tuple[int, ...]]


def check_destination(folder: Path, overwrite: bool) -> None:
    if folder.resolve().is_mount():
        raise InputError(
            f"{folder} is a mount point, which cannot be renamed into place. Name a folder in it."
        )
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    if not (folder / store.MANIFEST).is_file():
        raise InputError(f"{folder} exists and is not a prepared set. Choose another --out.")
    if not overwrite:
        raise InputError(f"{folder} already holds a prepared set. Choose another --out, or pass --overwrite.")


def write(
    graph_set: GraphSet, folder: Path, source: FeatureSource | None = None, overwrite: bool = False
) -> None:
    """Every graph needs its size and split."""
    check_destination(folder, overwrite)
    folder = folder.resolve()
    staging = folder.with_name(f"{folder.name}.dbiased-partial")
    (staging / "set").mkdir(parents=True, exist_ok=True)
    with sole_writer(staging):
        try:
            _Writer(graph_set, source, staging).write()
        except tensorflow().errors.OpError as error:
            raise InputError(f"cannot write {staging}: {error.message}. The same command resumes.") from None
        if folder.exists():
            _retire(folder, staging / "replaced")
        (staging / "set").rename(folder)
    shutil.rmtree(staging)


def _retire(old: Path, bin_: Path) -> None:
    """Moves the old set away. Files that a user has put beside its records stay with the new one."""
    new = bin_.with_name("set")
    for path in old.iterdir():
        is_ours = path.name.startswith((f"{DATASET_NAME}-", "index-", "statistics-"))
        if not is_ours and not (new / path.name).exists():
            path.rename(new / path.name)
    shutil.rmtree(bin_, ignore_errors=True)
    old.rename(bin_)


class _Writer:
    def __init__(self, graph_set: GraphSet, source: FeatureSource | None, staging: Path) -> None:
        self._graph_set, self._source = graph_set, source
        self._origin = source.origin if source else FeatureOrigin()
        self._staging, self._folder = staging, staging / "set"
        self._splits = {
            split: graphs
            for split in SPLITS
            if (graphs := [graph for graph in graph_set.graphs if graph.split == split])
        }
        self._row_shapes: dict[str, tuple[int, ...]] | None = None
        self._sizes: list[int] = []

    def write(self) -> None:
        shards = list(self._shards())
        with progress_bar("Preparing", len(self._graph_set.graphs), "image") as self._bar:
            finished = [self._finish(shard, position) for position, shard in enumerate(shards)]
        for leftover in {path.name for path in self._folder.iterdir()} - {shard.name for shard in shards}:
            (self._folder / leftover).unlink()

        vocabulary = self._graph_set.vocabulary
        for split, graphs in self._splits.items():
            parts = [
                index for shard, (_, index) in zip(shards, finished, strict=True) if shard.split == split
            ]
            array_files.save(store.index_path(self._folder, split), vars(Index.join(parts)))
            if split != "test":
                array_files.save(
                    store.statistics_path(self._folder, split), vars(Statistics.count(graphs, vocabulary))
                )
        with (self._folder / store.VOCABULARY).open("w", encoding="utf-8") as file:
            vocabulary_file.write(vocabulary, file)
        self._write_tfds_metadata(shards)
        contents = [
            vocabulary,
            [(shard.name, receipt.content) for shard, (receipt, _) in zip(shards, finished, strict=True)],
        ]
        description = store.SetDescription(
            fingerprint=hashlib.sha256(msgspec.json.encode(contents)).hexdigest(),
            images={split: len(graphs) for split, graphs in self._splits.items()},
            shards=tuple(shard.name for shard in shards),
            protocol=self._graph_set.protocol,
            caveats=self._graph_set.caveats,
            row_shapes=self._row_shapes or {},
            origin=self._origin,
        )
        manifests.write(self._folder / store.MANIFEST, description)

    def _shards(self) -> Iterator[_Shard]:
        length = IMAGES_PER_FEATURE_SHARD if self._source else IMAGES_PER_SHARD
        for split, graphs in self._splits.items():
            count = math.ceil(len(graphs) / length)
            for number in range(count):
                name = f"{DATASET_NAME}-{split}.tfrecord-{number:05}-of-{count:05}"
                yield _Shard(split, name, graphs[number * length : (number + 1) * length])

    def _finish(self, shard: _Shard, position: int) -> tuple[_Receipt, Index]:
        """Writes the shard, unless an earlier attempt finished it from the same inputs."""
        receipt_path, index_path = (self._staging / f"{shard.name}.{suffix}" for suffix in ("json", "npz"))
        inputs = hashlib.sha256(msgspec.json.encode([position, self._origin]))
        for graph in shard.graphs:
            inputs.update(records.encode(records.Example(graph)))
            inputs.update(self._source.stamp(graph) if self._source else b"")
        if receipt_path.exists() and (self._folder / shard.name).exists():
            receipt = manifests.read(receipt_path, _Receipt)
            if receipt.inputs == inputs.hexdigest() and self._row_shapes in (None, receipt.row_shapes):
                self._row_shapes = receipt.row_shapes
                self._bar.total -= len(shard.graphs)
                return receipt, Index(**array_files.load(index_path))

        receipt_path.unlink(missing_ok=True)
        content, parts, offset = hashlib.sha256(), [], 0
        with tensorflow().io.TFRecordWriter(str(self._folder / shard.name)) as file:
            for example in self._examples(shard.graphs):
                record = records.encode(example)
                file.write(record)
                content.update(record)
                parts.append(Index.of_record(example, position, offset))
                offset += len(record) + _RECORD_FRAME_BYTES
                self._advance(len(record))
        index = Index.join(parts)
        array_files.save(index_path, vars(index))
        receipt = _Receipt(inputs.hexdigest(), content.hexdigest(), self._row_shapes or {})
        manifests.write(receipt_path, receipt)
        return receipt, index

    def _examples(self, graphs: Sequence[SceneGraph]) -> Iterator[records.Example]:
        if self._source is None:
            yield from map(records.Example, graphs)
            return
        for example in map(records.Example, graphs, self._source.features(graphs)):
            check_features(example, self._origin, self._row_shapes, self._source.where(example.graph))
            self._row_shapes = example.features.row_shapes()
            yield example

    def _advance(self, record_size: int) -> None:
        self._bar.update()
        if self._source is None or len(self._sizes) == _IMAGES_FOR_ESTIMATE:
            return
        self._sizes.append(record_size)
        if len(self._sizes) == _IMAGES_FOR_ESTIMATE:
            needed = sum(self._sizes) / len(self._sizes) * self._bar.total
            free = shutil.disk_usage(self._folder).free
            shown = (tqdm.format_sizeof(size, "B") for size in (needed, free))
            logger.info("The records will take about %s of disk; %s is free.", *shown)

    def _write_tfds_metadata(self, shards: Sequence[_Shard]) -> None:
        tfds = tensorflow_datasets()
        splits = [
            tfds.core.SplitInfo(
                name=split,
                shard_lengths=[len(shard.graphs) for shard in shards if shard.split == split],
                num_bytes=sum((self._folder / s.name).stat().st_size for s in shards if s.split == split),
            )
            for split in self._splits
        ]
        tfds.folder_dataset.write_metadata(
            data_dir=self._folder,
            features=records.tfds_features(self._row_shapes or {}),
            split_infos=splits,
            check_data=False,
            description=" ".join(["Scene graphs prepared by dbiased-jax.", *self._graph_set.caveats]),
        )
