"""Names the file of each image's drawing."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from dbiased_jax import photos
from dbiased_jax.core.errors import InputError


def drawing_paths(ids: Sequence[str], folder: Path, overwrite: bool, suffix: str = ".png") -> dict[str, Path]:
    """A file directly in `folder` for each image. An id never decides more than the file's name."""
    paths: dict[str, Path] = {}
    uses: dict[str, int] = {}
    for image_id in ids:
        name = PurePosixPath(image_id.replace("\\", "/")).name
        stem = PurePosixPath(name).stem if photos.is_photo(name) else name
        stem = "".join(c if c.isalnum() or c in "-_ " else "_" for c in stem)[:60] or "image"
        uses[stem.casefold()] = use = uses.get(stem.casefold(), 0) + 1
        paths[image_id] = folder / (f"{stem}{suffix}" if use == 1 else f"{stem}.{use}{suffix}")
    if not overwrite and (taken := next((path for path in paths.values() if path.exists()), None)):
        raise InputError(f"{taken} exists. Choose another folder for the drawings, or pass --overwrite.")
    return paths
