"""A config as a `ConfigDict`, and as typed values by dotted name."""

import typing
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from ml_collections import ConfigDict, FieldReference

from dbiased_jax.config.parts import all_fields
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.field_types import Role
from dbiased_jax.files.local_paths import local_path
from dbiased_jax.formats.names import suggestion

Changes = Mapping[str, Any]
"""Values by dotted field name."""


def paper_config() -> ConfigDict:
    """Motifs with DBiased-P in PredCls, as the paper trains it."""
    tree: dict[str, Any] = {}
    for name, (kind, default) in all_fields().items():
        section, _, key = name.rpartition(".")
        # A flag is parsed by the type of its field, which None would not tell.
        kinds = set(_plain_types(kind))
        value = FieldReference(default, (kinds - {type(None)}).pop()) if type(None) in kinds else default
        (tree.setdefault(section, {}) if section else tree)[key] = value
    return ConfigDict(tree).lock()


def change(config: ConfigDict, changes: Changes, where: str = "") -> ConfigDict:
    """Refuses an unknown field, and a value outside its field's type or range."""
    fields, prefix = all_fields(), f"{where}: " * bool(where)
    for name, value in changes.items():
        if name not in fields:
            raise InputError(f"{prefix}there is no config field {name!r}.{suggestion(name, fields)}")
        try:
            config.update_from_flattened_dict({name: msgspec.convert(value, fields[name].kind)})
        except msgspec.ValidationError as error:
            choices = ", ".join(_choices(fields[name].kind))
            remedy = f"Choose from {choices}" if choices else error
            raise InputError(f"{prefix}config.{name} is {value!r}. {remedy}.") from None
        if name == "data.path" or fields[name].has(Role.SOURCE):
            for path in [value] if isinstance(value, str) else value:
                local_path(path, f"config.{name}")
    return config


def flat(section: ConfigDict | Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Values by dotted name."""
    values: dict[str, Any] = {}
    for key, value in section.items():
        is_section = isinstance(value, ConfigDict | Mapping)
        values |= flat(value, f"{prefix}{key}.") if is_section else {prefix + key: value}
    return values


def _leaves(kind: Any) -> Iterator[Any]:
    """The alternatives of an annotation: types, and the values of a `Literal`."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (None, tuple):
        yield origin or kind
    else:
        for argument in arguments[:1] if origin is typing.Annotated else arguments:
            yield from _leaves(argument)


def _plain_types(kind: Any) -> Iterator[type]:
    return (leaf if isinstance(leaf, type) else type(leaf) for leaf in _leaves(kind))


def _choices(kind: Any) -> Iterator[str]:
    return (leaf for leaf in _leaves(kind) if isinstance(leaf, str))
