"""The forms in which a program may give an image, each brought to that of a graph line with a "photo"."""

import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from dbiased_jax import photos
from dbiased_jax.core.errors import InputError
from dbiased_jax.files.local_paths import local_path
from dbiased_jax.formats import detector_results
from dbiased_jax.formats.class_names import ClassNames

PhotoLike = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | Image.Image | np.ndarray
DetectorResult = Any
"""What Ultralytics, supervision or transformers gives for an image."""


def photo_id(path: Path) -> str:
    """A file's name need not be valid text, and an id must."""
    return os.fsencode(path.as_posix()).decode(errors="backslashreplace")


def is_one(value: Any) -> bool:
    """Many of the forms of one image can be iterated over, as if they were several."""
    kinds = str | os.PathLike | bytes | bytearray | memoryview | io.IOBase | Mapping | Image.Image
    return isinstance(value, kinds) or detector_results.is_result(value) or getattr(value, "ndim", 4) != 4


def as_line(image: Any, default_id: str, names: ClassNames | None, needs_labels: bool) -> dict[str, Any]:
    """It has an "id", a "photo" that can be read twice, and "objects". The last two may be None."""
    if isinstance(image, Mapping) and not detector_results.is_result(image):
        line = dict(image)
    elif isinstance(image, tuple) and len(image) == 2 and not isinstance(image[0], Mapping):
        line = {"photo": image[0], "objects": image[1]}
    else:
        line = {"photo": image}
    photo, objects = detector_results.alone(line.get("photo")), line.get("objects")
    if objects is None and _are_objects(photo):
        objects, photo = photo, None
        if detector_results.is_ultralytics(objects):
            default_id = photo_id(Path(path)) if (path := getattr(objects, "path", None)) else default_id
            photo = _from_bgr(getattr(objects, "orig_img", None))
    if isinstance(photo, str | os.PathLike):
        default_id = photo_id(local_path(photo, "photo"))
    where = f"image {line.get('id', default_id)!r}"
    found = detector_results.fields(objects, names, needs_labels, where)
    objects = found["objects"]
    if not needs_labels and isinstance(objects, list):
        objects = [{**each, "label": "any"} if isinstance(each, Mapping) else each for each in objects]
    return {"id": default_id} | found | line | {"photo": _rereadable(photo, where), "objects": objects}


def pixels(photo: Any, ignore_exif: bool) -> photos.Photo | None:
    """Of the "photo" that `as_line` gives."""
    if isinstance(photo, str | os.PathLike):
        return photos.load(local_path(photo, "photo"), ignore_exif)
    if isinstance(photo, bytes):
        return photos.load(photo, ignore_exif)
    return None if photo is None else photos.from_memory(photo, ignore_exif)


def files_of(photo: Any) -> list[Path]:
    """The file that the photo came from, where that is known."""
    photo = detector_results.alone(photo)
    names = (photo, *(getattr(photo, attribute, None) for attribute in ("filename", "name", "path")))
    found = next((name for name in names if isinstance(name, str | os.PathLike) and name), None)
    return [Path(found).expanduser()] if found else []


def _are_objects(value: Any) -> bool:
    is_listed = isinstance(value, list | tuple) and all(isinstance(each, Mapping) for each in value)
    return is_listed or detector_results.is_result(value)


def _from_bgr(image: Any) -> np.ndarray | None:
    return image[..., 2::-1] if isinstance(image, np.ndarray) and image.ndim == 3 else image


def _rereadable(photo: Any, where: str) -> Any:
    if isinstance(photo, list | tuple) or getattr(photo, "ndim", 3) == 4:
        raise InputError(f"{where}: {len(photo)} photos, where one is expected. Give many to `stream`.")
    if isinstance(photo, io.TextIOBase) or getattr(photo, "closed", False):
        raise InputError(f'{where}: the photo\'s file is closed, or open as text. Open it with "rb".')
    photo = photo.read() if hasattr(photo, "read") else photo
    return bytes(photo) if isinstance(photo, bytearray | memoryview) else photo
