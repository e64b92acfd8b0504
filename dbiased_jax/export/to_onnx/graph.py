"""An ONNX graph under construction."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dbiased_jax.version import VERSION

OPSET = 18
_SHARED_BYTES = 256
"""Equal constants up to this size are stored once. Larger ones are known by their identity."""


class Tensor(NamedTuple):
    name: str
    shape: tuple[Any, ...]
    """A name stands for a length that is known only when the graph runs."""
    dtype: np.dtype


Operand = Any
"""A `Tensor`, the name of one, or a constant. Python's integers become int64, as ONNX wants for axes."""


def stored_type(dtype: Any) -> np.dtype:
    """Few operators take float16 on a CPU, so such values are held in float32."""
    return np.dtype(np.float32 if dtype == np.float16 else dtype)


class Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[Any, tuple[str, np.ndarray]] = {}
        self._numbers = itertools.count()

    def op(self, kind: str, *operands: Operand, **attributes: Any) -> str:
        return self.op_with_outputs(1, kind, *operands, **attributes)[0]

    def op_with_outputs(self, count: int, kind: str, *operands: Operand, **attributes: Any) -> list[str]:
        outputs = [self._new_name() for _ in range(count)]
        self._nodes.append(helper.make_node(kind, list(map(self._name_of, operands)), outputs, **attributes))
        return outputs

    def cast(self, operand: Operand, dtype: Any) -> str:
        return self.op("Cast", operand, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, operand: Operand, shape: Sequence[int]) -> Operand:
        if isinstance(operand, np.ndarray):
            return operand.reshape(shape)
        is_same = isinstance(operand, Tensor) and operand.shape == tuple(shape)
        return operand if is_same else self.op("Reshape", operand, list(shape))

    def transpose(self, operand: Operand, axes: Sequence[int]) -> Operand:
        if list(axes) == sorted(axes):
            return operand
        is_constant = isinstance(operand, np.ndarray)
        return operand.transpose(axes) if is_constant else self.op("Transpose", operand, perm=list(axes))

    def loop(
        self, turns: Operand, goes_on: Operand, start: Sequence[Any], step: Callable[..., Sequence[Operand]]
    ) -> list[str]:
        """`step` takes the turn and the state, and gives whether to go on and the next state."""
        forms = [((), np.int64), ((), bool), *((part.shape, part.dtype) for part in start)]
        turn, *state = (Tensor(self._new_name(), shape, np.dtype(dtype)) for shape, dtype in forms)
        outer, self._nodes = self._nodes, []
        results = zip(state, step(turn, *state[1:]), strict=True)
        outputs = [part._replace(name=self.op("Identity", result)) for part, result in results]
        body, self._nodes = self._proto([turn, *state], outputs), outer
        return self.op_with_outputs(len(start), "Loop", turns, goes_on, *start, body=body)

    def finish(self, inputs: Sequence[Tensor], outputs: Mapping[str, Operand]) -> onnx.ModelProto:
        for name, tensor in outputs.items():
            self._nodes.append(helper.make_node("Identity", [self._name_of(tensor)], [name]))
        model = helper.make_model_gen_version(
            self._proto(inputs, [Tensor(name, each.shape, each.dtype) for name, each in outputs.items()]),
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="dbiased-jax",
            producer_version=VERSION,
        )
        # The weights come last, as making the model would copy them.
        used = set().union(*map(_reads, model.graph.node))
        for name, values in self._constants.values():
            if name in used:
                stored = values.astype(stored_type(values.dtype), copy=False)
                model.graph.initializer.append(numpy_helper.from_array(stored, name))
        return model

    def _proto(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> onnx.GraphProto:
        """Without the nodes that no output needs."""
        needed, nodes = {tensor.name for tensor in outputs}, []
        for node in reversed(self._nodes):
            if not needed.isdisjoint(node.output):
                nodes.append(node)
                needed |= _reads(node)
        return helper.make_graph(nodes[::-1], self._new_name(), [*map(_info, inputs)], [*map(_info, outputs)])

    def _name_of(self, operand: Operand) -> str:
        if isinstance(operand, str | Tensor):
            return operand if isinstance(operand, str) else operand.name
        values = np.asarray(operand, np.int64 if isinstance(operand, list) else None)
        is_small = values.nbytes <= _SHARED_BYTES
        key = (values.dtype, values.shape, values.tobytes()) if is_small else id(values)
        return self._constants.setdefault(key, (self._new_name(), values))[0]

    def _new_name(self) -> str:
        return f"t{next(self._numbers)}"


def _reads(node: onnx.NodeProto) -> set[str]:
    """The body of a loop also reads values from outside it."""
    inner = (_reads(each) for attribute in node.attribute for each in attribute.g.node)
    return set(node.input).union(*inner)


def _info(tensor: Tensor) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(stored_type(tensor.dtype))
    return helper.make_tensor_value_info(tensor.name, kind, tensor.shape)
