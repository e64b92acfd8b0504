"""Scene graph generation with the dual-biased predicate predictor DBiased-P."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dbiased_jax.errors import InputError
    from dbiased_jax.graphs import SceneGraph, Vocabulary
    from dbiased_jax.inference.predictor import Predictor
    from dbiased_jax.long_tail import tail_mask
    from dbiased_jax.losses.dual_biased import DualLogits, dual_biased_loss
    from dbiased_jax.losses.weights import class_weights
    from dbiased_jax.metrics.ranking import PairScores
    from dbiased_jax.metrics.scorer import Scorer
    from dbiased_jax.models.head import DualBiasedHead
    from dbiased_jax.plugins import load_plugin

# Each name is imported on first use, so that scoring and `--help` never wait for JAX.
_MODULES = {
    "DualBiasedHead": "models.head",
    "DualLogits": "losses.dual_biased",
    "InputError": "errors",
    "PairScores": "metrics.ranking",
    "Predictor": "inference.predictor",
    "SceneGraph": "graphs",
    "Scorer": "metrics.scorer",
    "Vocabulary": "graphs",
    "class_weights": "losses.weights",
    "dual_biased_loss": "losses.dual_biased",
    "load_plugin": "plugins",
    "tail_mask": "long_tail",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
