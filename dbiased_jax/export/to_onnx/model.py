"""The ONNX model of a run: inputs of any size, a function of fixed shapes, and outputs without padding."""

import functools
import json
from pathlib import Path
from typing import Any

import numpy as np
from onnx import helper

from dbiased_jax.batching.packing import float_shapes
from dbiased_jax.core.errors import InputError
from dbiased_jax.export import triplet_function
from dbiased_jax.export.image_function import box_limit, names_with_background
from dbiased_jax.export.to_onnx import lowering, resize
from dbiased_jax.export.to_onnx.graph import Graph, Tensor
from dbiased_jax.runs.trained_model import TrainedModel

MAX_MAP_SIDE = 64
_MAX_BYTES = 2**31 - 1
"""Of a protocol buffer."""
_LENGTHS = dict.fromkeys(("boxes", "labels", "object_scores"), "objects")
_LENGTHS |= dict.fromkeys(("triplets", "predicate_scores", "scores"), "triplets")

Ends = tuple[list[Tensor], dict[str, Tensor]]
"""The graph's inputs, and the results of `triplet_function`."""


def convert(workdir: Path, model: TrainedModel, max_boxes: int, from_boxes: bool) -> bytes:
    """The content of the file. It starts from pixels if the run has a detector, unless `from_boxes`."""
    run, graph = model.run, Graph()
    has_detector = run.fitted_detector or run.inputs.origin.detector
    metadata: dict[str, Any] = names_with_background(run)
    try:
        if has_detector and not from_boxes:
            inputs, results = _from_pixels(graph, workdir, model)
        else:
            metadata["max_boxes"] = box_limit(run, max_boxes)
            inputs, results = _from_boxes(graph, model, metadata["max_boxes"])
    except lowering.Unsupported as error:
        network = run.config.model.pair_network
        raise InputError(
            f"the encoder {run.config.model.encoder!r}{f' with {network!r}' if network else ''} cannot be "
            f"exported to ONNX, as the model uses the operation {str(error)!r}. Export it without --onnx."
        ) from None

    counts = {axis: results.pop(f"{axis}_count") for axis in ("objects", "triplets")}
    outputs = {}
    for name, axis in _LENGTHS.items():
        end, padded = graph.cast(graph.reshape(counts[axis], [1]), np.int64), results.pop(name)
        outputs[name] = Tensor(graph.op("Slice", padded, [0], end), (axis, *padded.shape[1:]), padded.dtype)
    proto = graph.finish(inputs, outputs | results)
    helper.set_model_props(proto, {name: json.dumps(value) for name, value in metadata.items()})
    if sum(part.ByteSize() for part in (*proto.graph.initializer, *proto.graph.node)) > _MAX_BYTES:
        raise InputError("this model passes the 2 GB that an ONNX file can hold. Export it without --onnx.")
    return proto.SerializeToString()


def _from_pixels(graph: Graph, workdir: Path, model: TrainedModel) -> Ends:
    function = triplet_function.FromPixels(workdir, model)
    image = Tensor("image", ("height", "width", 3), np.dtype(np.uint8))
    size = _lengths(graph, image, [1, 0])
    squares = {side: resize.stretched(graph, image, size, side) for side in function.sides}
    return [image], lowering.lower(graph, function, model.variables, squares, size)


def _from_boxes(graph: Graph, model: TrainedModel, room: int) -> Ends:
    reads = model.run.inputs
    free = float_shapes(reads, "given", "pairs", ("rows", "columns"))
    fixed = float_shapes(reads, room, room * (room - 1), (MAX_MAP_SIDE, MAX_MAP_SIDE))
    inputs = {name: Tensor(f"given_{name}", shape, np.dtype(np.float32)) for name, shape in free.items()}
    if reads.reads_labels:
        inputs["labels"], fixed["labels"] = Tensor("given_labels", ("given",), np.dtype(np.int32)), (room,)

    def padded(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
        """Or cropped, which the function then reports."""
        missing = graph.op("Sub", list(shape), graph.op("Shape", tensor))
        filled = graph.op("Pad", tensor, graph.op("Concat", [0] * len(shape), missing, axis=0))
        return Tensor(graph.reshape(filled, shape), shape, tensor.dtype)

    size = Tensor("image_size", (2,), np.dtype(np.int32))
    image = {name: padded(tensor, fixed[name]) for name, tensor in inputs.items()} | {"image_size": size}
    shapes = {
        name: _lengths(graph, tensor, list(range(len(tensor.shape)))) for name, tensor in inputs.items()
    }
    function = functools.partial(triplet_function.from_boxes, model.run)
    return [*inputs.values(), size], lowering.lower(graph, function, model.variables, image, shapes)


def _lengths(graph: Graph, tensor: Tensor, axes: list[int]) -> Tensor:
    lengths = graph.cast(graph.op("Gather", graph.op("Shape", tensor), axes), np.int32)
    return Tensor(lengths, (len(axes),), np.dtype(np.int32))
