"""Refuses a config that cannot work, before any work starts."""

import operator

from ml_collections import ConfigDict

from dbiased_jax.config.variants import ENCODERS
from dbiased_jax.errors import InputError
from dbiased_jax.graphs import TASKS
from dbiased_jax.long_tail import REGULARIZERS, WEIGHTINGS

_CHOICES = {
    "task": TASKS,
    "model.encoder": ENCODERS,
    "loss.method": ("dbiased", "single", "tde", "cogtree"),
    "loss.weighting": WEIGHTINGS,
    "loss.regularizer": REGULARIZERS,
    "optimizer.name": ("muon", "adamw", "sgd"),
    "optimizer.schedule": ("cosine", "constant", "plateau"),
    "train.keep": ("best", "latest"),
}
_MAY_BE_ZERO = {
    "seed",
    "data.generated_images",
    "model.layout_noise",
    "loss.tail_threshold",
    "loss.kl_weight",
    "loss.kl_background_pair_weight",
    "optimizer.weight_decay",
    "optimizer.sam_radius",
    "optimizer.warmup_steps",
    "evaluate.logit_adjustment",
    "evaluate.balance",
}
_FRACTIONS = {"data.resample_drop", "model.dropout", "model.pair_dropout", "loss.beta", "optimizer.momentum"}
_MAX_NUMBER = 2**31 - 1


def check(config: ConfigDict) -> None:
    for field, choices in _CHOICES.items():
        value = operator.attrgetter(field)(config)
        if value not in choices and (field, value) != ("model.encoder", None):
            raise InputError(f"config.{field} is {value!r}. Choose from {', '.join(choices)}.")
    _check_numbers(config)
    model, loss = config.model, config.loss
    if model.encoder in ("transformer", "sg") and model.hidden % model.heads:
        raise InputError(f"config.model.hidden ({model.hidden}) must be a multiple of heads ({model.heads}).")
    if model.union_hidden % model.union_groups or model.pair_width % model.union_groups:
        raise InputError("config.model.union_groups must divide both union_hidden and pair_width.")
    if model.encoder == "vctree" and model.hidden % 2:
        raise InputError("config.model.hidden must be even for vctree, whose two passes share it.")
    if loss.method == "tde" and model.encoder in ("transformer", "sg"):
        raise InputError("TDE is defined for the motifs, vctree and mlp encoders only.")
    if loss.method == "tde" and loss.weighting != "none":
        raise InputError(
            "TDE trains without weights. Set config.loss.weighting=none, or use the tde variant."
        )
    if loss.method == "cogtree" and not (loss.cogtree or loss.cogtree_run):
        raise InputError(
            "the CogTree loss needs a hierarchy. Train the plain variant first, "
            "and name its folder with --config.loss.cogtree_run."
        )
    if config.optimizer.schedule == "plateau" and config.data.train_on_validation:
        raise InputError("the plateau schedule needs validation images. Turn data.train_on_validation off.")
    for field in ("data.flip_swaps", "loss.counts"):
        if not all(isinstance(pair, tuple) and len(pair) == 2 for pair in operator.attrgetter(field)(config)):
            raise InputError(f"config.{field} must be a tuple of pairs, as in ((first, second),).")


def check_decoding(config: ConfigDict) -> None:
    """For a new run. A stored one opens whatever these fields hold."""
    if config.evaluate.balance is None:
        return
    if config.evaluate.balance > 1:
        raise InputError(f"config.evaluate.balance is {config.evaluate.balance}; it must be from 0 to 1.")
    if config.loss.method in ("tde", "cogtree") or config.data.resample or config.evaluate.logit_adjustment:
        raise InputError(
            "TDE, CogTree, resampling and logit adjustment take no balance. Leave config.evaluate.balance "
            "unset, or choose the method by its variant."
        )


def _check_numbers(section: ConfigDict, prefix: str = "") -> None:
    for key, value in section.items():
        field = prefix + key
        if isinstance(value, ConfigDict):
            _check_numbers(value, f"{field}.")
        elif isinstance(value, int | float) and not isinstance(value, bool):
            if field in _FRACTIONS:
                allowed, rule = 0 <= value < 1, "at least 0 and below 1"
            elif field == "data.background_share":
                allowed, rule = 0 < value <= 1, "above 0 and at most 1"
            elif field in _MAY_BE_ZERO:
                allowed, rule = value >= 0, f"from 0 to {_MAX_NUMBER:,}"
            else:
                allowed, rule = value > 0, f"above 0 and at most {_MAX_NUMBER:,}"
            if not allowed or value > _MAX_NUMBER:
                raise InputError(f"config.{field} is {value}; it must be {rule}.")
