"""GQA's official scene graphs, whose vocabulary is open, or else the GQA-200 files."""

from pathlib import Path
from typing import Any

import msgspec

from dbiased_jax.core.graphs import GraphSet, Vocabulary
from dbiased_jax.files import text_files, typed_json
from dbiased_jax.files.faults import Faults
from dbiased_jax.files.typed_json import Id, Index, Name, Triple
from dbiased_jax.formats import coco, field_names, gqa200, names
from dbiased_jax.formats.relabelling import OpenVocabulary
from dbiased_jax.formats.validation import Layout, Validator

_LAYOUT = Layout(
    box="x, y, w, h of its object {}",
    label="name of its object {}",
    ends="relation {}",
    predicate="relation {}",
)


class _Edge(msgspec.Struct, gc=False):
    name: Name
    object: Id


class _Object(msgspec.Struct, gc=False):
    name: Name
    x: float
    y: float
    w: float
    h: float
    relations: list[_Edge] | dict[str, _Edge] | None = None


class _Image(msgspec.Struct):
    width: Index
    height: Index
    objects: dict[str, _Object]


class _ImageAsWritten(msgspec.Struct):
    objects: dict[str, dict[str, Any]]


def read(source: Path, known: Vocabulary | None) -> GraphSet:
    paths = text_files.require(source, "GQA_200_T*.json", "*sceneGraphs.json")
    if paths[0].name.startswith("GQA_200"):
        return gqa200.read(paths)
    found = OpenVocabulary(known)
    graphs = []
    with Faults() as faults:
        validator = Validator(faults, _LAYOUT)
        for path in paths:
            images = typed_json.load_by_image(path, dict[str, _Image])
            if any(entry.relations is None for image in images.values() for entry in image.objects.values()):
                _find_misspelt_relations(path, faults)
            for image_id, image in images.items():
                # Writers may reorder the keys of a JSON object, which must not reorder the boxes.
                image.objects = dict(sorted(image.objects.items()))
                where, objects = f"{path}, image {image_id!r}", image.objects.values()
                graphs.append(
                    validator.graph(
                        where,
                        image_id,
                        boxes=[coco.corners((entry.x, entry.y, entry.w, entry.h)) for entry in objects],
                        labels=[found.id_of("object", names.clean(entry.name)) for entry in objects],
                        relations=_relations(image, found, where, faults),
                        size=(image.width, image.height),
                        split=names.split_in(path),
                        photo=f"{image_id}.jpg",
                        ignore_exif=True,
                    )
                )
    return found.sorted_set(graphs)


def _find_misspelt_relations(path: Path, faults: Faults) -> None:
    for image_id, image in typed_json.load(path, dict[str, _ImageAsWritten]).items():
        for object_id, entry in image.objects.items():
            for key, problem in field_names.misspelt(entry, ["relations"]):
                faults.add(f"{path}, image {image_id!r}, objects[{object_id!r}].{key}", problem)


def _relations(image: _Image, found: OpenVocabulary, where: str, faults: Faults) -> list[Triple]:
    positions = {object_id: position for position, object_id in enumerate(image.objects)}
    relations = []
    for subject_id, subject in image.objects.items():
        edges = subject.relations or []
        for edge in edges.values() if isinstance(edges, dict) else edges:
            if str(edge.object) in positions:
                predicate = found.id_of("predicate", names.clean(edge.name))
                relations.append((positions[subject_id], positions[str(edge.object)], predicate))
            else:
                problem = f"the image has no object {edge.object!r}. Correct or remove the relation."
                faults.add(f"{where}, objects[{subject_id!r}].relations", problem)
    return relations
