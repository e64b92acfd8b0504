"""Named changes to a config, as in `--config vrd:vctree,sgcls,plain`."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from dbiased_jax.errors import InputError
from dbiased_jax.graphs import TASKS

ENCODERS = ("motifs", "vctree", "transformer", "sg", "mlp")

Changes = Mapping[str, Any]
"""Values by dotted field name."""

_NO_BALANCE = {"evaluate.balance": None, "evaluate.auto_balance": False}
_PAPER_DECODING = {**_NO_BALANCE, "evaluate.join": False}
_SINGLE = {**_PAPER_DECODING, "loss.method": "single"}
_PLAIN = {**_SINGLE, "loss.weighting": "none"}
_DUAL = {"loss.method": "dbiased"}
VARIANTS: dict[str, Changes] = {
    "classic": {},
    **{task: {"task": task} for task in TASKS},
    **{encoder: {"model.encoder": encoder} for encoder in ENCODERS},
    **{weighting: {"loss.weighting": weighting} for weighting in ("if", "isf", "ief")},
    "single": _SINGLE,
    "plain": _PLAIN,
    "no_kl": {**_DUAL, "loss.kl_weight": 0.0, "loss.regularizer": "head"},
    "hard_r": {**_DUAL, "loss.regularizer": "hard"},
    "hard_r_logits": {**_DUAL, "loss.regularizer": "hard_logits"},
    "tail_r": {**_DUAL, "loss.regularizer": "tail"},
    "tde": {"loss.method": "tde", "loss.weighting": "none", "evaluate.balance": None},
    "cogtree": {"loss.method": "cogtree", "evaluate.balance": None},
    "resampling": {**_PLAIN, "data.resample": True},
    "logit_adjustment": {**_PLAIN, "evaluate.logit_adjustment": 0.5},
}
"""What each name promises. Two variants that promise different values for a field are refused."""

_STARTING_POINTS: dict[str, Changes] = {
    # A small Motifs network with the paper's decoding.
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
    "cogtree": {"loss.weighting": "ief"},
}
"""What a variant sets unless another one says otherwise."""


def change(config: ConfigDict, changes: Changes) -> ConfigDict:
    config.update_from_flattened_dict(dict(changes))
    return config


def vary(config: ConfigDict, names: str, extras: Mapping[str, Changes] | None = None) -> ConfigDict:
    """Applies comma-separated variants, in any order. `extras` adds to those above, and may name new ones."""
    extras, chosen = extras or {}, split(names)
    known = {name: {**VARIANTS.get(name, {}), **extras.get(name, {})} for name in {**VARIANTS, **extras}}
    if unknown := [name for name in chosen if name not in known]:
        raise InputError(f"unknown variant {unknown[0]!r}. Choose from {', '.join(known)}.")
    for one, other in itertools.combinations(chosen, 2):
        if field := _clash(known[one], known[other]):
            raise InputError(
                f"the variants {one} and {other} clash: {field} is {known[one][field]!r} in the first, and "
                f"{known[other][field]!r} in the second. Leave one out, or set the field with a flag."
            )
    for table in (_STARTING_POINTS, known):
        for name in chosen:
            change(config, table.get(name, {}))
    return config


def split(names: str) -> list[str]:
    return list(filter(None, map(str.strip, names.split(","))))


def compatible(names: Sequence[str], winners: Sequence[str]) -> list[str]:
    """Those of `names` that clash with none of `winners`."""
    return [
        name
        for name in names
        if not any(_clash(VARIANTS.get(name, {}), VARIANTS.get(winner, {})) for winner in winners)
    ]


def _clash(one: Changes, other: Changes) -> str | None:
    return next((field for field, value in one.items() if other.get(field, value) != value), None)
