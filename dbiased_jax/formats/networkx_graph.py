"""A graph line as a networkx graph."""

import numbers
from collections.abc import Mapping
from typing import Any

import networkx

from dbiased_jax.core.errors import InputError
from dbiased_jax.formats.line_parts import image_fields, names_of, relation_fields


def to_networkx(line: Mapping[str, Any]) -> networkx.MultiDiGraph:
    """The nodes are the objects' names, and an edge's key is its relation's position in the line.

    All other fields of the objects, the relations and the image become attributes.
    """
    _check(line)
    names = names_of(line)
    graph = networkx.MultiDiGraph()
    graph.graph.update(image_fields(line))
    graph.add_nodes_from(
        (name, {**entry, "name": name}) for name, entry in zip(names, line["objects"], strict=True)
    )
    graph.add_edges_from(
        (names[relation["subject"]], names[relation["object"]], position, relation_fields(relation))
        for position, relation in enumerate(line.get("relations", ()))
    )
    return graph


def _check(line: Any) -> None:
    if not isinstance(line, Mapping) or not isinstance(line.get("objects"), list | tuple):
        raise InputError('to_networkx takes one graph line: a dict with a list of "objects".')
    where, count = f"image {line.get('id')!r}", len(line["objects"])
    for position, entry in enumerate(line["objects"]):
        if not isinstance(entry, Mapping) or not isinstance(entry.get("label"), str):
            raise InputError(f'{where}, objects[{position}]: give a dict with a "label".')
    if not isinstance(relations := line.get("relations", ()), list | tuple):
        raise InputError(f"{where}, relations: give a list, which may be empty.")
    for position, relation in enumerate(relations):
        is_triplet = isinstance(relation, Mapping) and "predicate" in relation
        ends = (relation.get("subject"), relation.get("object")) if is_triplet else (None,)
        if not all(isinstance(end, numbers.Integral) and int(end) in range(count) for end in ends):
            raise InputError(
                f'{where}, relations[{position}]: give a dict with a "predicate", and with "subject" and '
                f'"object" as positions among the {count} objects, from 0.'
            )
