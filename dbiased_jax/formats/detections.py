"""Boxes from another detector, as graph lines or as COCO results."""

from pathlib import Path

from dbiased_jax.formats import graph_lines
from dbiased_jax.graphs import GraphSet, SceneGraph


def read(path: Path, graph_set: GraphSet) -> tuple[tuple[str, ...], dict[str, SceneGraph]]:
    """The detector's class names, in which label i is entry i - 1, and its boxes by the set's image ids."""
    found = graph_lines.read(path)
    return found.vocabulary.objects, {graph.id: graph for graph in found.graphs}
