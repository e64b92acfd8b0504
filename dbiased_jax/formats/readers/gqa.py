"""GQA's official scene graphs, whose vocabulary is open, or else the GQA-200 files of SHA-GCL."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from dbiased_jax.core.boxes import clip
from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import GraphSet, Vocabulary
from dbiased_jax.files import text_files, typed_json
from dbiased_jax.files.faults import Faults
from dbiased_jax.files.typed_json import Box, Id, Index, Name, Size, Triple
from dbiased_jax.formats import field_names, names
from dbiased_jax.formats.readers.base import FORMATS, Format, Source
from dbiased_jax.formats.relabelling import OpenVocabulary
from dbiased_jax.formats.validation import Layout, Validator
from dbiased_jax.formats.vocabulary_file import NameLists

SKIPPED_TEST_RECORD = 5579
"""The authors' loader leaves it out, so published figures do too. All its boxes are zero."""

_LAYOUT = Layout(box="x, y, w, h of its object {}", label="name of its object {}", sized_boxes=True)
_LAYOUT_200 = Layout(
    box="gt_boxes_all[{}]",
    label="gt_classes_all[{}]",
    ends="relationships_all[{}]",
    predicate="relationships_all[{}][2]",
    size="img_info_all",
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


class _Lists200(msgspec.Struct):
    filenames_all: list[str]
    img_info_all: list[Size]
    gt_boxes_all: list[list[Box]]
    gt_classes_all: list[list[Index]]
    relationships_all: list[list[Triple]]


@FORMATS.register("gqa")
class Gqa(Format):
    files = ("GQA_200_*.json", "*sceneGraphs.json")

    def read(self, source: Source) -> GraphSet:
        paths = text_files.require(source.path, "GQA_200_T*.json", "*sceneGraphs.json")
        return _read_200(paths) if paths[0].name.startswith("GQA_200") else _read(paths, source.vocabulary)


def _read(paths: list[Path], known: Vocabulary | None) -> GraphSet:
    found = OpenVocabulary(known)
    graphs = []
    with Faults() as faults:
        validator = Validator(faults, _LAYOUT)
        for path in paths:
            for image_id, record in typed_json.load_by_image(path, dict[str, dict[str, Any]]).items():
                where = f"{path}, image {image_id!r}"
                if (image := _typed(record, where, faults)) is None:
                    continue
                objects = image.objects.values()
                graphs.append(
                    validator.graph(
                        where,
                        image_id,
                        boxes=[(entry.x, entry.y, entry.w, entry.h) for entry in objects],
                        labels=[found.id_of("object", names.clean(entry.name)) for entry in objects],
                        relations=_relations(image, found, where, faults),
                        size=(image.width, image.height),
                        split=names.split_in(path),
                        photo=f"{image_id}.jpg",
                        ignore_exif=True,
                    )
                )
    return found.sorted_set(graphs)


def _typed(record: dict[str, Any], where: str, faults: Faults) -> _Image | None:
    if image := typed_json.convert(record, _Image, where, faults):
        # Writers may reorder the keys of a JSON object, which must not reorder the boxes.
        image.objects = dict(sorted(image.objects.items()))
        for object_id in (key for key, entry in image.objects.items() if entry.relations is None):
            for key, problem in field_names.misspelt(record["objects"][object_id], ["relations"]):
                faults.add(f"{where}, objects[{object_id!r}].{key}", problem)
    return image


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


def _read_200(paths: list[Path]) -> GraphSet:
    names_file = paths[0].with_name("GQA_200_ID_Info.json")
    vocabulary = typed_json.load(names_file, NameLists).vocabulary(names_file)
    graphs, clipped = [], 0
    with Faults() as faults:
        validator = Validator(faults, _LAYOUT_200, vocabulary)
        for path in paths:
            split = names.split_in(path)
            lists = msgspec.structs.asdict(typed_json.load(path, _Lists200))
            lengths = {field: len(values) for field, values in lists.items()}
            if len(set(lengths.values())) > 1:
                raise InputError(f"{path}: these lists must be equally long: {lengths}.")
            for position, (name, size, boxes, labels, relations) in enumerate(
                zip(*lists.values(), strict=True)
            ):
                corners = np.array(boxes).reshape(-1, 4)
                if (split, position) == ("test", SKIPPED_TEST_RECORD) and not corners.any():
                    continue
                # A published box ends above its image. Clipping, as in the authors' loader, sets it right.
                inverted = (corners[:, 2:] < corners[:, :2]).any(axis=1) & np.isfinite(corners).all(axis=1)
                if inverted.any():
                    corners[inverted] = clip(corners[inverted], size.width, size.height)
                    clipped += int(inverted.sum())
                graphs.append(
                    validator.graph(
                        f"{path}, record {position} (image {name!r})",
                        name,
                        boxes=corners,
                        labels=labels,
                        relations=relations,
                        size=(size.width, size.height),
                        split=split,
                        ignore_exif=True,
                    )
                )
    return GraphSet(vocabulary, graphs, clipped_boxes=clipped)
