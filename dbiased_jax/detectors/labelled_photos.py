"""The photos of a set, with their annotations."""

from pathlib import Path

from dbiased_jax import photos
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import GraphSet, SceneGraph


class LabelledPhotos:
    def __init__(self, graph_set: GraphSet, folder: Path) -> None:
        self.graphs, self.classes, self._folder = graph_set.graphs, graph_set.vocabulary.objects, folder
        if missing := [graph for graph in self.graphs if not self.path(graph).is_file()]:
            raise InputError(
                f"{folder} lacks {len(missing):,} of the photos, such as {self.path(missing[0])}. "
                "Add them, or remove those images from the annotations."
            )

    def path(self, graph: SceneGraph) -> Path:
        return self._folder / (graph.photo or graph.id)

    def load(self, graph: SceneGraph) -> photos.Photo:
        return photos.load(self.path(graph), graph.ignore_exif)
