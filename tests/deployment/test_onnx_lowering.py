"""Our ONNX operators against JAX itself, and the resize against Pillow."""

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from jax import lax

from dbiased_jax.detectors.fit import views
from dbiased_jax.export.to_onnx import resize
from dbiased_jax.export.to_onnx.graph import Graph, Tensor
from dbiased_jax.export.to_onnx.lowering import Unsupported, lower

pytestmark = pytest.mark.usefixtures("quick_compilation")

VALUES = np.random.default_rng(0).normal(size=(5, 4, 3)).astype(np.float32)
ROWS = np.int32([3, -1, 7, 0, 3, -9])
"""With a repeat, and two that lie outside."""


def session_of(graph, inputs, outputs):
    model = graph.finish(inputs, {f"out{number}": each for number, each in enumerate(outputs)})
    onnx.checker.check_model(model, full_check=True)
    return onnxruntime.InferenceSession(model.SerializeToString())


def arithmetic(x, rows):
    functions = jnp.log1p, jnp.expm1, lax.erfc, lax.rsqrt, jnp.arcsinh, jnp.arctan, jax.nn.gelu, jnp.square
    return [
        *(function(jnp.abs(x)) for function in functions),
        *(x**power for power in (-2, 0, 3)),
        *jnp.divmod(rows, -4),
        (rows & 5) ^ (rows | 2),
        lax.clamp(-0.5, x, 0.2),
        jnp.isfinite(x / jnp.floor(x)),
        jnp.log(jax.nn.sigmoid(20 * x)),
        (30 * x).astype(jnp.float16).astype(jnp.float32) + 1,
        (3 * x).astype(jnp.int32),
    ]


def shapes(x, rows):
    nothing = x[:0]
    return [
        x[::-1, 1::2],
        lax.pad(x, 2.0, [(1, -2, 0), (0, 0, 0), (-1, 3, 0)]),
        jnp.tile(x, (2, 1, 2)),
        jnp.stack(jnp.split(x, 2, axis=1), axis=2),
        jnp.concat([nothing, jnp.pad(nothing, ((1, 1), (0, 0), (0, 0))), x]),
        jnp.einsum("abc,abd->cd", nothing, nothing) + nothing.sum(),
        jnp.einsum("abc,dba->dcb", x, x.T),
    ]


def orders(x, rows):
    tied = jnp.floor(x)
    return [
        *lax.top_k(tied, 2),
        jnp.argsort(-tied, axis=0),
        jnp.argsort(rows > 0),
        jnp.lexsort((-rows, rows % 2)),
        tied.argmax(axis=1),
        (x > 0).argmin(axis=0),
        (x > 0).any(axis=2) & (x > -1).all(axis=2),
        lax.cumsum(x, 1, reverse=True) + x.prod(axis=0),
    ]


def indexing(x, rows):
    return [
        x[rows],
        x[:, rows, 1:],
        x[rows[:, None], :, rows[:2]],
        x.at[rows].get(mode="fill", fill_value=7),
        (rows > 0).at[rows].get(mode="fill", fill_value=False),
        jnp.take_along_axis(x, x.argsort(axis=1)[:, :2], axis=1),
        x.at[rows[1:]].set(x[::-1], mode="drop"),
        x.at[:, rows, 1].add(2, mode="clip"),
        x.at[rows, rows].max(0.5),
        jax.vmap(lambda part, row: part.at[row].mul(3))(x, rows[:5]),
        lax.dynamic_slice(x, rows[:3], (3, 2, 2)),
        lax.dynamic_update_slice(x, -x[:2, :, :2], rows[:3]),
    ]


def control(x, rows):
    def grow(turn, total):
        return lax.fori_loop(0, turn, lambda _, inner: inner + x[turn], total)

    return [
        *lax.scan(lambda state, row: (state * row + 1, state), x[0], x, reverse=True),
        *(lax.fori_loop(0, turns, grow, x[0]) for turns in (rows[0], rows[1])),
        lax.switch(rows[0] - 2, [jnp.sin, jnp.cos, jnp.tanh], x),
    ]


def maps(x, rows):
    kernel, layout = x[:3, :2, None], ("NHWC", "HWIO", "NHWC")
    return [
        lax.conv_general_dilated(x[None], kernel, (2, 1), ((1, 0), (2, 1)), None, (1, 2), layout, 3),
        lax.reduce_window(x[None], -np.inf, lax.max, (1, 3, 2, 1), (1, 2, 1, 1), "SAME"),
    ]


@pytest.mark.parametrize("function", [arithmetic, shapes, orders, indexing, control, maps])
def test_operators_give_what_jax_does(function):
    graph, arrays = Graph(), {"x": VALUES, "rows": ROWS}
    inputs = [Tensor(name, values.shape, values.dtype) for name, values in arrays.items()]
    found = session_of(graph, inputs, lower(graph, function, *inputs)).run(None, arrays)
    for number, pair in enumerate(zip(found, jax.jit(function)(VALUES, ROWS), strict=True)):
        np.testing.assert_allclose(*pair, rtol=1e-5, atol=1e-6, strict=True, err_msg=f"result {number}")


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (jnp.fft.rfft, "fft"),
        (lambda x: x.astype(jnp.bfloat16), "bfloat16"),
        (lambda x: lax.pad(x, 0.0, [(0, 0, 1)] * 3), "pad between"),
        (lambda x: lax.reduce_window(x, -np.inf, lax.max, (2, 2, 2), (1, 1, 1), "SAME"), "pooling"),
    ],
)
def test_an_operation_without_a_rule_is_named(function, name):
    with pytest.raises(Unsupported, match=name):
        lower(Graph(), function, Tensor("x", VALUES.shape, VALUES.dtype))


def test_the_resize_gives_pillows_pixels():
    graph, random = Graph(), np.random.default_rng(0)
    inputs = Tensor("image", (None, None, 3), np.dtype(np.uint8)), Tensor("size", (2,), np.dtype(np.int32))
    session = session_of(graph, inputs, [resize.stretched(graph, *inputs, 48)])
    for size in [(1, 1), (48, 48), (2, 900), (900, 2), (60, 72), (60, 73), *random.integers(1, 200, (40, 2))]:
        photo = random.integers(0, 256, (*size[::-1], 3), np.uint8)
        [found] = session.run(None, {"image": photo, "size": np.int32(size)})
        np.testing.assert_array_equal(found, views._stretched(photo, 48))
