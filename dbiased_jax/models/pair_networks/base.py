"""The interface of a pair network.

A layer on [subject; object] is the sum of a layer on each, so `per_object` does that work once per object
and `per_pair` only gathers and adds.
"""

from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from dbiased_jax.core.batch import Batch, Pairs
from dbiased_jax.core.registry import Registry
from dbiased_jax.models.blueprint import Blueprint
from dbiased_jax.models.encoders.base import ObjectContext
from dbiased_jax.models.layers import Linear


class Roles(NamedTuple):
    """One vector for each object as a subject, and one as an object."""

    subjects: Float[Array, "objects width"]
    objects: Float[Array, "objects width"]

    def added(self, pairs: Pairs) -> Float[Array, "pairs width"]:
        return self.subjects[pairs.subjects] + self.objects[pairs.objects]


class JoinedRoles(NamedTuple):
    """Stands for [subject; object] of each pair in a product, which it then takes once per object."""

    roles: Roles
    pairs: Pairs

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.pairs.mask), 2 * self.roles.subjects.shape[1]

    def __matmul__(self, kernel: Float[Array, "2*hidden width"]) -> Float[Array, "pairs width"]:
        return Roles(*map(jnp.matmul, self.roles, jnp.split(kernel, 2))).added(self.pairs)


class RoleLayer(nn.Module):
    gain: float
    rectify: bool

    @nn.compact
    def __call__(self, states: Float[Array, "objects hidden"]) -> Roles:
        hidden = states.shape[1]
        kernel_init = nn.initializers.normal(self.gain / hidden**0.5)
        both = Linear(2 * hidden, kernel_init=kernel_init, bias_init=nn.initializers.zeros, name="split")(
            states
        )
        return Roles(*jnp.split(nn.relu(both) if self.rectify else both, 2, axis=1))


class RoleProjection(nn.Module):
    """The two halves of a layer on [subject; object], which may have `other_inputs` more columns."""

    width: int
    xavier: bool = True
    other_inputs: int = 0

    @nn.compact
    def __call__(self, roles: Roles) -> Roles:
        fan_in = 2 * roles.subjects.shape[1] + self.other_inputs
        return Roles(
            Linear(self.width, self.xavier, fan_in, name="subject")(roles.subjects),
            Linear(self.width, self.xavier, fan_in, use_bias=False, name="object")(roles.objects),
        )


class PairNetwork(nn.Module):
    """Each annotated field that a subclass adds is a setting: `config.model.NAME`."""

    blueprint: Blueprint

    sees_all_pairs: ClassVar[bool] = False
    """Whether `per_pair` gets all pairs of an image at once, as message passing needs, and not in chunks."""

    def per_object(
        self, roles: Roles, context: ObjectContext, embeddings: Float[Array, "objects embedding"]
    ) -> Any:
        raise NotImplementedError

    def per_pair(
        self, prepared: Any, union: Float[Array, "pairs union"], batch: Batch, pairs: Pairs, train: bool
    ) -> tuple[Any, ...]:
        """Each feature gets a head of its own, and their logits add up. The first is the pair's embedding."""
        raise NotImplementedError


PAIR_NETWORKS = Registry[type[PairNetwork]]("pair network", built_in="dbiased_jax.models.pair_networks")
