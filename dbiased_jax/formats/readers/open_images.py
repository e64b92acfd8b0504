"""Open Images: PySGG's JSON files, or else Google's CSV tables.

The tables have one relation per row, with boxes as fractions of the image.
"""

import collections
import dataclasses
import logging
import re
from pathlib import Path

import msgspec
import numpy as np

from dbiased_jax.core import boxes
from dbiased_jax.core.graphs import GraphSet, Vocabulary
from dbiased_jax.files import csv_tables, text_files, typed_json
from dbiased_jax.files.faults import Faults
from dbiased_jax.files.typed_json import Box, Id, Index, Triple
from dbiased_jax.formats import names, repeats
from dbiased_jax.formats.photo_folder import PhotoFolder
from dbiased_jax.formats.readers.base import FORMATS, Format, Source
from dbiased_jax.formats.relabelling import OpenVocabulary
from dbiased_jax.formats.validation import Layout, Validator

logger = logging.getLogger(__name__)

CANVAS = (1024, 1024)
"""The size of an image whose photo is not at hand."""

_TEXT_COLUMNS = ("ImageID", "RelationshipLabel", "LabelName1", "LabelName2")
_BOX_COLUMNS = tuple(tuple(f"{side}{end}" for side in ("XMin", "YMin", "XMax", "YMax")) for end in (1, 2))
_ATTRIBUTE = "is"
_MACHINE_ID = re.compile(r"/[a-z]+/\w+")
_ROUNDED_BY_SPREADSHEET = re.compile(r"\d([.,]\d+)?E\+\d+")
_LAYOUT = Layout(
    box="bbox[{}]",
    label="det_labels[{}]",
    ends="rel[{}]",
    predicate="rel[{}][2]",
    size="img_size",
    first_label=0,
    first_predicate=0,
)


class _Categories(msgspec.Struct):
    obj: list[str]
    rel: list[str]


class _Image(msgspec.Struct):
    img_fn: Id
    img_size: tuple[Index, Index]
    bbox: list[Box]
    det_labels: list[Index]
    rel: list[Triple]


class _Rows(msgspec.Struct):
    """An image's rows of a table. Each adds two labels, two boxes and a predicate."""

    labels: list[int] = []
    fractions: list[list[float]] = []
    predicates: list[int] = []


@FORMATS.register("open-images")
class OpenImages(Format):
    files = ("vrd-*-anno.json", "categories_dict.json", "*vrd.csv", "*class*.csv")
    protocol = "open-images"

    def read(self, source: Source) -> GraphSet:
        # The challenge's table of names is called "challenge-2019-classes-vrd.csv".
        paths = text_files.require(
            source.path, "annotations/vrd-*-anno.json", "vrd-*-anno.json", "*vrd.csv", unless="class"
        )
        if paths[0].suffix.lower() == ".json":
            return _read_json(paths)
        return _read_tables(paths, source.photos, source.vocabulary)


def _read_json(paths: list[Path]) -> GraphSet:
    names_file = paths[0].with_name("categories_dict.json")
    categories = typed_json.load(names_file, _Categories)
    vocabulary = Vocabulary(
        names.table(categories.obj, f"{names_file}, obj"), names.table(categories.rel, f"{names_file}, rel")
    )
    with Faults() as faults:
        validator = Validator(faults, _LAYOUT, vocabulary)
        graphs = [
            validator.graph(
                f"{path}, record {position} (image {image.img_fn!r})",
                str(image.img_fn),
                boxes=image.bbox,
                labels=image.det_labels,
                relations=image.rel,
                size=image.img_size,
                split=names.split_in(path),
                photo=f"{image.img_fn}.jpg",
                ignore_exif=True,
            )
            for path in paths
            for position, image in enumerate(typed_json.load(path, list[_Image]))
        ]
    return GraphSet(vocabulary, graphs)


def _read_tables(paths: list[Path], photos: PhotoFolder | None, known: Vocabulary | None) -> GraphSet:
    class_names = _read_class_names(paths[0].parent)
    found = OpenVocabulary(known)
    graphs, on_canvas = [], 0
    with Faults() as faults:
        validator = Validator(faults, Layout(may_repeat_boxes=True))
        for path in paths:
            split = names.split_in(path)
            for image_id, rows in _read_rows(path, class_names, found, faults).items():
                size = photos.size(image_id, split, ignore_exif=True) if photos else None
                on_canvas += size is None
                graph = validator.graph(
                    f"{path}, image {image_id!r}",
                    image_id,
                    boxes=boxes.scale(np.array(rows.fractions), *(size or CANVAS)),
                    labels=rows.labels,
                    relations=repeats.fresh_ends(rows.predicates),
                    size=size or CANVAS,
                    split=split,
                    ignore_exif=True,
                )
                graphs.append(repeats.merge(graph))
    caveats = [
        "A set built from Google's CSV need not have the images and classes of PySGG's, which papers use."
    ]
    if on_canvas:
        caveats.append(
            f"With no photo, {on_canvas:,} of the images lie on a {CANVAS[0]} × {CANVAS[1]} canvas."
        )
    return dataclasses.replace(found.sorted_set(graphs), caveats=tuple(caveats))


def _read_class_names(folder: Path) -> dict[str, str]:
    """Names by machine id, from all tables in the folder. They may or may not have a header."""
    by_id: dict[str, str] = {}
    for path in text_files.find(folder, "*class*.csv"):
        for _, cells in csv_tables.rows(path):
            filled = [cell for cell in cells if cell]
            ids = [cell for cell in filled if _MACHINE_ID.fullmatch(cell)]
            if len(ids) == 1 and len(filled) > 1:
                by_id.setdefault(ids[0], names.clean(next(cell for cell in filled if cell != ids[0])))
    if not by_id:
        logger.warning("%s: no *class*.csv table with ids and names, so classes keep their ids.", folder)
    # Different classes can share a name, such as the animal and the sports equipment.
    owners: dict[str, str] = {}
    return {
        id_: name if owners.setdefault(names.key(name), id_) == id_ else f"{name} ({id_})"
        for id_, name in by_id.items()
    }


def _read_rows(
    path: Path, class_names: dict[str, str], found: OpenVocabulary, faults: Faults
) -> dict[str, _Rows]:
    rows_by_image: dict[str, _Rows] = collections.defaultdict(_Rows)
    columns = (*_TEXT_COLUMNS, *_BOX_COLUMNS[0], *_BOX_COLUMNS[1])
    for line, cells in csv_tables.named_rows(path, columns, faults):
        image_id, predicate = cells[:2]
        if predicate.lower() == _ATTRIBUTE:
            continue
        where = f"{path}, line {line}"
        if not all(cells):
            faults.add(f"{where}, {columns[cells.index('')]}", "empty. Fill it in, or remove the row.")
            continue
        if _ROUNDED_BY_SPREADSHEET.fullmatch(image_id):
            faults.add(
                f"{where}, ImageID", f"a spreadsheet has rounded it to {image_id}. Import the column as text."
            )
        rows = rows_by_image[image_id]
        rows.predicates.append(found.id_of("predicate", names.clean(predicate)))
        for end, (label, box_cells) in enumerate(((cells[2], cells[4:8]), (cells[3], cells[8:]))):
            if class_names and label not in class_names and _MACHINE_ID.fullmatch(label):
                faults.add(
                    f"{where}, LabelName{end + 1}", f"{label} is in no *class*.csv table. Add its name."
                )
            rows.labels.append(found.id_of("object", class_names.get(label) or names.clean(label)))
            rows.fractions.append(_box(box_cells, _BOX_COLUMNS[end], where, faults))
    if not rows_by_image and not faults:
        logger.warning("%s: holds no relations.", path)
    return rows_by_image


def _box(cells: list[str], columns: tuple[str, ...], where: str, faults: Faults) -> list[float]:
    """All zeros after a fault."""
    values = []
    for cell, column in zip(cells, columns, strict=True):
        try:
            # A fraction has no thousands, so a comma can only be the decimal one.
            value = float(cell.replace(",", "."))
        except ValueError:
            value = np.nan
        if not -1 < value < 2:
            faults.add(
                f"{where}, {column}", f"{cell!r} is no fraction of the image. Give a number from 0 to 1."
            )
            return [0] * 4
        values.append(value)
    for low, high in ((0, 2), (1, 3)):
        if values[low] > values[high]:
            problem = f"inverted: {cells[low]} is more than {cells[high]}. Check the order of the columns."
            faults.add(f"{where}, {columns[low]} and {columns[high]}", problem)
            return [0] * 4
    return values
