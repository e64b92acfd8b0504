"""Config fields that runs of an earlier release lack."""

from collections.abc import Mapping
from typing import Any

_BEFORE_THEY_EXISTED: dict[str, object] = {
    "data.every_relation": False,
    "data.background_share": 1.0,
    "model.pair_dropout": 0.0,
    "model.layout_noise": 0.0,
    "optimizer.sam_radius": 0.0,
    "train.least_steps": 600,
    "evaluate.join": False,
    "evaluate.auto_balance": False,
    "evaluate.balance_per_image": False,
}
"""For each later field whose default changes a model: the value that older runs had in effect."""


def completed(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A run that was stored before a field existed behaves as it did then, whatever today's default is."""
    return {
        **stored,
        **{field: value for field, value in _BEFORE_THEY_EXISTED.items() if field not in stored},
    }
