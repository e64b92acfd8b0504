"""The VG150 split of Visual Genome: an HDF5 file, a dictionary and, optionally, `image_data.json`."""

import logging
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from jaxtyping import Float64, Real

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import GraphSet, Vocabulary
from dbiased_jax.files import text_files, typed_json
from dbiased_jax.files.faults import Faults
from dbiased_jax.files.typed_json import Id, Index
from dbiased_jax.formats import completion, names
from dbiased_jax.formats.photo_folder import PhotoFolder
from dbiased_jax.formats.readers.base import FORMATS, Format, Source
from dbiased_jax.formats.validation import Layout, Validator

logger = logging.getLogger(__name__)

IMAGES = 108_073
VALIDATION_IMAGES = 5000
CORRUPT_IMAGES = ("1592", "1722", "4616", "4617")
"""Listed in `image_data.json`, but without a row in the HDF5 file."""
MAX_IMAGES, MAX_ROWS = 1_000_000, 20_000_000
"""A few bytes of HDF5 can declare an array that fills the memory."""

_LONG_SIDE = 1024
_FAR_OUTSIDE = 1100
_SPLITS = {0: "train", 1: "val", 2: "test"}
# Arrays that share their rows, each with its number of columns.
_TABLES = (
    {"split": 1, "img_to_first_box": 1, "img_to_last_box": 1, "img_to_first_rel": 1, "img_to_last_rel": 1},
    {"boxes_1024": 4, "labels": 1},
    {"relationships": 2, "predicates": 1},
)
_LAYOUT = Layout(
    box="boxes_1024 of its box {}",
    label="labels of its box {}",
    ends="relationships of its relation {}",
    predicate="predicates of its relation {}",
)

_Arrays = dict[str, Real[np.ndarray, "rows *columns"]]


class _Dictionary(msgspec.Struct):
    label_to_idx: dict[str, Index]
    predicate_to_idx: dict[str, Index]


class _Image(msgspec.Struct):
    image_id: Id
    width: Index
    height: Index
    url: Any = None


@FORMATS.register("vg150")
class Vg150(Format):
    files = ("*.h5", "*dicts*.json", "image_data.json")

    def read(self, source: Source) -> GraphSet:
        path = text_files.require(source.path, "VG-SGG-with-attri.h5", "*VG-SGG*.h5", "*.h5")[0]
        arrays = _read_arrays(path)
        vocabulary = _read_vocabulary(text_files.require(path.parent, "*dicts*.json")[0])
        rows = len(arrays["split"])
        images = _read_images(path.with_name("image_data.json"), rows, source.photos)
        stored, ends, predicates = arrays["boxes_1024"], arrays["relationships"], arrays["predicates"]
        in_pixels = _holds_pixel_corners(stored, path)

        graphs = []
        rows_used = np.zeros(2, np.int64)
        with Faults() as faults:
            validator = Validator(faults, _LAYOUT, vocabulary)
            for row, code in enumerate(arrays["split"].tolist()):
                image = images[row] if images else None
                where = f"{path}, row {row}" + (f" (image {image.image_id})" if image else "")
                box_rows = _row_range(arrays, "box", row, len(stored), where, faults)
                relation_rows = _row_range(arrays, "rel", row, len(ends), where, faults)
                if box_rows is None or relation_rows is None:
                    continue
                if not validator.admits(where, box_rows.stop - box_rows.start):
                    continue
                rows_used += (box_rows.stop - box_rows.start, relation_rows.stop - relation_rows.start)
                if rows_used.max() > MAX_ROWS:
                    raise InputError(
                        f"{where}: the images' ranges overlap, and pass the limit of {MAX_ROWS:,} rows."
                    )
                if code not in _SPLITS:
                    faults.add(f"{where}, split", f"{code} is no split. Use 0 (train), 1 (val) or 2 (test).")
                size = (image.width, image.height) if image else None
                scale = max(*size, 1) / _LONG_SIDE if size else 1
                graphs.append(
                    validator.graph(
                        where,
                        # A bare row number would be taken for an image id, and matched with the wrong photo.
                        str(image.image_id) if image else f"row-{row}",
                        boxes=stored[box_rows] if in_pixels else _corners(stored[box_rows]) * scale,
                        labels=arrays["labels"][box_rows],
                        relations=np.column_stack(
                            [ends[relation_rows] - box_rows.start, predicates[relation_rows]]
                        ),
                        size=size,
                        split=_SPLITS.get(code),
                        photo=f"{image.image_id}.jpg" if image else None,
                        ignore_exif=True,
                    )
                )

        caveats = []
        if rows != IMAGES:
            caveats.append(f"The file has {rows:,} images, and VG150 has {IMAGES:,}.")
        if in_pixels:
            caveats.append(f"boxes_1024 is read as corners in pixels, as its values pass {_LONG_SIDE}.")
        elif not images:
            caveats.append(f"Without image_data.json, boxes are in units of 1/{_LONG_SIDE} of the long side.")
        graphs = completion.first_as_validation(graphs, VALIDATION_IMAGES)
        # Clipping is the last step of the field's decoding.
        return completion.clip_boxes(GraphSet(vocabulary, graphs, caveats=tuple(caveats)))


def _read_arrays(path: Path) -> _Arrays:
    import h5py  # The registry imports this file for every format.

    arrays: _Arrays = {}
    try:
        with h5py.File(path, "r") as file, Faults() as faults:
            for table in _TABLES:
                for key, columns in table.items():
                    if problem := _array_problem(file, key, columns):
                        faults.add(f"{path}, {key}", problem)
                        continue
                    values = file[key][:].reshape((-1, columns) if columns > 1 else -1)
                    if values.dtype.kind != "f":
                        arrays[key] = values.astype(np.int64, copy=False)
                    elif key == "boxes_1024":
                        arrays[key] = values.astype(np.float64)
                    elif ((np.abs(values) < np.float64(2**31)) & (values == np.floor(values))).all():
                        arrays[key] = values.astype(np.int64)
                    else:
                        faults.add(f"{path}, {key}", "holds a value that is no whole number. Correct it.")
                lengths = {key: len(arrays[key]) for key in table if key in arrays}
                if len(set(lengths.values())) > 1:
                    faults.add(str(path), f"these arrays must have equally many rows: {lengths}.")
    except InputError:
        raise
    except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:  # From h5py, on damaged files.
        raise InputError(
            f"{path}: not a whole HDF5 file ({error}). Download it again, or check --format."
        ) from None
    return arrays


def _array_problem(file: Any, key: str, columns: int) -> str | None:
    import h5py

    if not isinstance(file.get(key, getlink=True), h5py.HardLink) or not isinstance(file[key], h5py.Dataset):
        return "missing. Is this VG-SGG.h5 or VG-SGG-with-attri.h5?"
    array = file[key]
    if array.external or array.is_virtual:
        return "stored in another file, which is not followed. Copy it into this one."
    if array.dtype.kind not in "iuf" or not array.shape or (array.shape[1:] or (1,)) != (columns,):
        return f"expected numbers of shape (rows, {columns}), found {array.dtype} of shape {array.shape}."
    if len(array) > (limit := MAX_IMAGES if key in _TABLES[0] else MAX_ROWS):
        return f"{len(array):,} rows; the limit is {limit:,}."
    return None


def _read_vocabulary(path: Path) -> Vocabulary:
    def in_id_order(ids: dict[str, int], field: str) -> tuple[str, ...]:
        real = {name: index for name, index in ids.items() if index != 0}
        if sorted(real.values()) != list(range(1, len(real) + 1)):
            raise InputError(f"{path}, {field}: the ids must be 1 to {len(real)}, each used once.")
        return names.table(sorted(real, key=real.__getitem__), f"{path}, {field}")

    content = typed_json.load(path, _Dictionary)
    return Vocabulary(
        in_id_order(content.label_to_idx, "label_to_idx"),
        in_id_order(content.predicate_to_idx, "predicate_to_idx"),
    )


def _read_images(path: Path, rows: int, photos: PhotoFolder | None) -> list[_Image] | None:
    if not path.exists():
        if photos:
            raise InputError(f"{path}: no such file. Only it says which photo belongs to which row.")
        return None
    images = typed_json.load(path, list[_Image])
    # In other people's sets these are ordinary ids, with a row each.
    if len(images) != rows or any("VG_100K" in str(image.url) for image in images):
        images = [image for image in images if str(image.image_id) not in CORRUPT_IMAGES]
    if len(images) != rows:
        raise InputError(
            f"{path}: {len(images):,} images besides the corrupt ones, but {rows:,} rows in the HDF5 file, "
            "and the two are matched by position. Use the matching file, or move it away."
        )
    if photos:
        _correct_sizes(images, photos)
    return images


def _correct_sizes(images: list[_Image], photos: PhotoFolder) -> None:
    """A few stated sizes are wrong, and the boxes are relative to the real photo."""
    wrong = []
    for image in images:
        size = photos.size(f"{image.image_id}.jpg", ignore_exif=True)
        if size and size != (image.width, image.height):
            wrong.append(image.image_id)
            image.width, image.height = size
    if wrong:
        logger.warning(
            "image_data.json has the wrong size for %d of the images, such as %s; using the photos' sizes.",
            len(wrong),
            wrong[0],
        )


def _holds_pixel_corners(stored: Real[np.ndarray, "boxes 4"], path: Path) -> bool:
    """Other people's sets do not all keep to centres and sizes on a long side of 1024."""
    stored = stored[np.isfinite(stored).all(axis=1)]
    if not len(stored):
        return False
    first, second = stored[:, :2], stored[:, 2:]
    # In Visual Genome, about one box in eight could be read either way.
    are_ordered = (second >= first).all(axis=1).mean() > 0.9
    if are_ordered and stored.max() > _FAR_OUTSIDE:
        return True
    margin = _FAR_OUTSIDE - _LONG_SIDE
    outside = ((first - second / 2 < -margin) | (first + second / 2 > _FAR_OUTSIDE)).any(axis=1).mean()
    if outside > 0.05:
        raise InputError(
            f"{path}, boxes_1024: seems to hold {'corners' if are_ordered else 'original pixels'}: "
            f"as centres and sizes, {outside:.0%} of the boxes reach far outside 0 to {_LONG_SIDE}. "
            f"Store (centre x, centre y, width, height) with the image's long side scaled to {_LONG_SIDE}, "
            "or write graph lines."
        )
    return False


def _corners(centred: Real[np.ndarray, "boxes 4"]) -> Float64[np.ndarray, "boxes 4"]:
    """The field decodes inside the array, which for integers truncates the first corner towards zero."""
    with np.errstate(invalid="ignore"):  # What is not finite is refused later.
        first = centred[:, :2] - centred[:, 2:] / 2
        first = first if centred.dtype.kind == "f" else np.trunc(first)
        return np.hstack([first, first + centred[:, 2:]])


def _row_range(arrays: _Arrays, kind: str, row: int, length: int, where: str, faults: Faults) -> slice | None:
    first, last = int(arrays[f"img_to_first_{kind}"][row]), int(arrays[f"img_to_last_{kind}"][row])
    if first < 0 and last < 0:  # -1 in the original; pieces cut from it shift that further down.
        return slice(0, 0)
    if 0 <= first <= last + 1 <= length:
        return slice(first, last + 1)
    faults.add(
        f"{where}, img_to_first_{kind} and img_to_last_{kind}",
        f"{first} to {last} is no range within the {length:,} rows. Give an inclusive range, or -1 for none.",
    )
    return None
