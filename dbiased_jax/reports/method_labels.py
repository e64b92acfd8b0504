"""Tells methods apart by their configs, and names them by the differences."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from dbiased_jax.config.fields import SHARED_FIELDS
from dbiased_jax.core.field_types import Role
from dbiased_jax.metrics.results import Results

Settings = dict[str, str]
"""Values as text, by config field."""

# These usually follow from another field, which then makes the better label.
_DERIVED = ("train.validate_every", "optimizer.warmup_steps", "data.shapes")
_LEADING = ("model.encoder", "loss.method", "loss.weighting")
_FIELDS_IN_FULL, _MOST_FIELDS = 3, 5
_LONGEST_VALUE = 40
"""In a label, a longer one goes by the number of the first row that has it."""
_UNSET = "unset"


def settings_of(run: Results) -> Settings:
    """What the runs of one method share."""
    settings = {}
    for name, value in ({name: field.default for name, field in SHARED_FIELDS.items()} | run.config).items():
        field = SHARED_FIELDS.get(name)
        if value and name.endswith(("_run", ".warm_start")):
            value = "a run"  # Each seed may have an earlier run of its own.
        elif field and field.has(Role.SOURCE):
            value = " + ".join(PurePath(path).name for path in ([value] if isinstance(value, str) else value))
        elif name == "seed" or name in run.found or (field and field.has(Role.FREE)):
            continue
        settings[name] = _text(value)
    return settings


def differing_fields(methods: Sequence[Settings]) -> list[str]:
    """The settings of a part count only among the methods that have that part."""
    fields = dict.fromkeys([*_LEADING, *(field for settings in methods for field in settings)])
    return [
        field for field in fields if len({settings[field] for settings in methods if field in settings}) > 1
    ]


def values_of(field: str, methods: Sequence[Settings]) -> list[str]:
    return [settings.get(field, _UNSET) for settings in methods]


def labels_of(methods: Sequence[Settings]) -> list[str]:
    """Distinct for distinct settings. Where many fields differ, a label leaves out the commonest values."""
    fields = differing_fields(methods)
    chosen = [field for field in fields if field not in _DERIVED]
    if len(set(zip(*(values_of(field, methods) for field in chosen), strict=True))) < len(methods):
        chosen = fields
    if not chosen:
        return [", ".join(methods[0][field] for field in _LEADING if field in methods[0])]
    short_names = Counter(field.rpartition(".")[2] for field in chosen)
    parts: list[list[str]] = [[] for _ in methods]
    for field in chosen:
        values, short_name = values_of(field, methods), field.rpartition(".")[2]
        name = short_name if short_names[short_name] == 1 else field
        is_in_full = len(chosen) <= _FIELDS_IN_FULL or field == chosen[0]
        usual = None if is_in_full else Counter(values).most_common(1)[0][0]
        for own, value, settings in zip(parts, values, methods, strict=True):
            if value != usual and field in settings:
                shown = value if len(value) <= _LONGEST_VALUE else f"#{values.index(value) + 1}"
                own.append(f"{name}={shown}")
    # The page lists every setting, so a label need only differ from the others.
    short = [_shortened(own) for own in parts]
    return short if len(set(short)) == len(short) else [", ".join(own) for own in parts]


def _shortened(parts: Sequence[str]) -> str:
    if len(parts) <= _MOST_FIELDS:
        return ", ".join(parts)
    return f"{', '.join(parts[:_FIELDS_IN_FULL])} and {len(parts) - _FIELDS_IN_FULL} more"


def _text(value: Any) -> str:
    if value is None or value == "":
        return _UNSET
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
