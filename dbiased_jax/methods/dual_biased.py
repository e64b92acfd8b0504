"""DBiased-P: a re-weighted and an unweighted classifier, the first pulled toward the second."""

from typing import Any, Literal

import numpy as np
from jaxtyping import Array, Float

from dbiased_jax.core.batch import Pairs
from dbiased_jax.core.field_types import Weight
from dbiased_jax.core.reductions import DEVICE_AXIS
from dbiased_jax.losses.dual_biased import DualLogits, dual_biased_loss
from dbiased_jax.methods.base import METHODS, Method, OwnTerms, Terms
from dbiased_jax.models.scene_graph_model import Relations, SceneGraphModel


@METHODS.register("dbiased")
class DualBiased(Method):
    """`dual_biased_loss` describes the settings."""

    kl_weight: Weight = 0.5
    regularizer: Literal["head", "hard", "hard_logits", "tail"] = "head"
    kl_background: bool = True
    kl_background_pair_weight: Weight = 1.0
    stop_gradient: bool = True

    step_arguments = (*Method.step_arguments, "kl_weight")

    def model(self, **parts: Any) -> SceneGraphModel:
        return SceneGraphModel(**parts, two_classifiers=True)

    def loss(self, relations: Relations, pairs: Pairs) -> Terms:
        loss = dual_biased_loss(
            relations.logits,
            pairs.labels,
            class_weights=self.class_weights,
            is_tail=self.is_tail,
            mask=pairs.mask,
            regularizer=self.regularizer,
            kl_background=self.kl_background,
            kl_background_pair_weight=self.kl_background_pair_weight,
            stop_gradient=self.stop_gradient,
            axis_name=DEVICE_AXIS,
        )
        return OwnTerms(unweighted=loss.unweighted, reweighted=loss.reweighted, kl=self.kl_weight * loss.kl)

    def logits(self, logits: DualLogits) -> Float[Array, "pairs classes"]:
        return {0: logits.unweighted, 0.5: logits.joined, 1: logits.reweighted}[self._weight_power]

    @property
    def bias(self) -> Float[np.ndarray, " classes"]:
        return self.class_weights**self._weight_power

    @property
    def plain_factors(self) -> Float[np.ndarray, " classes"] | None:
        """Restores the weights that joining halved, so that it aims where the paper's classifier does."""
        return np.sqrt(self.class_weights) if self._weight_power == 0.5 else None

    @property
    def _weight_power(self) -> float:
        """Under TailR the two classifiers swap roles."""
        return 0 if self.regularizer == "tail" else 0.5 if self.config.evaluate.join else 1
