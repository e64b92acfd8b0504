"""Refuses addresses such as gs://bucket/run, which would otherwise become local folders."""

import os
import re
from pathlib import Path, PurePath

from dbiased_jax.core.errors import InputError

# A Path keeps one slash of the two, and none at its end. A single letter is a Windows drive.
_SCHEME = re.compile(r"\s*([a-z][a-z0-9+.-]+):/", re.IGNORECASE)


def local_path(path: str | os.PathLike[str], name: str) -> Path:
    """`path` as a Path. `name` is what the user calls it, such as "--workdir" or "config.data.path"."""
    if found := _SCHEME.match(f"{path.as_posix()}/" if isinstance(path, PurePath) else os.fspath(path)):
        raise InputError(
            f"{name} is a {found[1]}:// address, and only paths in the file system work. "
            "Mount the bucket, for example with gcsfuse, or copy the files, and give that path."
        )
    return Path(path)


def local_detector(detector: str | os.PathLike[str], name: str) -> str:
    """A detector's name may start with its kind, and "detr:/home/me/detr" is no address."""
    if not isinstance(detector, str):
        return str(local_path(detector, name))
    if found := re.search(r"[\w+.-]+://", detector):
        local_path(found[0], name)
    return detector
