"""Streams a prepared set through tf.data.

Records are read by offset, in the order of a plan. So shuffling is over the whole set and needs no buffer,
and a run resumes at any step without reading what came before.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from dbiased_jax.batching.batch_plan import EMPTY, Plan
from dbiased_jax.batching.packing import pack
from dbiased_jax.batching.pair_sampling import Sampler
from dbiased_jax.core.batch import Batch
from dbiased_jax.core.errors import InputError
from dbiased_jax.datasets import records
from dbiased_jax.datasets.index import Index
from dbiased_jax.datasets.store import PreparedSet
from dbiased_jax.runtime.tensorflow_import import tensorflow

_PREFETCHED_BATCHES = 4
_RECORDS_PER_READ = 16


def examples(
    prepared: PreparedSet, index: Index, images: Int[np.ndarray, " chosen"], row_shapes: records.RowShapes
) -> Iterator[records.Example]:
    """The chosen images in order, with the features that `row_shapes` names."""
    dataset = _parsed_records(prepared, index, images, row_shapes, _RECORDS_PER_READ)
    for columns in _stream(dataset, prepared, index, images, _RECORDS_PER_READ):
        yield from _decode(list(columns), list(columns.values()), row_shapes)


def training_batches(
    prepared: PreparedSet,
    index: Index,
    plan: Plan,
    sampler: Sampler,
    drop_rates: Callable[[int], np.ndarray] | None,
    *,
    seed: int,
    steps: range,
    own: slice,
) -> Generator[Batch, None, None]:
    """For the `own` devices among the plan's. The shape follows from all, so every host picks the same."""
    tf = tensorflow()
    planned = plan.images(steps.start, steps.stop)
    inputs = sampler.inputs
    fields = [*records.GRAPH_FIELDS, *inputs.row_shapes]

    def assemble(position: int, *columns: np.ndarray) -> list[np.ndarray]:
        images, step = planned[position], steps[position]
        stored = iter(_decode(fields, columns, inputs.row_shapes))
        shares = [
            [
                sampler.draw(
                    next(stored),
                    np.random.default_rng([seed, step, image]),
                    drop_rates(image) if drop_rates else None,
                )
                for image in share
                if image != EMPTY
            ]
            for share in images[own].tolist()
        ]
        return jax.tree.leaves(pack(shares, plan.shape(images), inputs, train=True))

    template, structure = jax.tree.flatten(pack([[]], plan.shapes[0], inputs, train=True))

    def to_batch(position: Any, columns: dict[str, Any]) -> tuple[Any, ...]:
        arguments = [position, *(columns[field] for field in fields)]
        return tuple(
            tf.numpy_function(assemble, arguments, [leaf.dtype for leaf in template], stateful=False)
        )

    wanted = planned[:, own][planned[:, own] != EMPTY]
    batch_size = len(wanted) // len(steps)
    if not batch_size:  # The job has more devices than a batch has images.
        yield from (pack([[]] * len(images[own]), plan.shape(images), inputs, True) for images in planned)
        return
    dataset = _parsed_records(prepared, index, wanted, inputs.row_shapes, batch_size)
    for leaves in _stream(dataset.enumerate().map(_plain(to_batch)), prepared, index, wanted, batch_size):
        yield jax.tree.unflatten(structure, leaves)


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


def _parsed_records(
    prepared: PreparedSet,
    index: Index,
    images: Int[np.ndarray, " chosen"],
    row_shapes: records.RowShapes,
    batch_size: int,
) -> Any:
    tf = tensorflow()
    layout = {field: tf.io.FixedLenFeature([], tf.string) for field in [*records.GRAPH_FIELDS, *row_shapes]}
    # An unfinished copy is refused at once, and not hours later.
    for shard in np.unique(index.shards[images]):
        path = prepared.folder / prepared.description.shards[shard]
        if not path.is_file() or path.stat().st_size <= index.offsets[index.shards == shard].max():
            fault = "cut short" if path.is_file() else "missing"
            raise InputError(f"{path} is {fault}. Copy or prepare the set again.")
    dataset = _records(prepared, index, images).batch(batch_size)
    return dataset.map(_plain(lambda serialized: tf.io.parse_example(serialized, layout)))


def _decode(
    fields: Sequence[str], columns: Sequence[np.ndarray], row_shapes: records.RowShapes
) -> list[records.Example]:
    return [
        records.decode(dict(zip(fields, row, strict=True)), row_shapes) for row in zip(*columns, strict=True)
    ]


def _stream(
    dataset: Any, prepared: PreparedSet, index: Index, images: Int[np.ndarray, " chosen"], batch_size: int
) -> Iterator[Any]:
    """The elements of `dataset`, which reads `batch_size` of the `images` for each."""
    options = tensorflow().data.Options()
    # There is nothing to tune, and the stream would not end until the tuner next wakes, up to a minute later.
    options.autotune.enabled = False
    done = 0
    try:
        for element in dataset.prefetch(_PREFETCHED_BATCHES).with_options(options).as_numpy_iterator():
            yield element
            done += batch_size
    except tensorflow().errors.OpError:
        # TensorFlow does not say in which file it met the damage.
        for image in images[done : done + batch_size]:
            _check_record(prepared, index, image)
        raise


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
