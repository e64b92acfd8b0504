"""Named changes to a config, as in `--config vrd:vctree,sgcls,plain`."""

import itertools
from collections.abc import Mapping, Sequence

from ml_collections import ConfigDict

from dbiased_jax.config.defaults import RECIPE
from dbiased_jax.config.fields import SHARED_FIELDS
from dbiased_jax.config.parts import ENCODERS, METHODS, used_fields
from dbiased_jax.config.values import Changes, change
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import TASKS
from dbiased_jax.methods.single import Single

_PLAIN = {**Single.promises, "loss.method": "single", "loss.weighting": "none"}
_BASELINES_AND_ABLATIONS: dict[str, Changes] = {
    "plain": _PLAIN,
    "resampling": {**_PLAIN, "data.resample": True},
    "logit_adjustment": {**_PLAIN, "evaluate.logit_adjustment": 0.5},
    "no_kl": {"loss.kl_weight": 0.0, "loss.regularizer": "head"},
    "hard_r": {"loss.regularizer": "hard"},
    "hard_r_logits": {"loss.regularizer": "hard_logits"},
    "tail_r": {"loss.regularizer": "tail"},
}
_CLASSIC = {
    **{name: SHARED_FIELDS[name].default for name in (*RECIPE, "evaluate.decoding", "evaluate.balance")},
    "model.hidden": 64,
    "model.pair_width": 256,
    "optimizer.name": "adamw",
    "optimizer.learning_rate": 0.004,
    "optimizer.weight_decay": 0.1,
}
"""A small Motifs network with the paper's decoding, and none of our recipe."""


def promises() -> dict[str, Changes]:
    """What each variant's name stands for. Two that promise different values for a field are refused."""
    return {
        "classic": {},
        **{task: {"task": task} for task in TASKS},
        **{name: {"model.encoder": name} for name in ENCODERS},
        **{name: {"loss.weighting": name} for name in ("if", "isf", "ief")},
        **{name: {"loss.method": name, **method.promises} for name, method in METHODS.items()},
        **_BASELINES_AND_ABLATIONS,
    }


def vary(config: ConfigDict, names: str, extras: Mapping[str, Changes] | None = None) -> ConfigDict:
    """Applies comma-separated variants, in any order. `extras` adds to those above, and may name new ones."""
    known, chosen = promises(), split(names)
    known |= {name: {**known.get(name, {}), **changes} for name, changes in (extras or {}).items()}
    if unknown := [name for name in chosen if name not in known]:
        raise InputError(f"unknown variant {unknown[0]!r}. Choose from {', '.join(known)}.")
    for one, other in itertools.combinations(chosen, 2):
        if field := _clash(known[one], known[other]):
            raise InputError(
                f"the variants {one} and {other} clash: {field} is {known[one][field]!r} in the first, and "
                f"{known[other][field]!r} in the second. Leave one out, or set the field with a flag."
            )
    suggestions = {"classic": _CLASSIC, **{name: method.suggests for name, method in METHODS.items()}}
    for table in (suggestions, known):
        for name in chosen:
            change(config, table.get(name, {}))
    for name in chosen:
        if idle := [field for field in known[name] if field not in used_fields(config)]:
            raise InputError(
                f"the variant {name} sets {idle[0]}, which neither the method {config.loss.method} nor its "
                "network has. Leave it out."
            )
    return config


def split(names: str) -> list[str]:
    return list(filter(None, map(str.strip, names.split(","))))


def compatible(names: Sequence[str], winners: Sequence[str]) -> list[str]:
    """Those of `names` that clash with none of `winners`."""
    known = promises()
    return [
        name for name in names if not any(_clash(known.get(name, {}), known.get(one, {})) for one in winners)
    ]


def fields_in_effect(config: ConfigDict) -> set[str]:
    """Those of the variants that the config is."""
    kept = (
        fields
        for fields in promises().values()
        if all(value in (None, config[name]) for name, value in fields.items())
    )
    return {name for fields in kept for name in fields}


def _clash(one: Changes, other: Changes) -> str | None:
    return next((field for field, value in one.items() if other.get(field, value) != value), None)
