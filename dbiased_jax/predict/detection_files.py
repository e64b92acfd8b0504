"""Another detector's files as inputs of `predict`: YOLO text and COCO results."""

import collections
import dataclasses
import functools
import logging
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np

from dbiased_jax import photos
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import GraphSet, SceneGraph
from dbiased_jax.formats import detections, graph_lines, yolo_text
from dbiased_jax.formats.photo_folder import PhotoFolder
from dbiased_jax.formats.validation import refuse_fractions
from dbiased_jax.formats.yolo_columns import Columns
from dbiased_jax.predict.given_images import photo_id
from dbiased_jax.predict.predictor import Predictor

logger = logging.getLogger(__name__)

Found = Iterator[tuple[SceneGraph, Path | None]]
"""Each image's objects, and its photo."""


class DetectionFiles:
    def __init__(
        self,
        predictor: Predictor,
        photo_folder: Path | None = None,
        columns: Columns | None = None,
        size: tuple[int, int] | None = None,
    ) -> None:
        """`size` is for YOLO text without photos."""
        self._predictor, self._root, self._columns, self._size = predictor, photo_folder, columns, size
        self._names, self._folder = predictor.class_names, functools.cache(PhotoFolder)
        self.files: list[Path] = []
        """Those that were read, which no output may replace."""

    def holds(self, path: Path) -> bool:
        """Text beside photos may be captions, so it counts only where the class names are known."""
        if not path.is_dir():
            return yolo_text.is_file(path) or (path.suffix.lower() == ".json" and detections.is_list(path))
        if not (texts := yolo_text.files(path)):
            return False
        if self._names or self._columns or yolo_text.names_file(path):
            return True
        return not self._folder(path).paths and any(map(yolo_text.holds_rows, texts.values()))

    def read(self, path: Path) -> Found:
        is_yolo = path.is_dir() or yolo_text.is_file(path)
        graph_set, paths = self._yolo(path) if is_yolo else self._coco(path)
        refuse_fractions(graph_set.graphs, path)
        for graph in graph_set.graphs:
            record = graph_lines.to_record(graph, graph_set.vocabulary)
            yield self._predictor.given_graph(record, f"{path}, "), paths.get(graph.id)

    def _yolo(self, source: Path) -> tuple[GraphSet, dict[str, Path]]:
        folder, texts = self._folder(self._root or _usual_photo_folder(source)), yolo_text.files(source)
        self.files += filter(None, [*texts.values(), yolo_text.names_file(source)])
        paths: dict[str, Path] = {}
        passed_over = []

        def place(name: PurePosixPath, path: Path) -> tuple[str, tuple[int, int]] | None:
            if photo := yolo_text.photo_of(name, folder):
                paths[image_id := photo_id(Path(photo))] = folder.root / photo
                return image_id, photos.upright_size(folder.root / photo)
            if source.is_dir() and not yolo_text.holds_rows(path):
                passed_over.append(name)
                return None
            if self._size is None:
                raise InputError(
                    f"{path}: {folder.root} holds no photo of this name, and YOLO's fractions need "
                    "its size. Name the photos' folder with --photos, or give --image-size WIDTH HEIGHT."
                )
            return photo_id(Path(name.with_suffix(""))), self._size

        graph_set = yolo_text.read(
            source, place, self._names, self._columns, self._predictor.given_vocabulary
        )
        if passed_over:
            logger.warning(
                "%s: skipped %d other texts, such as %s.", source, len(passed_over), passed_over[0]
            )
        if not source.is_dir():
            return graph_set, paths
        if not graph_set.graphs:
            raise InputError(f"{source} holds no YOLO text. For photos alone, name their own folder.")
        # YOLO writes no file for an image in which it finds nothing.
        others = {photo_id(Path(name)): folder.root / name for name in folder.paths} if paths else {}
        empty = [_without_objects(image_id) for image_id in others if image_id not in paths]
        logger.info("%s is read as YOLO text. %d photos have no file, and so no objects.", source, len(empty))
        order = collections.defaultdict(int, {image_id: index for index, image_id in enumerate(others)})
        graphs = sorted(graph_set.graphs + empty, key=lambda graph: order[graph.id] if empty else 0)
        return dataclasses.replace(graph_set, graphs=graphs), others | paths

    def _coco(self, path: Path) -> tuple[GraphSet, dict[str, Path]]:
        no_images = GraphSet(self._predictor.given_vocabulary, [])
        graph_set = detections.read_coco_results(path, no_images, self._names)
        if not graph_set.graphs:
            raise InputError(f"{path}: holds no detections.")
        if self._root is None:
            return graph_set, {}
        folder = self._folder(self._root)
        names = {graph.id: folder.find(graph.photo or graph.id) for graph in graph_set.graphs}
        # COCO's own photo of image 139 is 000000000139.jpg.
        padded = collections.defaultdict(list)
        for photo in folder.paths:
            padded[photo.stem.lstrip("0") or "0"].append(str(photo))
        for image_id, name in names.items():
            if name is None and len(padded[image_id]) == 1:
                names[image_id] = padded[image_id][0]
        graphs = [
            dataclasses.replace(graph, photo=names[graph.id] or graph.photo) for graph in graph_set.graphs
        ]
        paths = {graph.id: folder.root / (graph.photo or graph.id) for graph in graphs}
        return dataclasses.replace(graph_set, graphs=graphs), paths


def _usual_photo_folder(source: Path) -> Path:
    """The `images` that goes with a `labels`, or else the text's own folder."""
    folder = source if source.is_dir() else source.parent
    whole = folder.resolve()
    for labels in (whole, whole.parent):
        images = labels.parent / "images" / whole.relative_to(labels)
        if labels.name == "labels" and images.is_dir():
            return images
    return folder


def _without_objects(image_id: str) -> SceneGraph:
    return SceneGraph(
        image_id, np.zeros((0, 4), np.float32), np.zeros(0, np.int32), np.zeros((0, 3), np.int32)
    )
