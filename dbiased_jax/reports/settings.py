"""Tells methods apart by their configs, and names them by the differences."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from dbiased_jax.formats import later_fields

Settings = dict[str, str]
"""Values as text, by config field."""

_NO_PART_OF_THE_METHOD = ("seed", "data.path", "train.checkpoint_every", "evaluate.batch_size")
# These usually follow from another field, which then makes the better label.
_DERIVED = ("train.validate_every", "optimizer.warmup_steps", "data.shapes", "loss.cogtree_run")
_LEADING = ("model.encoder", "loss.method", "loss.weighting")
_FIELDS_IN_FULL, _MOST_FIELDS = 3, 5
_LONGEST_VALUE = 40
"""In a label, a longer one goes by the number of the first row that has it."""
_UNSET = "unset"


def settings_of(config: dict[str, Any]) -> Settings:
    """What the runs of one method share."""
    config = later_fields.completed(config)
    settings = {field: value for field, value in config.items() if field not in _NO_PART_OF_THE_METHOD}
    if settings.get("model.word_vectors"):
        settings["model.word_vectors"] = PurePath(settings["model.word_vectors"]).name
    # Each seed may have an earlier run of its own, and a hierarchy from it.
    if settings.get("loss.cogtree_run"):
        settings |= {"loss.cogtree_run": "a run", "loss.cogtree": ""}
    if settings.get("train.warm_start"):
        settings["train.warm_start"] = "a run"
    # Unset fields are left out, as a run of an earlier release may lack them.
    return {field: text for field, value in settings.items() if (text := _text(value)) != _UNSET}


def differing_fields(methods: Sequence[Settings]) -> list[str]:
    fields = dict.fromkeys([*_LEADING, *(field for settings in methods for field in settings)])
    return [field for field in fields if len(set(values_of(field, methods))) > 1]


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
        for own, value in zip(parts, values, strict=True):
            if value != usual:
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
