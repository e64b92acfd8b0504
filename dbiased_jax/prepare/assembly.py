"""Makes finished parts a prepared set: adds the files that describe them, and moves the folder into place."""

import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dbiased_jax.core.features import FITTED_DETECTOR, FeatureOrigin
from dbiased_jax.core.graphs import SPLITS, GraphSet
from dbiased_jax.datasets import records, store
from dbiased_jax.datasets.index import Index
from dbiased_jax.datasets.staging import Staging
from dbiased_jax.datasets.statistics import Statistics
from dbiased_jax.files import array_files, manifests
from dbiased_jax.files.atomic import publish_folder
from dbiased_jax.files.output import open_output
from dbiased_jax.formats import vocabulary_file
from dbiased_jax.prepare.record_files import Written, digest
from dbiased_jax.runtime.tensorflow_import import tensorflow_datasets

# Which of these a set has depends on its source. The others' names never change.
_SPLIT = f"({'|'.join(SPLITS)})"
_VARYING_FILES = re.compile(
    rf"{store.DATASET_NAME}-{_SPLIT}\.tfrecord-\d+-of-\d+|(index|statistics)-{_SPLIT}\.npz(\.partial)?"
    rf"|\.[0-9a-f]{{32}}\.partial|{re.escape(FITTED_DETECTOR)}"
)


def join(
    staging: Staging,
    graph_set: GraphSet,
    origin: FeatureOrigin,
    written: Sequence[Written],
    fitted: Mapping[str, Any] | None,
) -> None:
    """The records stay where they are, and are not read."""
    folder, vocabulary = staging.set_folder, graph_set.vocabulary
    names = tuple(each.part.name for each in written)
    for path in list(folder.iterdir()):
        if path.name not in names and _VARYING_FILES.fullmatch(path.name):
            path.unlink()

    by_split = {
        split: members for split in SPLITS if (members := [w for w in written if w.part.split == split])
    }
    images = {}
    for split, members in by_split.items():
        graphs = [graph for each in members for graph in each.part.graphs]
        images[split] = len(graphs)
        array_files.save(store.index_path(folder, split), vars(Index.join([w.records for w in members])))
        if split != "test":
            array_files.save(store.statistics_path(folder, split), vars(Statistics.count(graphs, vocabulary)))
    checksum = None
    if fitted:
        array_files.save(folder / FITTED_DETECTOR, fitted, compress=False)
        checksum = manifests.checksum(folder / FITTED_DETECTOR)
    with open_output(folder / store.VOCABULARY, overwrite=True) as file:
        vocabulary_file.write(vocabulary, file)
    description = store.SetDescription(
        fingerprint=digest([vocabulary, [(each.part.name, each.receipt.content) for each in written]]),
        images=images,
        shards=names,
        protocol=graph_set.protocol,
        caveats=graph_set.caveats,
        row_shapes=written[0].receipt.row_shapes,
        origin=origin,
        fitted_detector=checksum,
    )
    _write_tfds_metadata(folder, description, by_split)
    manifests.write(folder / store.MANIFEST, description, store.VERSION)
    if staging.destination.exists():
        _retire(staging)
    publish_folder(folder, staging.destination)


def _write_tfds_metadata(
    folder: Path, description: store.SetDescription, by_split: dict[str, list[Written]]
) -> None:
    tfds = tensorflow_datasets()
    splits = [
        tfds.core.SplitInfo(
            name=split,
            shard_lengths=[len(each.part.graphs) for each in members],
            num_bytes=sum(each.receipt.size for each in members),
        )
        for split, members in by_split.items()
    ]
    tfds.folder_dataset.write_metadata(
        data_dir=folder,
        features=records.tfds_features(description.row_shapes),
        split_infos=splits,
        check_data=False,
        description=" ".join(["Scene graphs prepared by dbiased-jax.", *description.caveats]),
    )


def _retire(staging: Staging) -> None:
    """Moves the old set away. Files that a user has put beside its records go to the new one."""
    for path in list(staging.destination.iterdir()):
        if not _VARYING_FILES.fullmatch(path.name) and not (staging.set_folder / path.name).exists():
            path.rename(staging.set_folder / path.name)
    replaced = staging.folder / "replaced"
    shutil.rmtree(replaced, ignore_errors=True)
    staging.destination.rename(replaced)
