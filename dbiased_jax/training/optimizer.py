"""The optimiser and its learning rate."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

from dbiased_jax.core.reductions import divide

Extras = TypeVar("Extras")

_WARMUP_START = 0.1
_ADAM_RMS = 0.2
_NARROWEST_FOR_MUON = 24


def make_optimizer(config: ConfigDict) -> optax.GradientTransformation:
    """Gives the direction of a step. The train step multiplies it by the learning rate."""
    decay = optax.add_decayed_weights(config.weight_decay, mask=_decays)
    clip = optax.clip_by_global_norm(config.clip_norm)
    if config.name == "sgd":
        return optax.chain(clip, decay, optax.trace(config.momentum))
    adam = optax.scale_by_adam(b1=config.momentum)
    if config.name == "adamw":
        return optax.chain(clip, adam, decay)
    # Scaled to the size of Adam's steps, so that one rate serves both (Liu et al., 2025).
    like_adam = optax.stateless_with_tree_map(lambda step, _: step * _ADAM_RMS * max(step.shape) ** 0.5)
    axes = functools.partial(jax.tree.map, lambda _: optax.contrib.MuonDimensionNumbers())
    muon = optax.chain(optax.contrib.scale_by_muon(weight_dimension_numbers=axes), like_adam)
    return optax.chain(clip, optax.partition({"muon": muon, "adam": adam}, _rules), decay)


def _rules(params: Any) -> Any:
    """Muon is for hidden layers. It would step a rare class as far as a common one."""

    def rule(path: Any, value: Any) -> str:
        names = [part.key for part in path]
        is_matrix = names[-1] == "kernel" and value.ndim == 2 and min(value.shape) >= _NARROWEST_FOR_MUON
        return "muon" if is_matrix and not {"reweighted", "unweighted", "classifier"} & set(names) else "adam"

    return jax.tree.map_with_path(rule, params)


def _decays(params: Any) -> Any:
    return jax.tree.map_with_path(lambda path, _: not path[-1].key.endswith("bias"), params)


def sharpness_aware(
    differentiate: Callable[[Any], tuple[Any, Extras]], params: Any, radius: float
) -> tuple[Any, Extras]:
    """SAM (Foret et al., 2021): the gradient from `radius` uphill of `params`, and the extras at `params`."""
    if not radius:
        return differentiate(params)

    def climb(gradients: Any, _: None) -> tuple[Any, Extras]:
        scale = divide(jnp.asarray(radius), optax.tree.norm(gradients))
        return differentiate(optax.tree.add_scale(params, scale, gradients))

    # As a loop, whose first turn climbs nothing, the network compiles once. Optax's SAM would hold it twice.
    gradients, extras = jax.lax.scan(climb, optax.tree.zeros_like(params), length=2)
    return gradients, jax.tree.map(lambda both: both[0], extras)


def learning_rate(config: ConfigDict, step: Any, steps: Any) -> Any:
    """Before any plateau decay."""
    warmup = (
        optax.linear_schedule(_WARMUP_START, 1.0, config.warmup_steps)(step) if config.warmup_steps else 1
    )
    decay = optax.cosine_decay_schedule(1.0, 1)(step / steps) if config.schedule == "cosine" else 1
    return config.learning_rate * warmup * decay


@dataclasses.dataclass
class Plateau:
    """The reference's rule: a tenth of the rate after two validations in a row without gain."""

    best: float | None = None
    failures: int = 0
    decays: int = 0

    MARGIN = 0.1  # In points; 0.001 as a fraction.
    PATIENCE = 2
    LAST_DECAY = 3

    def observe(self, figure: float) -> None:
        if self.best is None or figure > self.best + self.MARGIN:
            self.best, self.failures = figure, 0
            return
        self.failures += 1
        if self.failures == self.PATIENCE:
            self.failures, self.decays = 0, self.decays + 1

    @property
    def factor(self) -> float:
        return 0.1**self.decays

    @property
    def exhausted(self) -> bool:
        return self.decays >= self.LAST_DECAY
