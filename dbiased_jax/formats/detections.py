"""Boxes from another detector, as graph lines, YOLO text or a list of COCO results."""

import collections
import dataclasses
import logging
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import MAX_SIDE, GraphSet, OwnFields, SceneGraph
from dbiased_jax.files import typed_json
from dbiased_jax.files.faults import Faults
from dbiased_jax.files.text_files import start_of
from dbiased_jax.files.typed_json import Box, Id, Index, Name
from dbiased_jax.formats import graph_lines, names, yolo_text
from dbiased_jax.formats.class_names import ClassNames, CocoImage
from dbiased_jax.formats.photo_folder import PhotoFolder
from dbiased_jax.formats.relabelling import OpenVocabulary
from dbiased_jax.formats.validation import Layout, Validator, refuse_fractions
from dbiased_jax.formats.yolo_columns import Columns
from dbiased_jax.photos import upright_size

logger = logging.getLogger(__name__)

_LAYOUT = Layout(box="bbox of its result {}", label="category of its result {}", sized_boxes=True)

# What a detector may call an image, from the most exact to the least.
_NAMINGS: tuple[Callable[[SceneGraph], str], ...] = (
    lambda graph: graph.id,
    lambda graph: graph.photo or graph.id,
    lambda graph: PurePosixPath(graph.photo or graph.id).name,
    lambda graph: PurePosixPath(graph.photo or graph.id).stem,
    lambda graph: PurePosixPath(graph.photo or graph.id).stem.lstrip("0") or "0",
)


class _Result(msgspec.Struct, gc=False):
    image_id: Id
    bbox: Box
    score: float
    category_id: Index | None = None
    category_name: Name | None = None


def is_list(path: Path) -> bool:
    return start_of(path).startswith("[")


def read(
    path: Path,
    graph_set: GraphSet,
    photos: Path | None = None,
    class_names: ClassNames | None = None,
    columns: Columns | None = None,
) -> tuple[tuple[str, ...], dict[str, SceneGraph]]:
    """The detector's class names, in which label i is entry i - 1, and its boxes by the set's image ids.

    Images without detections are absent. Relations in the file are dropped.
    """
    if photos and (path.is_dir() or yolo_text.is_file(path)):
        place = _places_in(graph_set, PhotoFolder(photos))
        detected = yolo_text.read(path, place, class_names, columns, graph_set.vocabulary)
    elif is_list(path):
        detected = read_coco_results(path, graph_set, class_names)
    else:
        detected = graph_lines.read(path, graph_set.vocabulary)
    if not detected.vocabulary.objects:
        raise InputError(f"{path}: holds no detections.")
    refuse_fractions(detected.graphs, path)

    images = _images_by_name(path, graph_set, {graph.id for graph in detected.graphs})
    by_id = {}
    with Faults() as faults:
        for graph in detected.graphs:
            if image := images.get(graph.id):
                if graph.ignore_exif and not image.ignore_exif:
                    problem = "has ignore_exif, unlike the set. Give boxes of the upright photo."
                    faults.add(f"{path}, image {graph.id!r}", problem)
                if graph.size and image.size and graph.size != image.size:
                    problem = f"sized {graph.size}, but {image.size} in the set. Give original pixels."
                    faults.add(f"{path}, image {graph.id!r}", problem)
                by_id[image.id] = dataclasses.replace(
                    image,
                    boxes=graph.boxes,
                    labels=graph.labels,
                    object_scores=graph.object_scores,
                    relations=graph.relations[:0],
                    relation_scores=None,
                )
    if unknown := [graph.id for graph in detected.graphs if graph.id not in images]:
        logger.warning(
            "%s: ignoring %d images that the set lacks, such as %r.", path, len(unknown), unknown[0]
        )
    if absent := [graph.id for graph in graph_set.graphs if graph.id not in by_id]:
        logger.warning(
            "%s: no detections for %d of the set's images, such as %r.", path, len(absent), absent[0]
        )
    return detected.vocabulary.objects, by_id


def _places_in(graph_set: GraphSet, photos: PhotoFolder) -> yolo_text.Place:
    # The `photo` of an image may name an equal file, so ids come first.
    images = {graph.photo: graph for graph in graph_set.graphs} | {
        graph.id: graph for graph in graph_set.graphs
    }

    def place(name: PurePosixPath, path: Path) -> tuple[str, tuple[int, int]] | None:
        photo = yolo_text.photo_of(name, photos)
        if photo is None or (image := images.get(photo)) is None:
            # It is reported with the other images that the set lacks.
            return (str(name), (MAX_SIDE // 2, MAX_SIDE // 2)) if yolo_text.holds_rows(path) else None
        upright = upright_size(photos.root / photo)
        return image.id, upright if image.ignore_exif else image.size or upright

    return place


def _images_by_name(path: Path, graph_set: GraphSet, used: set[str]) -> dict[str, SceneGraph]:
    """By the one naming that explains most of the file: in a mix, an id could match another's photo."""

    def index(naming: Callable[[SceneGraph], str]) -> dict[str, SceneGraph]:
        keys = list(map(naming, graph_set.graphs))
        counts = collections.Counter(keys)
        return {
            key: graph
            for key, graph in zip(keys, graph_set.graphs, strict=True)
            if key in used and counts[key] == 1
        }

    if images := max(map(index, _NAMINGS), key=len):
        return images
    example = graph_set.graphs[0]
    raise InputError(
        f"{path}: none of its image ids, such as {min(used)!r}, names exactly one image of the set. "
        f"Use the set's ids, such as {example.id!r}, or the photos' file names."
    )


def read_coco_results(path: Path, graph_set: GraphSet, class_names: ClassNames | None = None) -> GraphSet:
    """The numbers of categories are those of `class_names`, or else of the set."""
    numbered = None if class_names is None or class_names.is_yolo else class_names
    category_names = numbered.by_number if numbered else graph_set.category_names
    images = {str(image.id): image for image in class_names.images} if class_names else {}
    results = typed_json.load(path, list[_Result])
    own = list(map(_own_fields, typed_json.load(path, list[dict[str, Any]])))
    found = OpenVocabulary(graph_set.vocabulary)
    by_image: dict[str, list[tuple[int, int]]] = collections.defaultdict(list)
    with Faults() as faults:
        for position, result in enumerate(results):
            if result.category_name:
                name = names.clean(result.category_name)
            elif result.category_id in category_names:
                name = category_names[result.category_id]
            elif category_names:
                source = numbered.source if numbered else "the set"
                problem = f"{result.category_id} is no category of {source}. Add a category_name."
                faults.add(f"{path}, [{position}].category_id", problem)
                continue
            else:
                # Guessing whether they count from 0 or 1, or are COCO's own, could shift every label unseen.
                raise InputError(
                    f"{path}, [{position}].category_id: only a list of COCO categories says what the number "
                    "means. Give the annotations that hold it with --class-names, or add a category_name."
                )
            by_image[str(result.image_id)].append((position, found.id_of("object", name)))
        validator = Validator(faults, _LAYOUT)
        graphs = []
        for image_id, listed in by_image.items():
            (rows, labels), image = zip(*listed, strict=True), images.get(image_id, CocoImage(image_id))
            graph = validator.graph(
                f"{path}, image {image_id!r}",
                image_id,
                boxes=[results[row].bbox for row in rows],
                labels=labels,
                relations=[],
                size=(image.width, image.height),
                photo=image.file_name,
                object_scores=[results[row].score for row in rows],
                own=OwnFields({}, own).take(rows),
            )
            graphs.append(graph)
    return found.sorted_set(graphs)


def _own_fields(result: dict[str, Any]) -> dict[str, Any]:
    read = (*_Result.__struct_fields__, "box", "label")
    return {"track" if key == "track_id" else key: value for key, value in result.items() if key not in read}
