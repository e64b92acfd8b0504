"""The dual-biased predicate predictor, and the frequency bias that may join it."""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dbiased_jax.losses.dual_biased import DualLogits
from dbiased_jax.models.layers import Linear

TEXT_SHARE = 0.3
"""Scales the weights that classes of like meaning share, as each step moves hundreds of them at once."""


class DualBiasedHead(nn.Module):
    """Two classifiers on one pair feature. It replaces the last layer of any relation model.

    Train it with `dual_biased_loss`. The paper predicts with the `reweighted` logits.
    """

    classes: int
    """Predicates, plus one for background."""
    shared: bool = False
    """One classifier in both roles, for baselines."""

    @nn.compact
    def __call__(
        self,
        features: Float[Array, "pairs features"],
        fuse: bool = True,
        text: Float[Array, "classes text_width"] | None = None,
    ) -> DualLogits:
        """With `fuse` both come from one product. Without it, `jit` skips the one that is not used.

        With each class's `text` vector, classes of like meaning share what they learn.
        """

        def weights(name: str) -> tuple[Array, Array]:
            kernel, bias = Linear(self.classes, xavier=True, name=name).weights(features.shape[-1])
            if text is None:
                return kernel, bias
            meaning = self.param(f"{name}_meaning", nn.initializers.zeros, (len(kernel), text.shape[1]))
            return kernel + TEXT_SHARE * meaning @ text.T, bias

        classifiers = list(map(weights, ["reweighted"] if self.shared else ["reweighted", "unweighted"]))
        if fuse:
            kernel, bias = (jnp.concat(parts, axis=-1) for parts in zip(*classifiers, strict=True))
            logits = jnp.split(features @ kernel + bias, len(classifiers), axis=-1)
        else:
            logits = [features @ kernel + bias for kernel, bias in classifiers]
        return DualLogits(logits[0], logits[-1])


@dataclasses.dataclass(frozen=True, eq=False)
class FrequencyTable:
    """Log-frequencies of predicates for the class pairs that have a relation in training."""

    object_classes: int
    keys: Int[np.ndarray, " rows"]
    """subject class * object_classes + object class, ascending."""
    logits: Float[np.ndarray, "rows+1 classes"]
    """The last row serves every other class pair."""

    def rows(self, *, subjects: Int[Array, " pairs"], objects: Int[Array, " pairs"]) -> Int[Array, " pairs"]:
        wanted = subjects * self.object_classes + objects
        keys = jnp.asarray(np.append(self.keys, self.object_classes**2), jnp.int32)
        rows = jnp.searchsorted(keys, wanted, method="scan_unrolled")
        return jnp.where(keys[rows] == wanted, rows, len(self.keys))

    def summed_over_predicates(self) -> Float[np.ndarray, "object_classes object_classes"]:
        sums = np.full(self.object_classes**2, self.logits[-1].sum(), np.float32)
        sums[self.keys] = self.logits[:-1].sum(axis=1)
        return sums.reshape(self.object_classes, self.object_classes)


class FrequencyBias(nn.Module):
    """Trained logits per class pair. Each classifier has its own table, with the same start."""

    table: FrequencyTable
    shared: bool = False

    @nn.compact
    def __call__(self, *, subjects: Int[Array, " pairs"], objects: Int[Array, " pairs"]) -> DualLogits:
        rows = self.table.rows(subjects=subjects, objects=objects)

        def look_up(name: str) -> Float[Array, "pairs classes"]:
            return self.param(name, lambda _: jnp.asarray(self.table.logits, jnp.float32))[rows]

        reweighted = look_up("reweighted_bias")
        return DualLogits(reweighted, reweighted if self.shared else look_up("unweighted_bias"))
