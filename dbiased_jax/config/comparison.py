"""How one config differs from another: from a stored run's, or from the paper's."""

from collections.abc import Collection
from pathlib import Path

from ml_collections import ConfigDict

from dbiased_jax.config import parts, paths
from dbiased_jax.config.fields import LENGTH
from dbiased_jax.config.values import flat
from dbiased_jax.core.field_types import Role

# Nothing derives these, so there None is a setting of its own.
_MAY_BE_NONE = ("data.max_detections", "evaluate.balance")


def differences(
    stored: ConfigDict, workdir: Path, asked: ConfigDict, found: Collection[str]
) -> dict[str, str]:
    """Both values of each field that makes another run. The run filled in those in `found` itself."""
    there, here = flat(stored) | paths.source_names(stored, workdir), flat(asked) | paths.source_names(asked)
    return {
        name: f"{name}: {there[name]!r} there, {here[name]!r} here"
        for name, field in sorted(parts.used_fields(stored).items())
        if here[name] != there[name]
        and (here[name] is not None or name in _MAY_BE_NONE)
        and not (field.has(Role.FREE) or name in LENGTH or name in found)
    }


def from_paper(config: ConfigDict) -> str:
    """One line. Sizes, rates and the like are only counted."""
    fields = parts.used_fields(config)
    papers = {name: field.default for name, field in fields.items()} | {"evaluate.decoding": "plain"}
    changed = [name for name in fields if config[name] != papers[name] and not fields[name].has(Role.FREE)]
    in_method = [f"{name}={config[name]}" for name in changed if not fields[name].has(Role.DETAIL)]
    details = f"{len(changed) - len(in_method)} sizes, rates and settings for the data"
    if not in_method:
        return f"This is the paper's method, with its own values for {details}."
    return f"Differs from the paper's method in {', '.join(in_method)}; and in {details}."
