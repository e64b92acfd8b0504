"""Streams a prepared set through tf.data.

Records are read by offset, in the order of a plan. So shuffling is over the whole set and needs no buffer,
and a run resumes at any step without reading what came before.
"""

import contextlib
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from dbiased_jax.batch import Batch
from dbiased_jax.datasets import records
from dbiased_jax.datasets.index import Index
from dbiased_jax.datasets.packing import pack
from dbiased_jax.datasets.plan import EMPTY, Plan
from dbiased_jax.datasets.resampling import Resampling
from dbiased_jax.datasets.sampling import Sampler
from dbiased_jax.datasets.store import PreparedSet
from dbiased_jax.datasets.tensorflow_runtime import tensorflow
from dbiased_jax.errors import InputError

_PREFETCHED_BATCHES = 4
_RECORDS_PER_READ = 16


def examples(
    prepared: PreparedSet, index: Index, images: Int[np.ndarray, " chosen"], row_shapes: records.RowShapes
) -> Iterator[records.Example]:
    """The chosen images in order, with the features that `row_shapes` names."""
    with _reading(prepared):
        dataset = _parsed_records(prepared, index, images, row_shapes, _RECORDS_PER_READ)
        for columns in dataset.prefetch(_PREFETCHED_BATCHES).as_numpy_iterator():
            yield from _decode(list(columns), list(columns.values()), row_shapes)


def training_batches(
    prepared: PreparedSet,
    index: Index,
    plan: Plan,
    sampler: Sampler,
    resampling: Resampling | None,
    *,
    seed: int,
    steps: range,
) -> Generator[Batch, None, None]:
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
                    resampling.drop_rates(image) if resampling else None,
                )
                for image in share
                if image != EMPTY
            ]
            for share in images.tolist()
        ]
        return jax.tree.leaves(pack(shares, plan.shape(images), inputs, train=True))

    template, structure = jax.tree.flatten(pack([[]], plan.shapes[0], inputs, train=True))

    def to_batch(position: Any, columns: dict[str, Any]) -> tuple[Any, ...]:
        arguments = [position, *(columns[field] for field in fields)]
        return tuple(
            tf.numpy_function(assemble, arguments, [leaf.dtype for leaf in template], stateful=False)
        )

    with _reading(prepared):
        batch_size = int((planned[0] != EMPTY).sum())
        dataset = _parsed_records(prepared, index, planned[planned != EMPTY], inputs.row_shapes, batch_size)
        dataset = dataset.enumerate().map(_plain(to_batch)).prefetch(_PREFETCHED_BATCHES)
        for leaves in dataset.as_numpy_iterator():
            yield jax.tree.unflatten(structure, leaves)


def _plain(function: Any) -> Any:
    """These functions have no control flow on tensors, and rewriting their source would only cost time."""
    return tensorflow().autograph.experimental.do_not_convert(function)


def _parsed_records(
    prepared: PreparedSet,
    index: Index,
    images: Int[np.ndarray, " chosen"],
    row_shapes: records.RowShapes,
    batch_size: int,
) -> Any:
    tf = tensorflow()
    paths = tf.constant([str(prepared.folder / shard) for shard in prepared.description.shards])
    layout = {field: tf.io.FixedLenFeature([], tf.string) for field in [*records.GRAPH_FIELDS, *row_shapes]}

    def read(shard: Any, offset: Any) -> Any:
        # `tf.data.TFRecordDataset` wraps this operation without its `byte_offsets`.
        reader = tf.raw_ops.TFRecordDatasetV2(
            filenames=paths[shard], compression_type="", buffer_size=0, byte_offsets=offset
        )
        return tf.data.experimental.from_variant(reader, tf.TensorSpec([], tf.string)).take(1)

    places = tf.data.Dataset.from_tensor_slices((index.shards[images], index.offsets[images]))
    # A file that ends just before a record gives no error of its own, and would shift all later records.
    for shard in np.unique(index.shards[images]):
        path = prepared.folder / prepared.description.shards[shard]
        if path.stat().st_size <= index.offsets[index.shards == shard].max():
            raise InputError(f"{path} is cut short. Copy or prepare the set again.")
    dataset = places.flat_map(_plain(read)).batch(batch_size)
    return dataset.map(_plain(lambda serialized: tf.io.parse_example(serialized, layout)))


def _decode(
    fields: Sequence[str], columns: Sequence[np.ndarray], row_shapes: records.RowShapes
) -> list[records.Example]:
    return [
        records.decode(dict(zip(fields, row, strict=True)), row_shapes) for row in zip(*columns, strict=True)
    ]


@contextlib.contextmanager
def _reading(prepared: PreparedSet) -> Iterator[None]:
    try:
        yield
    except tensorflow().errors.DataLossError as error:
        cause = error.message.split("}}")[-1].split("\n")[0].strip()
        raise InputError(f"{prepared.folder} is damaged ({cause}). Copy or prepare it again.") from None
