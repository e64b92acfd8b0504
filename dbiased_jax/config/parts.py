"""Ties a config to the registered parts: their settings are its fields, and it builds those that it names."""

import dataclasses
from typing import Any

from ml_collections import ConfigDict

from dbiased_jax.config.fields import SHARED_FIELDS
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.field_types import Field, own_fields
from dbiased_jax.core.registry import Registry
from dbiased_jax.methods.base import METHODS, Method
from dbiased_jax.models.blueprint import Blueprint
from dbiased_jax.models.encoders.base import ENCODERS, Encoder
from dbiased_jax.models.pair_networks.base import PAIR_NETWORKS, PairNetwork
from dbiased_jax.models.scene_graph_model import SceneGraphModel
from dbiased_jax.models.union import UnionFeatures

REGISTRIES: tuple[Registry[Any], ...] = ENCODERS, PAIR_NETWORKS, METHODS
_SECTIONS = {Encoder: "model", PairNetwork: "model", Method: "loss"}


def settings_of(part: type) -> dict[str, Field]:
    """By dotted name."""
    base = next(base for base in _SECTIONS if issubclass(part, base))
    return {f"{_SECTIONS[base]}.{name}": field for name, field in own_fields(part, base).items()}


def all_fields() -> dict[str, Field]:
    fields = dict(SHARED_FIELDS)
    for part in (part for registry in REGISTRIES for part in registry.values()):
        for name, field in settings_of(part).items():
            if (
                field.default is dataclasses.MISSING
                or fields.setdefault(name, field).default != field.default
            ):
                raise InputError(
                    f"{part.__name__}: the setting {name} needs a default, and a name that no other part "
                    "uses with another default."
                )
            if getattr(part, name.partition(".")[2]) != field.default:
                raise InputError(
                    f"{part.__name__} assigns to the inherited setting {name}, which would have no effect. "
                    "Set it in the config."
                )
    return fields


def chosen(config: ConfigDict) -> list[tuple[Registry[Any], str]]:
    """The names of the config's parts. While the encoder follows the data, it names no network."""
    model, method = config.model, (METHODS, config.loss.method)
    if model.encoder is None:
        return [method]
    pair_network = model.pair_network or ENCODERS[model.encoder].pair_network
    return [(ENCODERS, model.encoder), (PAIR_NETWORKS, pair_network), method]


def used_fields(config: ConfigDict) -> dict[str, Field]:
    """The shared fields, and the settings of the config's own parts."""
    settings = (settings_of(registry[name]).items() for registry, name in chosen(config))
    return SHARED_FIELDS | {name: field for fields in settings for name, field in fields}


def build_method(config: ConfigDict, **facts: Any) -> Method:
    """`facts` are those fields of a `Method` that follow from the data."""
    return _build(METHODS[config.loss.method], config, config=config, **facts)


def build_model(config: ConfigDict, method: Method, **facts: Any) -> SceneGraphModel:
    """`facts` are those fields of a `Blueprint` that follow from the data."""
    sizes = {name: config.model[name] for name in own_fields(Blueprint) if f"model.{name}" in SHARED_FIELDS}
    blueprint = Blueprint(task=config.task, **sizes, **facts)
    encoder, pair_network = (
        _build(registry[name], config, blueprint) for registry, name in chosen(config)[:2]
    )
    union = UnionFeatures(blueprint)
    return method.model(blueprint=blueprint, encoder=encoder, pair_network=pair_network, union=union)


def _build(part: type, config: ConfigDict, /, *arguments: Any, **facts: Any) -> Any:
    settings = {name.partition(".")[2]: config[name] for name in settings_of(part)}
    return part(*arguments, **facts, **settings)
