"""The names by which drawings and outputs tell an image's objects apart."""

import collections
import itertools
from collections.abc import Sequence


def object_names(labels: Sequence[str]) -> list[str]:
    """Distinct names for all objects of a graph: each one's label, and a number if several share it.

    A number is passed over if it would spell another object's label, as "person 2" may be one.
    """
    uses = collections.Counter(labels)
    numbers = {label: itertools.count(1) for label in uses}

    def next_name(label: str) -> str:
        return next(name for number in numbers[label] if (name := f"{label} {number}") not in uses)

    return [next_name(label) if uses[label] > 1 else label for label in labels]
