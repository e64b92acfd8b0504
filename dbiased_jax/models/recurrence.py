"""One LSTM loop for chains and trees, over the flat objects of a batch.

Each step advances one object of every image, and the loop runs only as long as the fullest image needs, so
no shape depends on that length. JAX cannot differentiate such a loop in reverse. The gradient is written
out here, which also takes the weights' gradient out of the loop and into one large product.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from dbiased_jax.core.batch import Batch


class Traversal(NamedTuple):
    """The order of a pass. An index past the last object stands for none."""

    order: Int[Array, " objects"]
    """Each image's objects, in the image's own rows, every one after its sources."""
    sources: Int[Array, "objects sources"]
    """The objects whose state each object reads."""
    first: Int[Array, " images"]
    counts: Int[Array, " images"]

    def nodes_at(self, step: Array | int) -> Int[Array, " images"]:
        return jnp.where(step < self.counts, take(self.order, self.first + step), len(self.order))

    def sources_of(self, nodes: Int[Array, " images"]) -> Int[Array, "images sources"]:
        return take(self.sources, nodes, len(self.order))


def take(values: Array, rows: Array, missing: int = 0) -> Array:
    return values.at[rows].get(mode="fill", fill_value=missing)


def put(values: Array, rows: Array, new: Array) -> Array:
    return values.at[rows].set(new, mode="drop")


def reverse_order(order: Int[Array, " objects"], batch: Batch) -> Int[Array, " objects"]:
    rows = jnp.arange(len(order))
    first, counts = (
        take(values, batch.objects.image) for values in (batch.images.first, batch.images.counts)
    )
    return jnp.where(batch.objects.mask, order[2 * first + counts - 1 - rows], order)


def chain(order: Int[Array, " objects"], batch: Batch) -> Traversal:
    """A pass in which each object reads the one before it."""
    image = batch.objects.image
    follows = (image == jnp.roll(image, 1)).at[0].set(False) & batch.objects.mask
    previous = put(jnp.zeros_like(order), order, jnp.where(follows, jnp.roll(order, 1), len(order)))
    return Traversal(order, previous[:, None], batch.images.first, batch.images.counts)


def _cell(
    blocks: Float[Array, "images blocks*width"],
    memories: Float[Array, "images sources width"],
    keep: Float[Array, "#images #width"],
) -> tuple[Array, Array]:
    """The blocks are: input gate, candidate, output gate, a forget gate per source, [highway gate, skip]."""
    _, sources, width = memories.shape
    input_gate, candidate, output_gate, *rest = jnp.split(blocks, blocks.shape[1] // width, axis=1)
    memory = jax.nn.sigmoid(input_gate) * jnp.tanh(candidate)
    for source in range(sources):
        memory += jax.nn.sigmoid(rest[source]) * memories[:, source]
    hidden = jax.nn.sigmoid(output_gate) * jnp.tanh(memory)
    if rest[sources:]:
        highway_gate, skip = rest[sources:]
        hidden = skip + jax.nn.sigmoid(highway_gate) * (hidden - skip)
    return hidden * keep, memory


class _State(NamedTuple):
    hidden: Float[Array, "objects width"]
    memory: Float[Array, "objects width"]
    blocks: Float[Array, "objects blocks*width"]
    """Each object's inputs, plus what its sources contribute. Only the gradient reads them."""


class _Visit(NamedTuple):
    """What a step reads of the state. The step before looks it up, after its own writes.

    XLA copies a whole array at each step of a loop that first reads it and then writes it.
    """

    nodes: Int[Array, " images"]
    sources: Int[Array, "images sources"]
    hidden: Array
    memory: Array


def _walk(
    inputs: Array,
    kernel: Array,
    keep: Array,
    traversal: Traversal,
    label_inputs: Array | None = None,
    choose: Callable[[Array, Array], Array] | None = None,
) -> tuple[_State, Int[Array, " objects"]]:
    def look_up(index: Array | int, state: _State) -> _Visit:
        nodes = traversal.nodes_at(index)
        sources = traversal.sources_of(nodes)
        return _Visit(nodes, sources, take(state.hidden, sources), take(state.memory, sources))

    def step(index: Array, carry: tuple[_State, _Visit, Array]) -> tuple[_State, _Visit, Array]:
        state, visit, labels = carry
        gates = visit.hidden.reshape(len(visit.nodes), -1) @ kernel
        blocks = take(inputs, visit.nodes) + jnp.pad(gates, ((0, 0), (0, inputs.shape[1] - gates.shape[1])))
        if label_inputs is not None:
            blocks += label_inputs[take(labels, visit.sources[:, 0], -1) + 1]
        hidden, memory = _cell(blocks, visit.memory, keep)
        if choose is not None:
            labels = put(labels, visit.nodes, choose(hidden, visit.nodes))
        state = _State(*map(put, state, [visit.nodes] * 3, (hidden, memory, blocks)))
        return state, look_up(index + 1, state), labels

    zeros = jnp.zeros((len(inputs), len(kernel) // traversal.sources.shape[1]), inputs.dtype)
    state = _State(zeros, zeros, jnp.zeros_like(inputs))
    start = state, look_up(0, state), jnp.zeros(len(inputs), jnp.int32)
    state, _, labels = jax.lax.fori_loop(0, traversal.counts.max(), step, start)
    return state, labels


def _forward(inputs: Array, kernel: Array, keep: Array, traversal: Traversal) -> tuple[Array, tuple]:
    state, _ = _walk(inputs, kernel, keep, traversal)
    return state.hidden, (state, kernel, keep, traversal)


def _backward(saved: tuple, hidden_gradient: Array) -> tuple[Array, Array, None, None]:
    state, kernel, keep, traversal = saved
    steps, gate_width, transposed = traversal.counts.max(), kernel.shape[1], kernel.T

    def look_up(index: Array | int, gradient: _State) -> _Visit:
        nodes = traversal.nodes_at(steps - 1 - index)
        return _Visit(
            nodes, traversal.sources_of(nodes), take(gradient.hidden, nodes), take(gradient.memory, nodes)
        )

    def step(index: Array, carry: tuple[_State, _Visit]) -> tuple[_State, _Visit]:
        gradient, (nodes, sources, *outputs) = carry
        _, pull_back = jax.vjp(_cell, take(state.blocks, nodes), take(state.memory, sources), keep)
        blocks, memories, _ = pull_back(tuple(outputs))
        hiddens = (blocks[:, :gate_width] @ transposed).reshape(memories.shape)
        gradient = _State(
            gradient.hidden.at[sources].add(hiddens, mode="drop"),
            gradient.memory.at[sources].add(memories, mode="drop"),
            put(gradient.blocks, nodes, blocks),
        )
        return gradient, look_up(index + 1, gradient)

    start = _State(hidden_gradient, jnp.zeros_like(state.memory), jnp.zeros_like(state.blocks))
    blocks = jax.lax.fori_loop(0, steps, step, (start, look_up(0, start)))[0].blocks
    read_states = take(state.hidden, traversal.sources).reshape(len(blocks), -1)
    return blocks, read_states.T @ blocks[:, :gate_width], None, None


@jax.custom_vjp
def recur(
    inputs: Float[Array, "objects blocks*width"],
    kernel: Float[Array, "sources*width gates*width"],
    keep: Float[Array, "#images #width"],
    traversal: Traversal,
) -> Float[Array, "objects width"]:
    """Each object's hidden state; zeros for padding. `keep` is a dropout factor that gets no gradient."""
    return _forward(inputs, kernel, keep, traversal)[0]


recur.defvjp(_forward, _backward)


def recur_with_labels(
    inputs: Float[Array, "objects blocks*width"],
    kernel: Float[Array, "width gates*width"],
    keep: Float[Array, "#images #width"],
    traversal: Traversal,
    label_inputs: Float[Array, "classes+1 blocks*width"],
    choose: Callable[[Float[Array, "images width"], Int[Array, " images"]], Int[Array, " images"]],
) -> tuple[Float[Array, "objects width"], Int[Array, " objects"]]:
    """Like `recur`, but each object also reads the label chosen for its source. It has no gradient.

    Row 0 of `label_inputs` serves objects without a source, and row k + 1 class k.
    """
    state, labels = _walk(inputs, kernel, keep, traversal, label_inputs, choose)
    return state.hidden, labels
