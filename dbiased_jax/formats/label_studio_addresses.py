"""How Label Studio refers to a photo, and the way back to the photo's own name."""

import contextlib
import functools
import os
import re
from pathlib import Path, PurePosixPath
from urllib.parse import parse_qs, quote, unquote, urlsplit

from dbiased_jax.core.errors import InputError
from dbiased_jax.formats import names
from dbiased_jax.formats.photo_folder import PhotoFolder

_LOCAL_FILES = "/data/local-files/"
_UPLOAD = re.compile(r"(?:^|/)upload/(?:\d+/)?[0-9a-f]{8}-([^/]+)$")


def local_address(path: str) -> str:
    """For a path below Label Studio's document root."""
    return f"{_LOCAL_FILES}?d={quote(os.fsencode(path))}"


def below_root(photo: Path, document_root: Path) -> str:
    # Label Studio follows no links to compare paths, so a link inside the root counts as inside.
    for absolute in (os.path.abspath, os.path.realpath):
        with contextlib.suppress(ValueError):
            return Path(absolute(photo)).relative_to(absolute(document_root)).as_posix()
    raise InputError(
        f"{photo} lies outside {document_root}, from which Label Studio serves files. "
        "Give --document-root a folder above the photos."
    )


def path_in(address: str) -> str:
    try:
        parts = urlsplit(address.strip())
    except ValueError:
        return address
    if f"{parts.path}/".endswith((_LOCAL_FILES, f"{_LOCAL_FILES}/")):
        path = parse_qs(parts.query).get("d", [""])[0]
    elif parts.scheme in ("http", "https") or parts.path.startswith("/data/"):
        path = unquote(parts.path)
    else:  # A bucket's key and a plain path are not quoted.
        path = re.sub(r"^\w+://[^/]*", "", address.strip())
    return path.replace("\\", "/").lstrip("/")


class PhotoNames:
    """Gives the path below the photo folder, or else the name that the photo had before any upload."""

    def __init__(self, photos: PhotoFolder | None) -> None:
        self._photos = photos

    def __call__(self, address: str) -> str:
        path = path_in(address)
        upload = _UPLOAD.search(path)
        name = upload[1] if upload else path
        if self._photos is None:
            return name
        if not upload:
            return self._photos.find(path) or name
        # The folder may be Label Studio's own, with the names that it gave.
        if stored := self._photos.find(PurePosixPath(path).name):
            return stored
        originals = self._by_uploaded_name.get(_as_uploaded(name), [])
        if len(originals) > 1:
            raise InputError(
                f"the upload {name!r} could be {originals[0]} or {originals[1]} in {self._photos.root}. "
                "Name a narrower folder, or the folder in which Label Studio keeps its uploads."
            )
        return str(originals[0]) if originals else name

    @functools.cached_property
    def _by_uploaded_name(self) -> dict[str, list[PurePosixPath]]:
        paths: dict[str, list[PurePosixPath]] = {}
        for path in self._photos.paths if self._photos else ():
            paths.setdefault(_as_uploaded(path.name), []).append(path)
        return paths


def _as_uploaded(name: str) -> str:
    """An upload of "my photo (1).jpg" is stored as "my_photo_1.jpg"."""
    return re.sub(r"[^-\w.]", "", names.clean(name.replace(" ", "_")))
