"""Google's Open Images relationship tables: one relation per row, with boxes as fractions of the image."""

import dataclasses
import logging
import re
from pathlib import Path

import numpy as np

from dbiased_jax.core import boxes
from dbiased_jax.core.graphs import GraphSet, Vocabulary
from dbiased_jax.files import csv_tables, text_files
from dbiased_jax.files.faults import Faults
from dbiased_jax.files.typed_json import Box
from dbiased_jax.formats import inline_boxes, names
from dbiased_jax.formats.photo_folder import PhotoFolder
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
_LAYOUT = Layout(box="box {}", label="label {}", ends="relation {}", predicate="relation {}")

_Rows = list[tuple[inline_boxes.End, inline_boxes.End, int]]


def read(paths: list[Path], photos: PhotoFolder | None, known: Vocabulary | None) -> GraphSet:
    class_names = _read_class_names(paths[0].parent)
    found = OpenVocabulary(known)
    graphs, on_canvas = [], 0
    with Faults() as faults:
        validator = Validator(faults, _LAYOUT)
        for path in paths:
            split = names.split_in(path)
            for image_id, rows in _read_rows(path, class_names, found, faults).items():
                labels, fractions, relations = inline_boxes.merge(rows)
                size = photos.size(image_id, split, ignore_exif=True) if photos else None
                on_canvas += size is None
                graphs.append(
                    validator.graph(
                        f"{path}, image {image_id!r}",
                        image_id,
                        boxes=boxes.scale(np.array(fractions), *(size or CANVAS)),
                        labels=labels,
                        relations=relations,
                        size=size or CANVAS,
                        split=split,
                        ignore_exif=True,
                    )
                )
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
    rows_by_image: dict[str, _Rows] = {}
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
        ends = []
        for end, (label, box_cells) in enumerate(((cells[2], cells[4:8]), (cells[3], cells[8:]))):
            if class_names and label not in class_names and _MACHINE_ID.fullmatch(label):
                faults.add(
                    f"{where}, LabelName{end + 1}", f"{label} is in no *class*.csv table. Add its name."
                )
            label_id = found.id_of("object", class_names.get(label) or names.clean(label))
            if box := _box(box_cells, _BOX_COLUMNS[end], where, faults):
                ends.append((label_id, box))
        if len(ends) == 2:
            predicate_id = found.id_of("predicate", names.clean(predicate))
            rows_by_image.setdefault(image_id, []).append((ends[0], ends[1], predicate_id))
    if not rows_by_image and not faults:
        logger.warning("%s: holds no relations.", path)
    return rows_by_image


def _box(cells: list[str], columns: tuple[str, ...], where: str, faults: Faults) -> Box | None:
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
            return None
        values.append(value)
    for low, high in ((0, 2), (1, 3)):
        if values[low] > values[high]:
            problem = f"inverted: {cells[low]} is more than {cells[high]}. Check the order of the columns."
            faults.add(f"{where}, {columns[low]} and {columns[high]}", problem)
            return None
    return values[0], values[1], values[2], values[3]
