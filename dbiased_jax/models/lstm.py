"""The weights of the recurrent layers: chain and tree LSTMs, and the decoder that names objects."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dbiased_jax.models.blueprint import Blueprint
from dbiased_jax.models.labelling import best_class
from dbiased_jax.models.layers import ClassEmbedding, Columns, Initializer, Linear, join, uniform
from dbiased_jax.models.recurrence import Traversal, recur, recur_with_labels, take

_GATES_BEFORE_FORGET = 3


def _block_orthogonal(row_blocks: int, width: int) -> Initializer:
    def initial(key: Array, shape: tuple[int, int]) -> Array:
        rows, gates = shape[0] // row_blocks, shape[1] // width
        block = functools.partial(nn.initializers.orthogonal(), shape=(rows, width))
        # Not vmap: batched QR calls wait on XLA's CPU threads, and deadlock when each thread runs one.
        blocks = jax.lax.map(block, jax.random.split(key, row_blocks * gates))
        return blocks.reshape(row_blocks, gates, rows, width).transpose(0, 2, 1, 3).reshape(shape)

    return initial


class Gates(nn.Module):
    """Projects all objects' inputs ahead of the loop, and gives the loop's own kernel."""

    width: int
    sources: int
    highway: bool
    orthogonal: bool

    @nn.compact
    def __call__(
        self, inputs: Columns
    ) -> tuple[Float[Array, "objects blocks*width"], Float[Array, "sources*width gates*width"]]:
        gate_width = (_GATES_BEFORE_FORGET + self.sources + self.highway) * self.width
        skip_width = self.highway * self.width
        state_init = uniform(self.width**-0.5)
        input_init: Initializer | None = None if self.highway else state_init
        input_bias_init = state_bias_init = nn.initializers.zeros if self.highway else state_init
        if self.orthogonal:
            input_init = _block_orthogonal(1, self.width)
            state_init = _block_orthogonal(self.sources, self.width)
            state_bias_init = self._open_forget_gates
        project = Linear(
            gate_width + skip_width, kernel_init=input_init, bias_init=input_bias_init, name="input"
        )
        kernel = self.param("state_kernel", state_init, (self.sources * self.width, gate_width))
        state_bias = self.param("state_bias", state_bias_init, (self.sources, gate_width))
        return project(inputs) + jnp.pad(state_bias.sum(axis=0), (0, skip_width)), kernel

    def _open_forget_gates(self, _: Array, shape: tuple[int, int]) -> Array:
        start = _GATES_BEFORE_FORGET * self.width
        return jnp.zeros(shape).at[:, start : start + self.sources * self.width].set(1 / self.sources)


class TwoWayLSTM(nn.Module):
    """Two independent passes, joined. With `tree`, the cells are VCTree's, which have a highway."""

    width: int
    tree: bool

    @nn.compact
    def __call__(
        self, inputs: Columns, passes: tuple[Traversal, Traversal]
    ) -> Float[Array, "objects 2*width"]:
        walks = []
        for name, traversal in zip(("first", "second"), passes, strict=True):
            sources = traversal.sources.shape[1]
            gates = Gates(self.width, sources, highway=self.tree, orthogonal=self.tree, name=name)
            walks.append((*gates(inputs), traversal.order, traversal.sources))

        def walk(blocks: Array, kernel: Array, order: Array, sources: Array) -> Array:
            return recur(blocks, kernel, jnp.ones((1, 1)), passes[0]._replace(order=order, sources=sources))

        # An accelerator pays for each turn of a loop, so there two chains share one. That slows a CPU.
        if self.tree or jax.default_backend() == "cpu":
            return join(*(walk(*arguments) for arguments in walks))
        return join(*jax.vmap(walk)(*map(jnp.stack, zip(*walks, strict=True))))


class LabelDecoder(nn.Module):
    """A highway LSTM that names objects in turn, each after the label given to its source."""

    classes: int
    width: int
    embedding_width: int
    dropout: float
    orthogonal: bool
    vectors: Float[np.ndarray, "classes+1 embedding_width"] | None = None

    @classmethod
    def of(cls, blueprint: Blueprint, orthogonal: bool) -> "LabelDecoder":
        sizes = blueprint.object_classes, blueprint.hidden, blueprint.embedding_width
        vectors = blueprint.vectors and np.concatenate([blueprint.vectors.start, blueprint.vectors.classes])
        return cls(*sizes, blueprint.dropout, orthogonal, vectors)

    @nn.compact
    def __call__(
        self,
        inputs: Columns,
        traversal: Traversal,
        train: bool,
        *,
        labels: Int[Array, " objects"] | None = None,
        nudges: Float[Array, "objects classes"] | None = None,
    ) -> tuple[Float[Array, "objects classes"], Int[Array, " objects"]]:
        """Gives the class logits, and the labels that were handed on.

        Those are `labels` if given. Otherwise they are the best classes after adding `nudges` to the logits.
        """
        gates = Gates(self.width, 1, highway=True, orthogonal=self.orthogonal, name="gates")
        blocks, kernel = gates(inputs)
        embeddings = ClassEmbedding(self.classes + 1, self.embedding_width, self.vectors, name="embedding")()
        fan_in = inputs.shape[1] + self.embedding_width
        label_blocks = Linear(blocks.shape[1], fan_in=fan_in, use_bias=False, name="from_label")(embeddings)
        keep = nn.Dropout(self.dropout, deterministic=not train)(
            jnp.ones((len(traversal.counts), self.width))
        )
        output_kernel = self.param("output_kernel", uniform(self.width**-0.5), (self.width, self.classes))
        output_bias = self.param("output_bias", uniform(self.width**-0.5), (self.classes,))

        if labels is None:
            frozen = jax.lax.stop_gradient
            offsets = frozen(output_bias) + (jnp.zeros((len(blocks), 1)) if nudges is None else nudges)
            hidden, labels = recur_with_labels(
                frozen(blocks),
                frozen(kernel),
                keep,
                traversal,
                frozen(label_blocks),
                lambda state, nodes: best_class(state @ frozen(output_kernel) + take(offsets, nodes)),
            )
        if train:
            # A choice has no gradient, so a second pass with the labels fixed gives the exact one.
            handed_down = label_blocks[take(labels, traversal.sources[:, 0], -1) + 1]
            hidden = recur(blocks + handed_down, kernel, keep, traversal)
        return hidden @ output_kernel + output_bias, labels
