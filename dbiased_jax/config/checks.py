"""Refuses a config that cannot work, before any work starts."""

from collections.abc import Collection

from ml_collections import ConfigDict

from dbiased_jax.config import parts
from dbiased_jax.core.errors import InputError
from dbiased_jax.methods.base import Method


def check(config: ConfigDict) -> None:
    """Each part checks its own settings as it is built."""
    method, evaluate = parts.build_method(config), config.evaluate
    if config.model.encoder is not None:
        parts.build_model(config, method)
    elif config.model.pair_network:
        parts.PAIR_NETWORKS[config.model.pair_network]
    _check_sharing(config, method)
    if config.optimizer.schedule == "plateau" and config.data.train_on_validation:
        raise InputError("the plateau schedule needs validation images. Turn data.train_on_validation off.")
    if evaluate.decoding == "balance" and evaluate.balance is None:
        raise InputError("config.evaluate.decoding is 'balance'. Give its value in config.evaluate.balance.")
    if evaluate.decoding == "logit_adjustment" and not evaluate.logit_adjustment:
        raise InputError("logit adjustment needs a power above 0 in config.evaluate.logit_adjustment.")
    if evaluate.decoding in ("balance", "best_balance") and not method.has_posterior:
        raise InputError(
            f"{no_balance_reason(config)}. Leave config.evaluate.balance and config.evaluate.decoding unset."
        )


def _check_sharing(config: ConfigDict, method: Method) -> None:
    """Several sets, and names as text, need a model in which only the ends know classes and predicates."""
    if not (config.data.other_paths or config.model.text_names):
        return
    obstacles = {
        "--config.task=predcls": config.task != "predcls",
        "--config.model.frequency_bias=false": config.model.frequency_bias,
        f"another method than {config.loss.method}": not method.takes_any_names,
        "--config.model.word_vectors=": config.model.text_names and config.model.word_vectors,
    }
    if needed := [remedy for remedy, applies in obstacles.items() if applies]:
        what = "training on several sets" if config.data.other_paths else "config.model.text_names"
        raise InputError(f"{what} needs {' and '.join(needed)}.")


def refuse_idle_flags(config: ConfigDict, flagged: Collection[str]) -> None:
    """A flag for a method or a plug-in that the run does not use shows that the user meant another run."""
    idle = set(flagged) - parts.used_fields(config).keys()
    for registry in parts.REGISTRIES:
        for name, part in registry.items():
            fields = sorted(idle & parts.settings_of(part).keys())
            if fields and (registry is parts.METHODS or not registry.is_built_in(name)):
                raise InputError(
                    f"config.{fields[0]} is a setting of the {registry.kind} {name}, which this run does not "
                    f"use. Choose that {registry.kind} in --config, or leave the flag out."
                )


def no_balance_reason(config: ConfigDict) -> str:
    cause = "resampling" if config.data.resample else f"the method {config.loss.method}"
    return f"{cause} leaves no probabilities to recover, so it takes no balance and has no frontier"


def choose_decoding(config: ConfigDict) -> None:
    """Fills in `evaluate.decoding` from the setting that is given for it."""
    evaluate = config.evaluate
    if evaluate.decoding is not None:
        return
    if evaluate.balance is not None and evaluate.logit_adjustment:
        raise InputError(
            "config.evaluate has both a balance and a logit_adjustment. "
            "Choose one of them with config.evaluate.decoding."
        )
    asked = {
        "balance": evaluate.balance is not None,
        "logit_adjustment": evaluate.logit_adjustment,
        "best_balance": evaluate.auto_balance and parts.build_method(config).has_posterior,
    }
    evaluate.decoding = next((decoding for decoding, is_asked in asked.items() if is_asked), "plain")
