"""Scene graphs from photos or boxes, with a trained run or with the bundled model."""

import dataclasses
import itertools
import logging
import operator
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from dbiased_jax import photos
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.features import FITTED_DETECTOR
from dbiased_jax.core.graphs import SceneGraph, Vocabulary
from dbiased_jax.core.regions import Regions
from dbiased_jax.files import input_guard
from dbiased_jax.files.local_paths import local_detector, local_path
from dbiased_jax.formats import class_names as numbered_names
from dbiased_jax.formats import graph_lines, wanted_names
from dbiased_jax.formats.class_names import ClassNamesLike
from dbiased_jax.formats.validation import refuse_fractions
from dbiased_jax.formats.wanted_names import Names, VocabularyLike
from dbiased_jax.inference.decoding import Decoding
from dbiased_jax.metrics.frontier import Balance
from dbiased_jax.metrics.ranking import PairScores
from dbiased_jax.predict import given_images
from dbiased_jax.predict.given_images import DetectorResult, PhotoLike
from dbiased_jax.predict.graph_selection import Selection, drop_weak_objects
from dbiased_jax.predict.line_types import GraphLine
from dbiased_jax.predict.live_model import LiveModel, Placed
from dbiased_jax.predict.reader import Reader
from dbiased_jax.predict.region_finder import RegionFinder, framed
from dbiased_jax.runs.trained_model import BUNDLED_MODEL, TrainedModel

logger = logging.getLogger(__name__)

MAX_SCORES = 400_000_000
"""For one image. They are held at once, at about 20 bytes each."""

PathLike = str | os.PathLike[str]


class Request(NamedTuple):
    """One image, checked and ready for the model."""

    source: SceneGraph
    """The objects that the result starts from."""
    regions: Regions
    is_given: bool
    """The user's own boxes come back as they were, and all of them."""
    is_shown: bool = False
    """Whether there is a photo or a drawing, which makes the graph one for reading."""
    drawing: tuple[Path, PhotoLike | None] | None = None
    """The picture to write, and its photo. A file is read again then, so that a batch holds no pixels."""


class Predictor:
    """Call it with a photo, with labelled boxes, or with both.

    Args:
        workdir: A run folder or an export. By default, the bundled model.
        classes: The objects to look for, in place of the model's own, as a list or between commas.
        predicates: Likewise, the relations. Only a model that reads names as text takes other names.
        vocabulary: Both at once, as a `Vocabulary`, its file, or a dict like that file.
        class_names: What the class numbers of your own detector mean, where its results do not say: a list,
            a dict by number, or a file such as data.yaml.
        detector: A kind, hub id, folder or file; by default the one that the run has. It loads on first use.
        balance: From 0, the likeliest predicates, to 1, the best mean recall; or "auto", the value that
            was best on validation. By default, 0 in graphs for reading, and the run's own in the others.
        min_score: A detected object needs this score, or in SGCls and SGDet a relation, to be listed.
            The default suits the detector.
    """

    def __init__(
        self,
        workdir: PathLike | None = None,
        *,
        classes: Names | None = None,
        predicates: Names | None = None,
        vocabulary: VocabularyLike | None = None,
        class_names: ClassNamesLike | None = None,
        detector: PathLike | None = None,
        balance: Balance | None = None,
        min_score: float | None = None,
    ) -> None:
        if min_score is not None and not 0 <= min_score <= 1:
            raise InputError(f"the least object score is {min_score}; it must be from 0 to 1.")
        folder = BUNDLED_MODEL if workdir is None else local_path(workdir, "workdir")
        self._folder = folder.absolute()
        self._detector = local_detector(detector, "detector") if detector else None
        self.class_names = None if class_names is None else numbered_names.of(class_names)
        model = TrainedModel.load(folder)
        model = model.renamed(wanted_names.choose(model.run.vocabulary, classes, predicates, vocabulary))
        self.run, self._model = model.run, LiveModel(model)
        if self.run.fitted_detector and not detector:
            self._detector = str(self._folder / FITTED_DETECTOR)
        self.finder = RegionFinder(model, self._detector, min_score)
        self.on_new_label = self._model.label_id if model.lexicon else None
        """Takes a given box's label where the vocabulary lacks it."""
        self.reader = Reader(self.vocabulary) if model.lexicon else None
        self._decoding = Decoding.of(self.run, balance)
        self._reading = Decoding.for_reading(
            self.run, self.run.reading_balance if balance is None else balance
        )

    @property
    def vocabulary(self) -> Vocabulary:
        """The names in the results: those that it looks for, and then any new labels of given boxes."""
        return self._model.vocabulary

    @property
    def given_vocabulary(self) -> Vocabulary:
        return self.finder.detector_vocabulary or self.vocabulary

    def __call__(
        self,
        photo: PhotoLike | DetectorResult | None = None,
        objects: Sequence[Mapping[str, Any]] | DetectorResult | None = None,
        *,
        size: Sequence[int] | np.ndarray | None = None,
        ignore_exif: bool = False,
        full: bool = False,
        top_k: int | None = None,
        threshold: float | None = None,
        embeddings: bool = False,
        draw: PathLike | None = None,
    ) -> GraphLine:
        """One graph line, as a dict.

        Args:
            photo: A path, a file's bytes, an open file, a PIL image, or uint8 pixels: (height, width, 3) for
                RGB, (height, width) for grey. A result of Ultralytics brings both photo and objects.
            objects: Your own boxes, as `{"label": "cat", "box": [x1, y1, x2, y2]}`, with any "score"; other
                fields come back unchanged. Or a result of Ultralytics, supervision or transformers.
            size: Width and height of the image that `objects` refer to, if that is not the photo.
            ignore_exif: Takes the photo's pixels as stored, whatever turn its EXIF tag asks for.
            full: The graph for scoring that boxes alone get, also with a photo or a drawing.
            top_k: Most relations. By default 10 for a photo or a drawing, else 100.
            threshold: The least product of a relation's three scores. By default 0 for boxes alone; otherwise
                0.02, and a fifth of the best relation's.
            embeddings: Adds a NumPy array under "embedding" to each object and relation.
            draw: Where to write a PNG of the boxes and the graph.
        """
        line: dict[str, Any] = {"photo": photo, "objects": objects, "ignore_exif": bool(ignore_exif)}
        if size is not None:
            line["width"], line["height"] = _checked_size(size)
        line = self._as_line(line, "image")
        request = self._read(line, full)
        if draw is not None:
            path = local_path(draw, "draw")
            input_guard.refuse_inputs([path], itertools.chain(given_images.files_of(photo), self.files()))
            request = request._replace(is_shown=True, drawing=(path, line["photo"]))
        [result] = self.stream([request], full=full, top_k=top_k, threshold=threshold, embeddings=embeddings)
        return result

    def stream(
        self,
        images: Iterable[PhotoLike | Mapping[str, Any] | DetectorResult | Request],
        *,
        full: bool = False,
        top_k: int | None = None,
        threshold: float | None = None,
        embeddings: bool = False,
    ) -> Iterator[GraphLine]:
        """A graph line for each image, in order. They are scored in batches, and only a few are read ahead.

        An image is a photo, a detector's result, a pair of the two, or a graph line as a dict that has
        "objects", a "photo", or both. Its id is by default the photo's path, or else its position. The
        options are those of a call. A bad image raises an error after the lines of all earlier ones.
        """
        if given_images.is_one(images):
            raise InputError("stream takes many images. Put this one in a list, or call the predictor.")
        selections = [Selection.choose(is_shown, full, top_k, threshold) for is_shown in (False, True)]
        failures: list[Exception] = []

        def requests() -> Iterator[tuple[Placed, Request]]:
            try:
                for position, image in enumerate(images):
                    if not isinstance(image, Request):
                        image = self._read(self._as_line(image, str(position)), full)
                    yield self._model.placed(), image
            except Exception as error:  # The batches under way are finished first.
                failures.append(error)

        for placed, group in itertools.groupby(requests(), key=operator.itemgetter(0)):
            tagged = ((request, request.regions) for _, request in group)
            for request, scores in placed.engine.score(placed.variables, tagged):
                yield self._line(
                    request, scores, selections[request.is_shown], placed if embeddings else None
                )
        if failures:
            raise failures[0]

    def files(self) -> Iterator[Path]:
        """Those of the model and its detector, which no output may replace."""
        yield from input_guard.files_below(self._folder, input_guard.RUN_FILES)
        if self._detector:
            yield from input_guard.detector_files(self._detector)

    def request(
        self,
        source: SceneGraph,
        is_given: bool,
        pixels: photos.Photo | None,
        full: bool,
        regions: Regions | None = None,
    ) -> Request:
        """Unless the boxes are given, the detector finds them. `regions` are those of a feature file."""
        are_listed = is_given and not (regions and self.run.inputs.reads_detections)
        if is_given:
            regions = regions or self.finder.of_boxes(framed(source, pixels), pixels)
            source = source if pixels is None else dataclasses.replace(source, size=regions.size)
        elif pixels is None:
            raise InputError(f"image {source.id!r}: give a photo, objects, or both.")
        else:
            source, regions = self.finder.of_photo(source, pixels, for_reading=not full)
        visible, predicates = self.run.inputs.visible(regions), len(self.vocabulary.predicates)
        if len(visible.boxes) ** 2 * predicates > MAX_SCORES:
            raise InputError(
                f"image {source.id!r}: the pairs of {len(visible.boxes):,} boxes, times {predicates:,} "
                f"predicates, pass the limit of {MAX_SCORES:,} scores. Give fewer boxes or fewer predicates."
            )
        if (kept := len(visible.boxes)) < len(regions.boxes):
            logger.warning("%s: using only the best %d boxes (data.max_detections).", source.id, kept)
        if own := source.own:
            rows = regions.best_rows(kept).tolist() if are_listed else []
            source = dataclasses.replace(source, own=own.take(rows))
        return Request(source, visible, is_given, is_shown=pixels is not None)

    def given_graph(self, record: dict[str, Any], prefix: str = "") -> SceneGraph:
        """A user's objects, with this model's ids for their labels. `prefix` starts each message."""
        on_unknown = (lambda kind, name: 1) if self.finder.ignores_labels else self.on_new_label
        return graph_lines.from_record(record, self.given_vocabulary, on_unknown, prefix)

    def _as_line(self, image: Any, default_id: str) -> dict[str, Any]:
        return given_images.as_line(image, default_id, self.class_names, not self.finder.ignores_labels)

    def _read(self, line: dict[str, Any], full: bool) -> Request:
        photo, objects = line["photo"], line["objects"]
        line = line | {"photo": None, "objects": [] if objects is None else objects, "relations": []}
        given = self.given_graph(line)
        refuse_fractions([given], "objects")
        return self.request(given, objects is not None, given_images.pixels(photo, given.ignore_exif), full)

    def pair_scores(
        self, pixels: photos.Photo, selection: Selection, full: bool
    ) -> tuple[SceneGraph, PairScores]:
        """A frame's detections, and the scores from which `selection` would choose its graph."""
        request, placed = self._read(self._as_line(pixels, "frame"), full), self._model.placed()
        [(_, scores)] = placed.engine.score(placed.variables, [(None, request.regions)])
        return request.source, self._decoded(request, scores, selection)

    def _decoded(self, request: Request, scores: PairScores, selection: Selection) -> PairScores:
        source = request.source
        decoding = self._reading if selection.for_reading else self._decoding
        decoding = decoding if request.is_given else decoding.for_detections()
        scores = decoding.shares(scores) if selection.for_reading else decoding(scores)
        if not self.run.inputs.reads_detections:
            weights = 1 if source.object_scores is None else source.object_scores
            scores = dataclasses.replace(
                scores, boxes=source.boxes, object_scores=scores.object_scores * weights
            )
        if selection.for_reading and not request.is_given:
            scores = self.finder.tempered(scores, request.regions)
        return scores

    def _line(
        self, request: Request, scores: PairScores, selection: Selection, embedder: Placed | None
    ) -> GraphLine:
        source, scores = request.source, self._decoded(request, scores, selection)
        graph, rows = selection.graph(source, scores, self.reader), np.arange(len(scores.labels))
        if not request.is_given:
            graph, rows = drop_weak_objects(graph, self.finder.min_score)
        if request.drawing:
            from dbiased_jax.drawing import picture

            path, photo = request.drawing
            picture.draw(graph, self.vocabulary, given_images.pixels(photo, graph.ignore_exif), path)
        line = graph_lines.to_record(graph, self.vocabulary, named=True)
        if embedder:
            pairs = rows[graph.relations[:, :2]]
            of_objects, of_pairs = embedder.engine.embeddings(embedder.variables, request.regions, pairs)
            entries, vectors = line["objects"] + line["relations"], [*of_objects[rows], *of_pairs]
            for entry, vector in zip(entries, vectors, strict=True):
                entry["embedding"] = vector
        return cast(GraphLine, line)


def _checked_size(size: Sequence[int] | np.ndarray) -> list[int]:
    sides = np.asarray(size)
    if sides.shape != (2,) or sides.dtype.kind not in "iuf" or not all(float(n).is_integer() for n in sides):
        raise InputError(f"size is {size!r}. Give (width, height), in whole pixels.")
    return list(map(int, sides))
