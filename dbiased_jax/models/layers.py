"""Small layers with the initial values of the reference networks."""

import math
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from dbiased_jax.core.reductions import divide, total

NORM_EPSILON = 1e-5

Initializer = Callable[..., Array]


def uniform(bound: float) -> Initializer:
    return lambda key, shape: jax.random.uniform(key, shape, minval=-bound, maxval=bound)


def join(*parts: Float[Array, "rows _"]) -> Float[Array, "rows width"]:
    return jnp.concat(parts, axis=1)


class Columns(NamedTuple):
    """A layer's input in two parts. Box features are most of it, and stored ones need no gradient."""

    features: Float[Array, "objects features"]
    computed: Float[Array, "objects computed"]

    def extended(self, *more: Float[Array, "objects _"]) -> "Columns":
        return Columns(self.features, join(self.computed, *more))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.features), self.features.shape[1] + self.computed.shape[1]

    def __matmul__(self, kernel: Float[Array, "inputs width"]) -> Float[Array, "objects width"]:
        return _product(self, kernel)


@jax.custom_vjp
def _product(columns: Columns, kernel: Array) -> Array:
    return join(*columns) @ kernel


def _product_backward(saved: tuple[Columns, Array], gradient: Array) -> tuple[Columns, Array]:
    """Each part's gradient is a product of its own, so that XLA drops the one that nothing uses."""
    columns, kernel = saved
    blocks = jnp.split(kernel, [columns.features.shape[1]])
    return Columns(*(gradient @ block.T for block in blocks)), join(*columns).T @ gradient


_product.defvjp(lambda *inputs: (_product(*inputs), inputs), _product_backward)


class Linear(nn.Module):
    """An affine layer. By default weights and bias start uniform in ±1/√fan_in."""

    width: int
    xavier: bool = False
    """Normal weights scaled by both fans, and a zero bias."""
    fan_in: int | None = None
    """For one part of a layer that is split by input: the width of the whole input."""
    use_bias: bool = True
    kernel_init: Initializer | None = None
    bias_init: Initializer | None = None

    def __call__(self, inputs: Float[Array, "*rows inputs"] | Columns) -> Float[Array, "*rows width"]:
        kernel, bias = self.weights(inputs.shape[-1])
        return inputs @ kernel + bias

    @nn.compact
    def weights(self, inputs: int) -> tuple[Float[Array, "inputs width"], Float[Array, " width"]]:
        fan_in = max(self.fan_in or inputs, 1)
        kernel_init = bias_init = uniform(fan_in**-0.5)
        if self.xavier:
            kernel_init = nn.initializers.normal(math.sqrt(2 / (fan_in + self.width)))
            bias_init = nn.initializers.zeros
        # A set without box features has inputs of width 0, and Orbax refuses to save an empty array.
        shape = inputs, self.width
        kernel = self.param("kernel", self.kernel_init or kernel_init, shape) if inputs else jnp.zeros(shape)
        if not self.use_bias:
            return kernel, jnp.zeros(self.width)
        return kernel, self.param("bias", self.bias_init or bias_init, (self.width,))


class ClassEmbedding(nn.Module):
    """A trained table with one row per class."""

    rows: int
    width: int
    vectors: Float[np.ndarray, "rows width"] | None = None
    """Word vectors to start from. Rows of NaN, or all rows without this, start at random."""

    @nn.compact
    def __call__(self) -> Float[Array, "rows width"]:
        def initial(key: Array) -> Array:
            noise = jax.random.normal(key, (self.rows, self.width))
            return noise if self.vectors is None else jnp.where(np.isnan(self.vectors), noise, self.vectors)

        return self.param("table", initial)


def _masked_mean(values: Float[Array, "rows width"], mask: Bool[Array, " rows"]) -> tuple[Array, Array]:
    """The mean of the real rows of all devices, and their number."""
    count = total(mask.sum())
    return divide(total(jnp.where(mask[:, None], values, 0).sum(axis=0)), count), count


class RunningMean(nn.Module):
    """A moving average whose window grows with the run, so that it is right after few steps too."""

    momentum: float
    initial: float = 0.0

    @nn.compact
    def __call__(
        self, width: int, observed: Float[Array, " width"] | None = None, valid: Array | bool = True
    ) -> Float[Array, " width"]:
        mean = self.variable("averages", "mean", jnp.full, (width,), self.initial, jnp.float32)
        updates = self.variable("averages", "updates", jnp.zeros, (), jnp.float32)
        if observed is not None:
            rate = valid * jnp.maximum(1 - self.momentum, 10 / (updates.value + 10))
            mean.value += rate * (jax.lax.stop_gradient(observed) - mean.value)
            updates.value += valid
        return mean.value


class TrainingMean(nn.Module):
    """The typical row of an input, learnt while training."""

    momentum: float

    @nn.compact
    def __call__(
        self, values: Float[Array, "rows width"], mask: Bool[Array, " rows"], train: bool
    ) -> Float[Array, " width"]:
        average = RunningMean(self.momentum, name="average")
        if not train:
            return average(values.shape[-1])
        mean, count = _masked_mean(values, mask)
        return average(values.shape[-1], mean, count > 0)


class MaskedBatchNorm(nn.Module):
    """Batch norm over the real rows of all devices. Flax's own weighs each device alike, however full."""

    momentum: float = 0.999

    @nn.compact
    def __call__(
        self, inputs: Float[Array, "rows width"], mask: Bool[Array, " rows"], train: bool
    ) -> Float[Array, "rows width"]:
        width = inputs.shape[-1]
        running_mean = RunningMean(self.momentum, name="mean")
        running_variance = RunningMean(self.momentum, initial=1.0, name="variance")
        if train:
            mean, count = _masked_mean(inputs, mask)
            variance, _ = _masked_mean((inputs - mean) ** 2, mask)
            running_mean(width, mean, count > 1)
            running_variance(width, divide(variance * count, count - 1), count > 1)
        else:
            mean, variance = running_mean(width), running_variance(width)
        scale = self.param("scale", nn.initializers.ones, (width,))
        bias = self.param("bias", nn.initializers.zeros, (width,))
        return (inputs - mean) * jax.lax.rsqrt(variance + NORM_EPSILON) * scale + bias
