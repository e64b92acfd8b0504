"""Streams a prepared set through tf.data.

Records are read by offset, in the order of a plan. So shuffling is over the whole set and needs no buffer,
and a run resumes at any step without reading what came before.
"""

import bisect
import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from dbiased_jax.batching.batch_plan import EMPTY, Plan
from dbiased_jax.batching.packing import pack
from dbiased_jax.batching.pair_sampling import Sampler
from dbiased_jax.batching.read_ahead import map_ahead
from dbiased_jax.core.batch import Batch
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.regions import Regions
from dbiased_jax.datasets import records
from dbiased_jax.datasets.index import Index
from dbiased_jax.datasets.store import PreparedSet
from dbiased_jax.runtime.tensorflow_import import tensorflow

_PREFETCHED_BATCHES = 4
_PREFETCHED_READS = 2
_RECORDS_PER_READ = 16


class Source(NamedTuple):
    """One set to train on. A plan numbers the images of all sources, one source after another."""

    prepared: PreparedSet
    rows: Index
    sampler: Sampler
    drop_rates: Callable[[int], np.ndarray] | None
    class_ids: Int[np.ndarray, " classes+1"]
    """The model's id for each of the set's."""
    first_column: int
    """Of the model's logits for this set."""

    def draw(self, example: records.Example, image: int, random: np.random.Generator) -> Regions:
        drawn: Any = self.sampler.draw(example, random, self.drop_rates(image) if self.drop_rates else None)
        return drawn._replace(
            labels=self.class_ids[drawn.labels], predicates=drawn.predicates + self.first_column
        )


def training_batches(
    sources: Sequence[Source], plan: Plan, *, seed: int, steps: range, own: slice
) -> Generator[Batch, None, None]:
    """For the `own` devices among the plan's. The shape follows from all, so every host picks the same."""
    planned, inputs = plan.images(steps.start, steps.stop), sources[0].sampler.inputs
    starts = np.cumsum([0, *(len(source.rows.shards) for source in sources)]).tolist()
    read = planned[:, own].ravel()
    stored = [
        examples(
            source.prepared, source.rows, read[(read >= start) & (read < end)] - start, inputs.row_shapes
        )
        for source, (start, end) in zip(sources, itertools.pairwise(starts), strict=True)
    ]

    def draw(step: int, image: int) -> Regions:
        number, random = bisect.bisect(starts, image) - 1, np.random.default_rng([seed, step, image])
        return sources[number].draw(next(stored[number]), image - starts[number], random)

    def assemble(step: int, images: Int[np.ndarray, "devices slots"]) -> Batch:
        shares = [[draw(step, image) for image in share if image != EMPTY] for share in images[own].tolist()]
        return pack(shares, plan.shape(images), inputs, train=True)

    yield from map_ahead(assemble, zip(steps, planned, strict=True), _PREFETCHED_BATCHES)


def examples(
    prepared: PreparedSet, index: Index, images: Int[np.ndarray, " chosen"], row_shapes: records.RowShapes
) -> Iterator[records.Example]:
    """The chosen images in order, with the features that `row_shapes` names."""
    # An unfinished copy is refused at once, and not hours later.
    for shard in np.unique(index.shards[images]):
        path = prepared.folder / prepared.description.shards[shard]
        if not path.is_file() or path.stat().st_size <= index.offsets[index.shards == shard].max():
            fault = "cut short" if path.is_file() else "missing"
            raise InputError(f"{path} is {fault}. Copy or prepare the set again.")
    tf = tensorflow()
    layout = {field: tf.io.FixedLenFeature([], tf.string) for field in [*records.GRAPH_FIELDS, *row_shapes]}
    parse = _plain(lambda serialized: tf.io.parse_example(serialized, layout))
    reads = _records(prepared, index, images).batch(_RECORDS_PER_READ).map(parse).prefetch(_PREFETCHED_READS)
    options = tf.data.Options()
    # There is nothing to tune, and the stream would not end until the tuner next wakes, up to a minute later.
    options.autotune.enabled = False
    done = 0
    try:
        for columns in reads.with_options(options).as_numpy_iterator():
            for row in zip(*columns.values(), strict=True):
                yield records.decode(dict(zip(columns, row, strict=True)), row_shapes)
            done += _RECORDS_PER_READ
    except tf.errors.OpError:
        # TensorFlow does not say in which file it met the damage.
        for image in images[done : done + _RECORDS_PER_READ]:
            _check_record(prepared, index, image)
        raise


def _plain(function: Any) -> Any:
    """These functions have no control flow on tensors, and rewriting their source would only cost time."""
    return tensorflow().autograph.experimental.do_not_convert(function)


def _records(prepared: PreparedSet, index: Index, images: Int[np.ndarray, " chosen"]) -> Any:
    tf = tensorflow()
    paths = tf.constant([str(prepared.folder / shard) for shard in prepared.description.shards])

    def read(shard: Any, offset: Any) -> Any:
        # `tf.data.TFRecordDataset` wraps this operation without its `byte_offsets`.
        reader = tf.raw_ops.TFRecordDatasetV2(
            filenames=paths[shard], compression_type="", buffer_size=0, byte_offsets=offset
        )
        record = tf.data.experimental.from_variant(reader, tf.TensorSpec([], tf.string)).take(1)
        # A file that ends just before a record gives no error of its own, and would shift all later records.
        return record.apply(tf.data.experimental.assert_cardinality(1))

    places = tf.data.Dataset.from_tensor_slices((index.shards[images], index.offsets[images]))
    return places.flat_map(_plain(read))


def _check_record(prepared: PreparedSet, index: Index, image: int) -> None:
    errors = tensorflow().errors
    try:
        list(_records(prepared, index, np.array([image])))
        return
    except errors.FailedPreconditionError:
        fault = "is cut short"
    except errors.DataLossError as error:
        fault = "is cut short" if "truncated" in error.message else "is damaged"
    except errors.OpError:
        fault = "cannot be read"
    path, offset = prepared.folder / prepared.description.shards[index.shards[image]], index.offsets[image]
    raise InputError(f"{path} {fault}, in the record at byte {offset:,}. Copy or prepare the set again.")
