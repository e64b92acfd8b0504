"""The optimiser and its learning rate."""

import dataclasses
from typing import Any

import jax
import optax
from ml_collections import ConfigDict

_WARMUP_START = 0.1


def make_optimizer(config: ConfigDict) -> optax.GradientTransformation:
    """Gives the direction of a step. The train step multiplies it by the learning rate."""
    decay = optax.add_decayed_weights(config.weight_decay, mask=_decays)
    clip = optax.clip_by_global_norm(config.clip_norm)
    if config.name == "sgd":
        return optax.chain(clip, decay, optax.trace(config.momentum))
    return optax.chain(clip, optax.scale_by_adam(b1=config.momentum), decay)


def _decays(params: Any) -> Any:
    return jax.tree.map_with_path(lambda path, _: not path[-1].key.endswith("bias"), params)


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
