"""Finding photos, and reading them as upright 8-bit RGB."""

import collections
import contextlib
import io
import os
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
from jaxtyping import UInt8
from PIL import ExifTags, Image, UnidentifiedImageError

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import MAX_SIDE

Photo = UInt8[np.ndarray, "height width 3"]

MAX_PIXELS = 150_000_000
"""Largest photo. It is checked on the header, before any pixel is decoded."""

_HEIF_EXTENSIONS = (".heic", ".heif", ".hif")
EXTENSIONS = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".mpo"}
    | {".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp", *_HEIF_EXTENSIONS}
)
EXTENSION_LIST = ", ".join(sorted(EXTENSIONS))
# Pillow goes by content, not by name, and some of its other readers start outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
_HEADER = 40
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs")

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
_INVERSES = {6: 8, 8: 6}
"""The other orientations undo themselves."""


def is_photo(path: str | os.PathLike[str]) -> bool:
    """Whether the name has a photo's extension, in any case. The file is not opened."""
    return Path(path).suffix.lower() in EXTENSIONS


def find(folder: str | Path) -> list[Path]:
    """All photos below a folder, sorted. Hidden files and folders, such as thumbnails, are left out."""
    return survey(Path(folder))[0]


def survey(folder: Path) -> tuple[list[Path], collections.Counter[str]]:
    """What `find` gives, and how many of each kind it passes over."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder of photos.")
    found, skipped = [], collections.Counter[str]()
    for path in sorted(folder.rglob("*")):
        if any(part.startswith(".") for part in path.relative_to(folder).parts):
            skipped.update(["hidden photos"] if is_photo(path) else [])
        elif path.is_dir():
            if path.is_symlink() or not os.access(path, os.R_OK):
                skipped["links to folders" if path.is_symlink() else "unreadable folders"] += 1
        elif not path.exists():
            skipped["broken links"] += 1
        elif is_photo(path) and path.is_file():
            found.append(path)
        else:
            skipped[f"{path.suffix.lower()} files" if path.suffix else "files without an extension"] += 1
    return found, skipped


def upright_size(path: str | Path, ignore_exif: bool = False) -> tuple[int, int]:
    """Width and height of what `load` returns, from the header alone."""
    with _open(path) as image:
        is_sideways = _pending_orientation(image, ignore_exif) in _SIDEWAYS_ORIENTATIONS
        return image.size[::-1] if is_sideways else image.size


def load(path: str | Path | bytes, ignore_exif: bool = False) -> Photo:
    """The photo as a viewer shows it: turned by its EXIF tag, and on white where it is transparent.

    Bytes are the content of a file.
    """
    with _open(path) as image:
        turn = _TURNS.get(_pending_orientation(image, ignore_exif))
        rgb = _to_rgb(image)
    # Each step holds 4 bytes a pixel, so none is kept longer than the next one needs it.
    del image
    if turn is not None:
        rgb = rgb.transpose(turn)
    return np.asarray(rgb)


def from_memory(photo: Image.Image | np.ndarray, ignore_exif: bool = False) -> Photo:
    """A PIL image of any mode, or an array of RGB, RGBA or grey pixels, as `load` would give its file."""
    if not isinstance(photo, Image.Image):
        pixels = np.asarray(photo)
        pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
        is_grey = pixels.ndim == 2 and pixels.dtype in (np.uint8, np.uint16)
        if not (is_grey or (pixels.shape[2:] == (4,) and pixels.dtype == np.uint8)):
            checked_size(pixels)
            return pixels
        photo = Image.fromarray(pixels)
    with _naming_errors(getattr(photo, "filename", None) or "in memory"):
        _check_size(*photo.size, "The photo")
        turn = _TURNS.get(_pending_orientation(photo, ignore_exif))
        rgb = _to_rgb(photo)
    pixels = np.asarray(rgb if turn is None else rgb.transpose(turn))
    checked_size(pixels)
    return pixels


def checked_size(photo: np.ndarray) -> tuple[int, int]:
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
def _open(source: str | Path | bytes) -> Iterator[Image.Image]:
    """Opens a photo, and names it in any error, including those of decoding inside the block."""
    path = f"<{len(source):,} bytes>" if isinstance(source, bytes) else source
    with (
        _naming_errors(path),
        io.BufferedReader(io.BytesIO(source))
        if isinstance(source, bytes)
        else Path(source).open("rb") as file,
    ):
        header = file.peek(_HEADER)[:_HEADER]
        is_heif = header[4:8] == b"ftyp" and any(brand in header for brand in _HEIF_BRANDS)
        with _open_heif(file, path) if is_heif else Image.open(file, formats=_FORMATS) as image:
            _check_size(*image.size, path)
            yield image


def _open_heif(file: IO[bytes], path: str | Path) -> Image.Image:
    """Without registering the reader, which would change Pillow for the whole process."""
    try:
        from pillow_heif import HeifImageFile
    except ImportError:
        raise InputError(f"{path} is a HEIC photo. To read those, run `pip install pillow-heif`.") from None
    return HeifImageFile(file)


@contextlib.contextmanager
def _naming_errors(path: str | Path) -> Iterator[None]:
    try:
        # Pillow warns of broken metadata and of large photos, without naming the file.
        with warnings.catch_warnings(action="ignore"):
            yield
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise _too_large(path) from error
    except UnidentifiedImageError as error:
        raise InputError(f"{path} is not a photo in a known format ({', '.join(_FORMATS)}, HEIC).") from error
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, RuntimeError, struct.error) as error:
        reason = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        raise InputError(f"Cannot read the photo {path}: {reason}.") from error


def _pending_orientation(image: Image.Image, ignore_exif: bool) -> int:
    """The turn that is left to make after Pillow has decoded the image."""
    if image.format != "TIFF":
        return 1 if ignore_exif else _orientation(image)
    # Pillow turns these itself.
    made = image.getexif().get(ExifTags.Base.Orientation, 1) if ignore_exif else 1
    return _INVERSES.get(made, made)


def _orientation(image: Image.Image) -> int:
    try:
        # The PNG reader's own `getexif` would decode the whole image.
        return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):  # Broken metadata does not spoil the pixels.
        return 1


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow's conversion would clip deep grey at 255, leaving a white image.
        levels = np.nan_to_num(np.array(image, np.float32), copy=False)
        white = _white_level(image.mode, levels)
        levels.clip(0, white, out=levels)
        levels *= 255 / white
        image = Image.fromarray(np.rint(levels, out=levels).astype(np.uint8))
    if image.mode == "La":  # Pillow converts this to nothing else.
        image = image.convert("LA")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), _in_mode(image, "RGBA"))
    return _in_mode(image, "RGB")


def _white_level(mode: str, levels: np.ndarray) -> float:
    """Modes I and F state no range, and `convert` fills them with 8-bit values. Highlights may overshoot."""
    usual = {"F": (1, 255), "I": (255,)}.get(mode, ())
    return next((white for white in usual if levels.max(initial=0) <= 2 * white), 65535)


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    """Decoded. `convert` would copy an image that already has the mode."""
    image.load()
    return image if image.mode == mode else image.convert(mode)
