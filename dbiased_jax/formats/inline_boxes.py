"""For formats whose relations spell out both boxes, and which have no list of objects."""

from collections.abc import Iterable

from dbiased_jax.files.typed_json import Box

End = tuple[int, Box]
"""A class id and a box."""


def merge(rows: Iterable[tuple[End, End, int]]) -> tuple[list[int], list[Box], list[tuple[int, int, int]]]:
    """Labels, boxes and relations of an image's (subject, object, predicate) rows. Equal ends are merged."""
    positions: dict[End, int] = {}
    relations = [
        (
            positions.setdefault(subject, len(positions)),
            positions.setdefault(object_, len(positions)),
            predicate,
        )
        for subject, object_, predicate in rows
    ]
    return [label for label, _ in positions], [box for _, box in positions], relations
