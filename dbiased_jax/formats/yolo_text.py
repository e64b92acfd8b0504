"""YOLO text: a file for each image, with a row for each object, in fractions of the upright photo."""

import math
import re
from collections.abc import Callable
from pathlib import Path, PurePosixPath

import numpy as np

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import GraphSet, OwnFields, Vocabulary
from dbiased_jax.files.faults import Faults
from dbiased_jax.files.text_files import open_text, start_of, walk
from dbiased_jax.formats import class_names, yolo_columns
from dbiased_jax.formats.class_names import ClassNames
from dbiased_jax.formats.photo_folder import PhotoFolder
from dbiased_jax.formats.relabelling import OpenVocabulary
from dbiased_jax.formats.validation import Layout, Validator
from dbiased_jax.formats.yolo_columns import Columns, Row

Place = Callable[[PurePosixPath, Path], tuple[str, tuple[int, int]] | None]
"""From a file's name below its folder and its path, to its image's id and size. None leaves the file out."""

_NAME_FILES = ("data.yaml", "data.yml", "dataset.yaml", "classes.txt", "obj.names")
_LAYOUT = Layout(box="object {}")


def is_file(path: Path) -> bool:
    """Graph lines and COCO results may end in .txt too."""
    return path.suffix.lower() == ".txt" and not start_of(path).startswith(("{", "["))


def files(source: Path) -> dict[PurePosixPath, Path]:
    """By their paths below `source`, with frame 2 before frame 10."""
    folder, listed = (source, walk(source, True)) if source.is_dir() else (source.parent, [source.name])
    found = [
        path
        for path in map(PurePosixPath, listed)
        if path.suffix.lower() == ".txt" and path.name[0] != "." and path.name.lower() not in _NAME_FILES
    ]
    found.sort(key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))
    return {path: folder / path for path in found}


def names_file(source: Path) -> Path | None:
    """Beside the text, or above it as far as the folder that holds `labels` and the splits."""
    folder = (source if source.is_dir() else source.parent).resolve()
    above = folder.parents[:2] if "labels" in folder.parts[-2:] else ()
    candidates = (place / name for place in (folder, *above, folder / "labels") for name in _NAME_FILES)
    return next((path for path in candidates if path.is_file()), None)


def photo_of(name: PurePosixPath, photos: PhotoFolder) -> str | None:
    """`labels/val/a.txt` goes with `images/val/a.jpg`, or with `val/a.jpg`."""
    for stand_in in ("labels", "images", "."):
        folders = (stand_in if part == "labels" else part for part in name.parent.parts)
        if found := photos.find(str(PurePosixPath(*folders, name.stem))):
            return found
    return None


def holds_rows(path: Path) -> bool:
    """Data sets also hold notes and lists of photos as text."""
    start = start_of(path)
    return not start or bool(re.match(r"[-+]?\.?\d", start))


def read(
    source: Path, place: Place, names: ClassNames | None, columns: Columns | None, known: Vocabulary
) -> GraphSet:
    """A file, or all below a folder. A row's track id is kept among its object's own fields."""
    if names is None:
        if (path := names_file(source)) is None:
            raise InputError(
                f"{source}: YOLO text has only class numbers, and no data.yaml or classes.txt lies with it. "
                "Name such a file with --class-names."
            )
        names = class_names.of(path)
    with Faults() as faults:
        images = [
            (path, *image, _rows(path, faults))
            for name, path in files(source).items()
            if (image := place(name, path))
        ]
    columns = yolo_columns.choose([row for *_, rows in images for row in rows], columns)
    found, graphs = OpenVocabulary(known), []
    with Faults() as faults:
        validator = Validator(faults, _LAYOUT)
        for path, image_id, size, rows in images:
            parts = list(map(columns.parts, rows))
            tracks = [{} if each.track is None else {"track": int(each.track)} for each in parts]
            corners = np.reshape([_corners(each.coordinates) for each in parts], (-1, 4))
            graph = validator.graph(
                str(path),
                image_id,
                # The files have six digits, so that finer parts of a pixel are only noise.
                boxes=(corners * np.tile(size, 2)).round(2) + 0.0,
                labels=[found.id_of("object", names.name(row.number, row.where)) for row in rows],
                relations=[],
                size=size,
                object_scores=np.array([each.score for each in parts]) if columns.has_score else None,
                own=OwnFields({}, tracks),
            )
            graphs.append(graph)
    return found.sorted_set(graphs)


def _rows(path: Path, faults: Faults) -> list[Row]:
    class_names.refuse_large(path)
    with open_text(path) as file:
        filled = [(number, text) for number, text in enumerate(file, 1) if text.strip()]
    if not Validator(faults, _LAYOUT).admits(str(path), len(filled)):
        return []
    rows = []
    for number, text in filled:
        where = f"{path}, line {number}"
        try:
            values = list(map(float, text.split()))
        except ValueError:
            values = []
        if len(values) >= 5 and all(map(math.isfinite, values)):
            rows.append(Row(where, values[0], values[1:]))
        else:
            remedy = "Give a class number and at least four more, with decimal points and between spaces."
            faults.add(where, f"{text.strip()[:60]!r} is no row of YOLO text. {remedy}")
    return rows


def _corners(coordinates: list[float]) -> list[float]:
    """Of a centre and a size, or around a polygon."""
    if len(coordinates) == 4:
        x, y, width, height = coordinates
        return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    xs, ys = coordinates[::2], coordinates[1::2]
    return [min(xs), min(ys), max(xs), max(ys)]
