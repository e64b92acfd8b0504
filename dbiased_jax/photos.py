"""Finding photos, and reading them as upright 8-bit RGB."""

import contextlib
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from PIL import ExifTags, Image, UnidentifiedImageError

from dbiased_jax.errors import InputError
from dbiased_jax.graphs import MAX_SIDE

Photo = UInt8[np.ndarray, "height width 3"]

MAX_PIXELS = 150_000_000
"""Largest photo. It is checked on the header, before any pixel is decoded."""

EXTENSIONS = frozenset({".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})
# Pillow goes by content, not by name, and some of its other readers start outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)


def is_photo(path: str | Path) -> bool:
    """Whether the name has a photo's extension, in any case. The file is not opened."""
    return Path(path).suffix.lower() in EXTENSIONS


def find(folder: str | Path) -> list[Path]:
    """All photos below a folder, sorted. Hidden files and folders, such as thumbnails, are left out."""
    folder = Path(folder)
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder of photos.")
    return sorted(
        path
        for path in folder.rglob("*")
        if is_photo(path)
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def upright_size(path: str | Path, ignore_exif: bool = False) -> tuple[int, int]:
    """Width and height of what `load` returns, from the header alone."""
    with _open(path) as image:
        is_sideways = not ignore_exif and _orientation(image) in _SIDEWAYS_ORIENTATIONS
        return image.size[::-1] if is_sideways else image.size


def load(path: str | Path, ignore_exif: bool = False) -> Photo:
    """The photo as a viewer shows it: turned by its EXIF tag, and on white where it is transparent."""
    with _open(path) as image:
        turn = None if ignore_exif else _TURNS.get(_orientation(image))
        rgb = _to_rgb(image)
    # Each step holds 4 bytes a pixel, so none is kept longer than the next one needs it.
    del image
    if turn is not None:
        rgb = rgb.transpose(turn)
    return np.asarray(rgb)


def checked_size(photo: Photo) -> tuple[int, int]:
    """Width and height of pixels that a user's program has given."""
    if photo.dtype != np.uint8 or photo.shape[2:] != (3,) or not photo.size:
        raise InputError(
            f"A photo must be uint8 of shape (height, width, 3), not {photo.dtype} {photo.shape}."
        )
    _check_size(photo.shape[1], photo.shape[0], "The photo")
    return photo.shape[1], photo.shape[0]


def _check_size(width: int, height: int, name: str | Path) -> None:
    if width * height > MAX_PIXELS:
        raise _too_large(name)
    if max(width, height) > MAX_SIDE:
        raise InputError(f"{name} has a side of more than {MAX_SIDE:,} pixels. Shrink it first.")


def _too_large(name: str | Path) -> InputError:
    return InputError(f"{name} has more than {MAX_PIXELS // 10**6} megapixels. Shrink it first.")


@contextlib.contextmanager
def _open(path: str | Path) -> Iterator[Image.Image]:
    """Opens a photo, and names it in any error, including those of decoding inside the block."""
    try:
        with (
            # Pillow warns of broken metadata and of large photos, without naming the file.
            warnings.catch_warnings(action="ignore"),
            Image.open(path, formats=_FORMATS) as image,
        ):
            _check_size(*image.size, path)
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise _too_large(path) from error
    except UnidentifiedImageError as error:
        raise InputError(f"{path} is not a photo in a known format ({', '.join(_FORMATS)}).") from error
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, struct.error) as error:
        reason = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        raise InputError(f"Cannot read the photo {path}: {reason}.") from error


def _orientation(image: Image.Image) -> int:
    if image.format == "TIFF":  # Pillow turns these itself.
        return 1
    try:
        # The PNG reader's own `getexif` would decode the whole image.
        return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):  # Broken metadata does not spoil the pixels.
        return 1


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow's conversion would clip deep grey at 255, leaving a white image.
        white = 1.0 if image.mode == "F" else 65535.0
        levels = np.nan_to_num(np.array(image, np.float32), copy=False)
        levels.clip(0, white, out=levels)
        levels *= 255 / white
        image = Image.fromarray(np.rint(levels, out=levels).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), _in_mode(image, "RGBA"))
    return _in_mode(image, "RGB")


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    """Decoded. `convert` would copy an image that already has the mode."""
    image.load()
    return image if image.mode == mode else image.convert(mode)
