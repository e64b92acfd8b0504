"""Scene graph generation with the dual-biased predicate predictor DBiased-P."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dbiased_jax.core.errors import InputError
    from dbiased_jax.core.graphs import SceneGraph, Vocabulary
    from dbiased_jax.core.long_tail import tail_mask
    from dbiased_jax.core.plugins import load_plugin
    from dbiased_jax.formats.networkx_graph import to_networkx
    from dbiased_jax.losses.dual_biased import DualLogits, dual_biased_loss
    from dbiased_jax.losses.weighting import class_weights
    from dbiased_jax.metrics.ranking import PairScores
    from dbiased_jax.metrics.scorer import Scorer
    from dbiased_jax.models.head import DualBiasedHead
    from dbiased_jax.predict.line_types import GraphLine, GraphObject, GraphRelation
    from dbiased_jax.predict.predictor import Predictor
    from dbiased_jax.video.prediction import predict_video

# Each name is imported on first use, so that scoring and `--help` never wait for JAX.
_MODULES = {
    "DualBiasedHead": "models.head",
    "DualLogits": "losses.dual_biased",
    "GraphLine": "predict.line_types",
    "GraphObject": "predict.line_types",
    "GraphRelation": "predict.line_types",
    "InputError": "core.errors",
    "PairScores": "metrics.ranking",
    "Predictor": "predict.predictor",
    "SceneGraph": "core.graphs",
    "Scorer": "metrics.scorer",
    "Vocabulary": "core.graphs",
    "class_weights": "losses.weighting",
    "dual_biased_loss": "losses.dual_biased",
    "load_plugin": "core.plugins",
    "predict_video": "video.prediction",
    "tail_mask": "core.long_tail",
    "to_networkx": "formats.networkx_graph",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
