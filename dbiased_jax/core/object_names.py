"""The names by which drawings and outputs tell an image's objects apart."""

import collections
import itertools
from collections.abc import Mapping, Sequence
from typing import Any


def object_names(labels: Sequence[str], own: Sequence[Mapping[str, Any]] = ()) -> list[str]:
    """Distinct names for all objects of a graph: each one's label, and a number if several share it.

    A number is passed over if it would spell another object's label, as "person 2" may be one.
    A "name" among an object's `own` fields is kept, even if another object has it too.
    """
    given = {
        row: name for row, fields in enumerate(own) if isinstance(name := fields.get("name"), str) and name
    }
    uses = collections.Counter(given.get(row, label) for row, label in enumerate(labels))
    numbers = {label: itertools.count(1) for label in uses}

    def next_name(label: str) -> str:
        return next(name for number in numbers[label] if (name := f"{label} {number}") not in uses)

    return [
        given.get(row) or (next_name(label) if uses[label] > 1 else label) for row, label in enumerate(labels)
    ]
