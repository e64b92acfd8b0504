"""The interface of an encoder: the paper's Encoder_o and Decoder_o (Eq. 2), and its Encoder_r (Eq. 3)."""

from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
from jaxtyping import Array, Float, Int

from dbiased_jax.core.batch import Batch
from dbiased_jax.core.registry import Registry
from dbiased_jax.models.blueprint import Blueprint
from dbiased_jax.models.geometry import box_geometry
from dbiased_jax.models.layers import Columns, Linear, MaskedBatchNorm

POSITION_HIDDEN = 32
POSITION_WIDTH = 128


class Evidence(NamedTuple):
    """What is known of each object before any context."""

    appearance: Columns
    """Box features, and the embedding of the detector's or the given class."""
    probabilities: Float[Array, "objects input_classes"]
    """The detector's class probabilities; the one-hot label in PredCls."""


class ObjectContext(NamedTuple):
    states: Float[Array, "objects hidden"]
    positions: Float[Array, "objects position"]
    logits: Float[Array, "objects classes"] | None = None
    """None in PredCls."""
    labels: Int[Array, " objects"] | None = None
    """The labels for the relation stage, where these are not the final ones."""
    structure: Any = None
    """Whatever the encoder needs again in `relate`, such as its tree."""
    losses: dict[str, Float[Array, ""]] | None = None
    """In training, the encoder's own terms of the loss."""


class Encoder(nn.Module):
    """Each annotated field that a subclass adds is a setting: `config.model.NAME`."""

    blueprint: Blueprint

    pair_network: ClassVar[str] = "gated"
    """The one that it works with, unless `config.model.pair_network` names another."""
    rectify_roles: ClassVar[bool] = False
    """Whether a ReLU follows the layer that gives each object its subject and object role."""

    def contextualise(self, evidence: Evidence, batch: Batch, train: bool) -> ObjectContext:
        """Puts each object in context and, unless the task gives the labels, classifies it."""
        raise NotImplementedError

    def relate(
        self, appearance: Columns, context: ObjectContext, train: bool
    ) -> Float[Array, "objects hidden"]:
        """The state from which an object's relations are read, now that its label is known."""
        raise NotImplementedError


ENCODERS = Registry[type[Encoder]]("encoder", built_in="dbiased_jax.models.encoders")


class Position(nn.Module):
    """Embeds a box: with batch norm in the recurrent encoders, and with `dropout` in the Transformers."""

    dropout: float | None = None

    @nn.compact
    def __call__(self, batch: Batch, train: bool) -> Float[Array, "objects position"]:
        hidden = Linear(POSITION_HIDDEN, name="input")(box_geometry(batch))
        output = Linear(POSITION_WIDTH, name="output")
        if self.dropout is None:
            return nn.relu(output(MaskedBatchNorm(name="norm")(hidden, batch.objects.mask, train)))
        drop = nn.Dropout(self.dropout, deterministic=not train)
        return drop(nn.relu(output(drop(nn.relu(hidden)))))
