"""Named changes to a config, as in `--config vrd:vctree,sgcls,plain`."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from dbiased_jax.errors import InputError
from dbiased_jax.graphs import TASKS

ENCODERS = ("motifs", "vctree", "transformer", "sg", "mlp")

Changes = Mapping[str, Any]
"""Values by dotted field name."""

_PAPER_DECODING = {"evaluate.join": False, "evaluate.auto_balance": False}
_SINGLE = {**_PAPER_DECODING, "loss.method": "single"}
_PLAIN = {**_SINGLE, "loss.weighting": "none"}
VARIANTS: dict[str, Changes] = {
    # A small Motifs network with the paper's decoding, and none of the later gains of the defaults.
    "classic": {
        **_PAPER_DECODING,
        "data.every_relation": False,
        "data.background_share": 1.0,
        "model.encoder": "motifs",
        "model.hidden": 64,
        "model.pair_width": 256,
        "model.pair_dropout": 0.0,
        "model.layout_noise": 0.0,
        "optimizer.name": "adamw",
        "optimizer.learning_rate": 0.004,
        "optimizer.weight_decay": 0.1,
        "optimizer.sam_radius": 0.0,
        "train.least_steps": 600,
        "evaluate.balance_per_image": False,
    },
    **{task: {"task": task} for task in TASKS},
    **{encoder: {"model.encoder": encoder} for encoder in ENCODERS},
    **{weighting: {"loss.weighting": weighting} for weighting in ("if", "isf", "ief")},
    "single": _SINGLE,
    "plain": _PLAIN,
    "no_kl": {"loss.kl_weight": 0.0},
    "hard_r": {"loss.regularizer": "hard"},
    "hard_r_logits": {"loss.regularizer": "hard_logits"},
    "tail_r": {"loss.regularizer": "tail"},
    "tde": {"loss.method": "tde", "loss.weighting": "none"},
    "cogtree": {"loss.method": "cogtree", "loss.weighting": "ief"},
    "resampling": {**_PLAIN, "data.resample": True},
    "logit_adjustment": {**_PLAIN, "evaluate.logit_adjustment": 0.5},
}


def change(config: ConfigDict, changes: Changes) -> ConfigDict:
    config.update_from_flattened_dict(dict(changes))
    return config


def vary(config: ConfigDict, names: str, extras: Mapping[str, Changes] | None = None) -> ConfigDict:
    """Applies the comma-separated variants in turn. `extras` adds to those above, and may name new ones."""
    extras = extras or {}
    for name in filter(None, map(str.strip, names.split(","))):
        if name not in VARIANTS and name not in extras:
            raise InputError(f"unknown variant {name!r}. Choose from {', '.join({**VARIANTS, **extras})}.")
        change(config, {**VARIANTS.get(name, {}), **extras.get(name, {})})
    return config
