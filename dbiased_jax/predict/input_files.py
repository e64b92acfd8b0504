"""Predicts for files: photos, folders of photos, graph lines, and other detectors' files."""

import collections
import logging
import mimetypes
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dbiased_jax import photos
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.features import ImageFeatures
from dbiased_jax.core.graphs import SceneGraph
from dbiased_jax.core.regions import Regions
from dbiased_jax.datasets.feature_checks import check_features
from dbiased_jax.datasets.feature_files import FeatureFiles
from dbiased_jax.datasets.records import Example
from dbiased_jax.drawing.file_names import drawing_paths
from dbiased_jax.files.faults import Faults
from dbiased_jax.formats import graph_lines, repeats
from dbiased_jax.formats.photo_folder import PhotoFolder
from dbiased_jax.formats.validation import refuse_fractions
from dbiased_jax.predict.detection_files import DetectionFiles
from dbiased_jax.predict.given_images import photo_id
from dbiased_jax.predict.predictor import Predictor, Request
from dbiased_jax.predict.region_finder import box_outside, framed

logger = logging.getLogger(__name__)


class Job(NamedTuple):
    source: SceneGraph
    is_given: bool
    """Otherwise the detector is to find the objects."""
    photo: Path | None


class InputFiles:
    """Lists and checks all inputs at once, so that a bad line is found before any slow work."""

    def __init__(
        self,
        predictor: Predictor,
        paths: Sequence[Path],
        photo_folder: Path | None,
        features: Path | None,
        detections: DetectionFiles | None = None,
    ) -> None:
        self._detections = detections or DetectionFiles(predictor, photo_folder)
        self._predictor, self._features_folder = predictor, features
        self._photos = PhotoFolder(photo_folder) if photo_folder else None
        self.skipped: collections.Counter[str] = collections.Counter()
        """What the folders hold beside photos, by kind."""
        self.jobs = [job for path in paths for job in self._jobs(path, is_alone=len(paths) == 1)]
        self.ids = [job.source.id for job in self.jobs]
        self.failures = 0
        for image_id, uses in collections.Counter(self.ids).items():
            if uses > 1:
                raise InputError(f"the image {image_id!r} is given twice. Name each input once.")
        given = [job.source for job in self.jobs if job.is_given]
        self._features = FeatureFiles(features, given) if features else None

    def photo_paths(self) -> dict[str, Path]:
        return {job.source.id: job.photo for job in self.jobs if job.photo}

    def drawings(self, folder: Path | None, overwrite: bool) -> dict[str, Path]:
        return drawing_paths(self.ids, folder, overwrite) if folder else {}

    def requests(self, drawings: Mapping[str, Path], full: bool) -> Iterator[Request]:
        """A photo that cannot be read, or does not fit its line, is named and counted in `failures`."""
        is_shown = bool(drawings) or any(job.photo for job in self.jobs)
        for source, is_given, path in self.jobs:
            try:
                pixels = photos.load(path, source.ignore_exif) if path else None
                if path:
                    framed(source, pixels)
            except InputError as error:
                logger.error("Skipped: %s", error)
                self.failures += 1
                continue
            files = self._features
            imported = self._imported(framed(source, pixels), files) if files and is_given else None
            request = self._predictor.request(source, is_given, pixels, full, imported)
            yield request._replace(
                is_shown=is_shown, drawing=(drawings[source.id], path) if drawings else None
            )

    def _imported(self, graph: SceneGraph, files: FeatureFiles) -> Regions:
        inputs, arrays = self._predictor.run.inputs, next(files.features([graph])).arrays()
        features = ImageFeatures(
            **{name: values for name, values in arrays.items() if name in inputs.row_shapes}
        )
        check_features(Example(graph, features), files.origin, None, files.where(graph))
        inputs.check(features.row_shapes(), files.origin, files.where(graph))
        return features.regions(graph, inputs.reads_detections)

    def _jobs(self, path: Path, is_alone: bool) -> Iterator[Job]:
        if self._detections.holds(path):
            yield from (Job(graph, True, photo) for graph, photo in self._detections.read(path))
        elif path.is_dir():
            found, skipped = photos.survey(path)
            if not found:
                others = f", only {listing(skipped)}" if skipped else ""
                raise InputError(f"{path} holds no photos{others}. Photos end in {photos.EXTENSION_LIST}.")
            self.skipped += skipped
            yield from (_photo_job(photo, photo.relative_to(path) if is_alone else photo) for photo in found)
        elif photos.is_photo(path):
            yield _photo_job(path, path)
        else:
            _refuse_other_media(path)
            yield from (Job(graph, True, self._photo_of(graph)) for graph in self._graphs(path))

    def _graphs(self, path: Path) -> list[SceneGraph]:
        finder, inputs = self._predictor.finder, self._predictor.run.inputs
        # With feature files, SGDet takes its boxes from those, and the lines only name the images.
        ignores_labels = finder.ignores_labels or bool(self._features_folder and inputs.reads_detections)
        lines = graph_lines.stream(
            path,
            self._predictor.given_vocabulary,
            self._predictor.on_new_label,
            objects_only=True,
            ignore_labels=ignores_labels,
        )
        if not (graphs := list(lines)):
            raise InputError(f"{path} holds no images.")
        refuse_fractions(graphs, path)
        with Faults() as faults:
            for graph in graphs:
                if graph.size and (problem := box_outside(graph, graph.size)):
                    faults.add(f"{path}, image {graph.id!r}", problem)
        # Feature files have a row for each object as it is listed.
        return graphs if self._features_folder or ignores_labels else repeats.merge_fresh_boxes(graphs)

    def _photo_of(self, graph: SceneGraph) -> Path | None:
        if self._photos is None:
            return None
        name = graph.photo or graph.id
        return self._photos.root / (self._photos.find(name, graph.split) or name)


def _photo_job(photo: Path, name: Path) -> Job:
    nothing = np.zeros((0, 4), np.float32), np.zeros(0, np.int32), np.zeros((0, 3), np.int32)
    return Job(SceneGraph(photo_id(name), *nothing), False, photo)


def _refuse_other_media(path: Path) -> None:
    if (mimetypes.guess_type(path.name)[0] or "").startswith("image/"):
        raise InputError(f"{path} is a picture in a format that is not read. Save it as JPEG or PNG.")


def listing(counts: collections.Counter[str]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.most_common())
