"""Scene graphs from photos or boxes, with a trained run or with the bundled model."""

import collections
import dataclasses
import functools
import itertools
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from PIL import Image

from dbiased_jax import photos
from dbiased_jax.batching.packing import pack
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import SceneGraph
from dbiased_jax.datasets.records import Example
from dbiased_jax.files import input_guard
from dbiased_jax.files.local_paths import local_detector, local_path
from dbiased_jax.formats import graph_lines
from dbiased_jax.formats.validation import refuse_fractions
from dbiased_jax.inference import forward
from dbiased_jax.inference.decoding import Decoding
from dbiased_jax.inference.engine import Engine
from dbiased_jax.metrics.frontier import Balance
from dbiased_jax.predict.graph_selection import SCORABLE, Selection, drop_weak_objects
from dbiased_jax.predict.model_input import Perception
from dbiased_jax.runs.run import Run
from dbiased_jax.runs.stored_weights import load_variables

logger = logging.getLogger(__name__)

BUNDLED_MODEL = Path(__file__).parents[1] / "bundled_model"
MIN_OBJECT_SCORE = 0.8

PathLike = str | os.PathLike[str]


def photo_id(path: Path) -> str:
    """A file's name need not be valid text, and an id must."""
    return os.fsencode(path.as_posix()).decode(errors="backslashreplace")


class Request(NamedTuple):
    example: Example
    given: SceneGraph | None = None
    """The user's own boxes, which come back as they were. None where a detector found them."""
    photo: Path | None = None


class Prediction(NamedTuple):
    request: Request
    graph: SceneGraph
    rows: np.ndarray
    """Each object's position among the boxes that the model saw."""


class Predictor:
    """Call it with a photo, with labelled boxes, or with both.

    Args:
        workdir: A run folder or an export. By default, the bundled model trained on VRD.
        detector: "detr", a folder with its files, or a Faster R-CNN's checkpoint. It is loaded on first use.
        balance: From 0, the likeliest predicates, to 1, the best mean recall; or "auto", the value that
            was best on validation. By default, 0 in graphs for reading, and the run's own in the others.
        min_score: A detected object needs this score, or in SGCls and SGDet a relation, to be listed.
    """

    def __init__(
        self,
        workdir: PathLike | None = None,
        *,
        detector: PathLike | None = None,
        balance: Balance | None = None,
        min_score: float | None = None,
    ) -> None:
        self._min_score = MIN_OBJECT_SCORE if min_score is None else min_score
        if not 0 <= self._min_score <= 1:
            raise InputError(f"the least object score is {min_score}; it must be from 0 to 1.")
        folder = BUNDLED_MODEL if workdir is None else local_path(workdir, "workdir")
        self._folder = folder.absolute()
        self._detector = local_detector(detector, "detector") if detector else None
        self.run = Run.open(folder)
        self.vocabulary = self.run.vocabulary
        self.perception = Perception(self.run, self._detector, self._min_score)
        self._engine = Engine(self.run, jax.local_devices()[:1])
        self._variables = self._engine.place(load_variables(folder, self.run))
        self._decoding = Decoding.of(self.run, balance)
        self._reading = Decoding.for_reading(
            self.run, self.run.reading_balance if balance is None else balance
        )

    def __call__(
        self,
        photo: PathLike | Image.Image | np.ndarray | None = None,
        objects: Sequence[Mapping[str, Any]] | None = None,
        *,
        size: Sequence[int] | np.ndarray | None = None,
        ignore_exif: bool = False,
        full: bool = False,
        top_k: int | None = None,
        threshold: float | None = None,
        embeddings: bool = False,
        draw: PathLike | None = None,
    ) -> dict[str, Any]:
        """One graph line, as a dict.

        Args:
            photo: A path, a PIL image, or uint8 pixels: (height, width, 3) for RGB, (height, width) for grey.
            objects: Your own boxes, as `{"label": "cat", "box": [x1, y1, x2, y2]}`, with any "score".
            size: Width and height of the image that `objects` refer to, if that is not the photo.
            ignore_exif: Takes the photo's pixels as stored, whatever turn its EXIF tag asks for.
            full: The graph for scoring that boxes alone get, also with a photo or a drawing.
            top_k: Most relations. By default 10 for a photo or a drawing, else 100.
            threshold: The least product of a relation's three scores. By default 0 for boxes alone; otherwise
                0.02, and a fifth of the best relation's.
            embeddings: Adds a NumPy array under "embedding" to each object and relation.
            draw: Where to write a PNG of the boxes and the graph.
        """
        pixels: photos.Photo | None
        if isinstance(photo, str | os.PathLike):
            path = local_path(photo, "photo")
            image_id, pixels, photo_files = photo_id(path), photos.load(path, ignore_exif), [path]
        else:
            image_id, pixels = "image", None if photo is None else photos.from_memory(photo, ignore_exif)
            photo_files = [Path(os.fsdecode(getattr(photo, "filename", None) or os.devnull))]
        if draw is not None:
            input_guard.refuse_inputs([local_path(draw, "draw")], itertools.chain(photo_files, self.files()))
        if objects is not None:
            request = self.request(self._given(image_id, objects, size), pixels)
        elif pixels is not None:
            request = Request(self.perception.of_photo(image_id, pixels))
        else:
            raise InputError("give a photo, objects, or both.")
        selection = Selection.choose(pixels is not None or draw is not None, full, top_k, threshold)
        [prediction] = self.predict([request], selection)
        if draw is not None:
            from dbiased_jax.drawing import picture

            picture.draw(prediction.graph, self.vocabulary, pixels, Path(draw))
        result = graph_lines.to_record(
            dataclasses.replace(prediction.graph, ignore_exif=ignore_exif), self.vocabulary
        )
        if embeddings:
            for field, vectors in zip(("objects", "relations"), self._embeddings(prediction), strict=True):
                for entry, vector in zip(result[field], vectors, strict=True):
                    entry["embedding"] = vector
        return result

    def _given(
        self, image_id: str, objects: Sequence[Mapping[str, Any]], size: Sequence[int] | np.ndarray | None
    ) -> SceneGraph:
        if self.on_unknown and isinstance(objects, Sequence):
            objects = [
                {**entry, "label": "any"} if isinstance(entry, Mapping) else entry for entry in objects
            ]
        record: dict[str, Any] = {"id": image_id, "objects": objects}
        if size is not None:
            sides = np.asarray(size)
            if (
                sides.shape != (2,)
                or sides.dtype.kind not in "iuf"
                or not all(float(side).is_integer() for side in sides)
            ):
                raise InputError(f"size is {size!r}. Give (width, height), in whole pixels.")
            record["width"], record["height"] = map(int, sides)
        given = graph_lines.from_record(record, self.perception.given_vocabulary, self.on_unknown)
        refuse_fractions([given], "objects")
        return given

    def files(self) -> Iterator[Path]:
        """Those of the model and its detector, which no output may replace."""
        yield from input_guard.files_below(self._folder, input_guard.RUN_FILES)
        if self._detector:
            yield from input_guard.detector_files(self._detector)

    @property
    def on_unknown(self) -> graph_lines.OnUnknown | None:
        """Any label will do where the model names the boxes, or its detector's classes have no names."""
        ignores_labels = self.run.config.task == "sgcls" or not self.perception.given_vocabulary.objects
        return (lambda kind, name: 1) if ignores_labels else None

    def request(self, given: SceneGraph, pixels: photos.Photo | None) -> Request:
        example = self.perception.of_boxes(given, pixels)
        return Request(
            example, given if pixels is None else dataclasses.replace(given, size=example.graph.size)
        )

    def predict(self, requests: Iterable[Request], selection: Selection) -> Iterator[Prediction]:
        """Many images, in order and in batches."""
        waiting: collections.deque[Request] = collections.deque()

        def examples() -> Iterator[Example]:
            for request in requests:
                waiting.append(request)
                yield request.example

        task = self.run.config.task
        decode = self._reading.shares if selection.for_reading else self._decoding
        for example, scores in self._engine.score_pairs(self._variables, examples()):
            request, scores = waiting.popleft(), decode(scores)
            source = request.given or example.graph
            if task == "sgdet" and len(scores.labels) < len(example.features.arrays()["detection_boxes"]):
                logger.warning(
                    "%s: using only the best %d boxes (data.max_detections).", source.id, len(scores.labels)
                )
            if task != "sgdet":
                weights = 1 if source.object_scores is None else source.object_scores
                scores = dataclasses.replace(
                    scores, boxes=source.boxes, object_scores=scores.object_scores * weights
                )
            graph, rows = selection.graph(source, scores), np.arange(len(scores.labels))
            if request.given is None:
                graph, rows = drop_weak_objects(graph, self._min_score)
            yield Prediction(request, graph, rows)

    def _embeddings(self, prediction: Prediction) -> tuple[np.ndarray, np.ndarray]:
        pairs = prediction.rows[prediction.graph.relations[:, :2]]
        sample = self.run.inputs.view(prediction.request.example).with_pairs(pairs)
        shape = self._engine.shape([[sample]])._replace(pairs=1).grown(0, max(len(pairs), SCORABLE.top_k))
        batch = jax.tree.map(lambda values: values[0], pack([[sample]], shape, self.run.inputs))
        objects, relations = jax.device_get(self._embed(self._variables, batch))
        return objects[prediction.rows], relations[: len(pairs)]

    @functools.cached_property
    def _embed(self) -> Any:
        return jax.jit(functools.partial(forward.embed, self.run.model()))
