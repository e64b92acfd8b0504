"""Finds the annotated image that a prediction means when their ids differ, as `photos/a.jpg` and `a.jpg`."""

import collections
import posixpath
from collections.abc import Iterable
from typing import NamedTuple

from dbiased_jax import photos
from dbiased_jax.core.graphs import SceneGraph
from dbiased_jax.formats import names

SAME_PATH, SAME_STEM, OTHER_FOLDER = range(3)
"""How well two paths agree, best first. In the first two, one path may have more folders in front."""

_Path = tuple[str, ...]


class Match(NamedTuple):
    closeness: tuple[int, int]
    """Lower is closer: the kind of agreement, then minus the number of equal parts."""
    ids: list[str]
    """The annotated images that agree so well."""


class PhotoIndex:
    """An image goes by its photo's path, or by its id where it names no photo."""

    def __init__(self, graphs: Iterable[SceneGraph]) -> None:
        self._whole: dict[tuple[int, _Path], list[str]] = collections.defaultdict(list)
        self._endings: dict[tuple[int, _Path], list[str]] = collections.defaultdict(list)
        for graph in graphs:
            for kind, path in _forms(graph):
                self._whole[kind, path].append(graph.id)
                for start in range(len(path)):
                    self._endings[kind, path[start:]].append(graph.id)

    def find(self, prediction: SceneGraph) -> Match | None:
        forms = _forms(prediction)
        for kind, path in forms:
            for start in range(len(path)):
                ending = kind, path[start:]
                if ids := self._whole.get(ending) or (not start and self._endings.get(ending)):
                    return Match((kind, start - len(path)), ids)
        for kind, path in forms:
            for start in range(len(path)):
                if ids := self._endings.get((kind, path[start:])):
                    return Match((OTHER_FOLDER + kind, start - len(path)), ids)
        return None


def _forms(graph: SceneGraph) -> list[tuple[int, _Path]]:
    text = names.clean(graph.photo or graph.id).replace("\\", "/")
    *folders, name = posixpath.normpath(text).split("/")
    # What follows the dot in "frame.001" is part of the name.
    stem, extension = posixpath.splitext(name)
    stem = stem if extension.lower() in photos.EXTENSIONS else name
    return [(SAME_PATH, (*folders, name)), (SAME_STEM, (*folders, stem))]
