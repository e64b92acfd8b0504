"""Writes a prepared set, alone or as one shard. It grows in a folder of its own, and resumes there."""

import collections
import contextlib
import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.features import FeatureOrigin
from dbiased_jax.core.graphs import GraphSet
from dbiased_jax.core.shards import Shard
from dbiased_jax.datasets import store
from dbiased_jax.datasets.feature_checks import check_row_shapes
from dbiased_jax.datasets.staging import ShardAgreement, Staging, listing
from dbiased_jax.prepare import assembly, record_files
from dbiased_jax.prepare.record_files import FeatureSource, Part, PartFiles, Written
from dbiased_jax.runtime.progress import progress_bar
from dbiased_jax.runtime.tensorflow_import import tensorflow

logger = logging.getLogger(__name__)

WHOLE = Shard(0, 1)
_IMAGES_FOR_ESTIMATE = 8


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
        Staging(folder).remove_if_spent()
        raise InputError(f"{folder} already holds a prepared set. Choose another --out, or pass --overwrite.")


def write(
    graph_set: GraphSet,
    folder: Path,
    source: FeatureSource | None = None,
    overwrite: bool = False,
    shard: Shard = WHOLE,
    fitted: Mapping[str, Any] | None = None,
) -> bool:
    """Whether the set is whole: the last shard to finish joins them. Every graph needs its size and split.

    `fitted` holds the weights of a detector that are to travel with the set.
    """
    check_destination(folder, overwrite)
    staging, all_parts = Staging(folder), record_files.cut(graph_set.graphs, source is not None)
    files, agreement = PartFiles(staging, source), _agreement(graph_set, all_parts, source, shard)
    with _naming_write_errors(staging), contextlib.ExitStack() as own_lock:
        with staging.turn():
            check_destination(folder, overwrite)  # Another process may have joined the set meanwhile.
            own_lock.enter_context(staging.start(shard, agreement))
            staging.mark(shard, finished=False)
        own_parts = [part for part in all_parts if shard.owns(part.position)]
        written = _write_parts(files, own_parts, staging.folder, estimates=source is not None)
        with staging.turn():
            staging.mark(shard, finished=True)
            own_lock.close()
            if staging.missing_shards(shard.total):
                logger.info("Shard %s is finished. %s", shard, staging.what_is_left())
                return False
            written = _with_others(written, files, all_parts, source, shard.total)
            check_destination(folder, overwrite)
            assembly.join(staging, graph_set, agreement.origin, written, fitted)
    staging.remove()
    return True


def _agreement(
    graph_set: GraphSet, all_parts: Sequence[Part], source: FeatureSource | None, shard: Shard
) -> ShardAgreement:
    return ShardAgreement(
        shards=shard.total,
        images=dict(collections.Counter(part.split for part in all_parts for _ in part.graphs)),
        annotations=record_files.digest([part.annotations for part in all_parts]),
        vocabulary=record_files.digest(graph_set.vocabulary),
        protocol=graph_set.protocol,
        caveats=graph_set.caveats,
        has_features=source is not None,
        origin=source.origin if source else FeatureOrigin(),
    )


def _write_parts(files: PartFiles, wanted: Sequence[Part], folder: Path, estimates: bool) -> list[Written]:
    found = [files.find(part) for part in wanted]
    kept = sum(len(each.part.graphs) for each in found if each)
    left = sum(len(part.graphs) for part in wanted) - kept
    if kept:
        logger.info("Resuming: %s images are done, and %s are left.", f"{kept:,}", f"{left:,}")
    sizes: list[int] = []

    def on_record(size: int) -> None:
        bar.update()
        sizes.append(size)
        if estimates and len(sizes) == _IMAGES_FOR_ESTIMATE:
            amounts = sum(sizes) / len(sizes) * left, shutil.disk_usage(folder).free
            shown = (tqdm.format_sizeof(amount, "B") for amount in amounts)
            logger.info("The records will take about %s of disk; %s is free.", *shown)

    written: list[Written] = []
    with progress_bar("Preparing", left, "image") as bar:
        for part, earlier in zip(wanted, found, strict=True):
            row_shapes = written[0].receipt.row_shapes if written else None
            written.append(earlier or files.write(part, row_shapes, on_record))
    return written


def _with_others(
    own: Sequence[Written],
    files: PartFiles,
    all_parts: Sequence[Part],
    source: FeatureSource | None,
    shards: int,
) -> list[Written]:
    """All parts in order, if they belong together."""
    by_position = {each.part.position: each for each in own}
    found = [by_position.get(part.position) or files.find(part) for part in all_parts]
    if stale := [position % shards for position, each in enumerate(found) if each is None]:
        raise InputError(
            "some shards are damaged, or were made from other photos, detections or feature files than this "
            f"one sees (by size and modification time). Run these again, of {shards}: {listing(stale)}."
        )
    written = [each for each in found if each]
    if source:
        for part, receipt, _ in written:
            check_row_shapes(receipt.row_shapes, written[0].receipt.row_shapes, source.where(part.graphs[0]))
    return written


@contextlib.contextmanager
def _naming_write_errors(staging: Staging) -> Iterator[None]:
    try:
        yield
    except (InputError, KeyboardInterrupt):  # Testing them against the next line would start TensorFlow.
        raise
    except (OSError, tensorflow().errors.OpError) as error:
        cause = error if isinstance(error, OSError) else error.message
        raise InputError(
            f"cannot prepare {staging.destination}: {cause}. Once fixed, the same command resumes."
        ) from None
