"""Finds each image's photo, however the folders below the photo folder are arranged."""

import collections
import dataclasses
import functools
import hashlib
import itertools
import logging
import os
from pathlib import Path, PurePosixPath

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.graphs import GraphSet, SceneGraph
from dbiased_jax.files.faults import Faults
from dbiased_jax.files.text_files import walk
from dbiased_jax.formats import names
from dbiased_jax.photos import Photo, is_photo, load, upright_size

logger = logging.getLogger(__name__)


class PhotoFolder:
    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise InputError(f"--photos {root}: no such folder.")
        self.root = root
        self._upright_size = functools.cache(upright_size)

    def find(self, name: str, split: str | None = None) -> str | None:
        """The path below the root of the photo that a source calls `name`.

        Leading folders and the extension may differ, but "park/17.jpg" is never "beach/17.jpg".
        """
        if os.path.isfile(self.root / name):  # noqa: PTH113 (Path.is_file raises for an overlong name.)
            return name
        wanted = PurePosixPath(name.replace("\\", "/"))
        candidates = [
            path for path in self._paths_by_stem.get(_stem(wanted), []) if _same_folders(path, wanted)
        ]
        candidates = [path for path in candidates if path.name == wanted.name] or candidates
        if len(candidates) > 1 and split:
            candidates = [path for path in candidates if _lies_in_split(path, split)] or candidates
        if len(candidates) > 1:
            # "home/photos/park/17.jpg" is "park/17.jpg" rather than "17.jpg".
            depth = max(len(path.parts) for path in candidates)
            if depth <= len(wanted.parts):
                candidates = [path for path in candidates if len(path.parts) == depth]
        if len(candidates) > 1:
            raise InputError(
                f"--photos {self.root}: image {name!r} could be {candidates[0]} or {candidates[1]}. "
                "Name a narrower folder, or remove one of the two."
            )
        return str(candidates[0]) if candidates else None

    def size(self, name: str, split: str | None = None, ignore_exif: bool = False) -> tuple[int, int] | None:
        """Width and height, or None if the folder lacks the photo."""
        path = self.find(name, split)
        return None if path is None else self._upright_size(self.root / path, ignore_exif)

    def attach(self, graph_set: GraphSet) -> GraphSet:
        """Sets `photo` on every graph whose photo is found, and `size` where the source states none."""
        graphs: list[SceneGraph] = []
        missing = []
        with Faults() as faults:
            for graph in graph_set.graphs:
                try:
                    path = self._fitting_photo(graph)
                except InputError as error:
                    faults.add(f"image {graph.id!r}", str(error))
                    continue
                if path is None:
                    missing.append(graph.photo or graph.id)
                    graphs.append(graph)
                    continue
                size = graph.size or self.size(path, ignore_exif=graph.ignore_exif)
                graphs.append(dataclasses.replace(graph, photo=None if path == graph.id else path, size=size))
        if len(missing) == len(graphs):
            raise InputError(f"--photos {self.root}: holds none of the photos, such as {missing[0]!r}.")
        if missing:
            logger.warning("%s lacks %d of the photos, such as %r.", self.root, len(missing), missing[0])
        return dataclasses.replace(graph_set, graphs=self._sharing_copies(graphs))

    def load(self, graph: SceneGraph) -> Photo:
        """The pixels that the graph's boxes refer to."""
        if (path := self._fitting_photo(graph)) is None:
            raise InputError(f"--photos {self.root} lacks {graph.photo or graph.id!r}.")
        return load(self.root / path, graph.ignore_exif)

    def _fitting_photo(self, graph: SceneGraph) -> str | None:
        path = self.find(graph.photo or graph.id, graph.split)
        size = self.size(path, ignore_exif=graph.ignore_exif) if path else None
        if path and graph.size and size and not is_resized_copy(size, graph.size):
            raise InputError(self._contradiction(graph, path))
        return path

    def _sharing_copies(self, graphs: list[SceneGraph]) -> list[SceneGraph]:
        """Unsplit images whose files are equal name one photo, so that a cut keeps them together."""
        by_length, first_copies = collections.defaultdict(list), dict[bytes, str]()
        for name in sorted({graph.photo or graph.id for graph in graphs if graph.split is None}):
            if os.path.isfile(self.root / name):  # noqa: PTH113
                by_length[(self.root / name).stat().st_size].append(name)
        originals = {
            name: first_copies.setdefault(hashlib.sha256((self.root / name).read_bytes()).digest(), name)
            for name in itertools.chain(*(alike for alike in by_length.values() if len(alike) > 1))
        }
        copies = {name: original for name, original in originals.items() if name != original}
        return [
            dataclasses.replace(graph, photo=copies[name])
            if (name := graph.photo or graph.id) in copies
            else graph
            for graph in graphs
        ]

    def _contradiction(self, graph: SceneGraph, path: str) -> str:
        size, other_way = (
            self.size(path, ignore_exif=flag) for flag in (graph.ignore_exif, not graph.ignore_exif)
        )
        remedy = "Use the photo that was annotated, or correct the stated size."
        if other_way and graph.size and is_resized_copy(other_way, graph.size):
            remedy = (
                f"That fits the photo {'after' if graph.ignore_exif else 'before'} the turn in its EXIF tag. "
                f'If the boxes do too, set "ignore_exif": {str(not graph.ignore_exif).lower()} '
                "in the image's graph line (`dbiased convert` writes such lines)."
            )
        return f"{self.root / path} is {size}, but the stated size is {graph.size}. {remedy}"

    @functools.cached_property
    def paths(self) -> list[PurePosixPath]:
        """Of all photos, below the root."""
        return list(filter(is_photo, walk(self.root, skip_hidden_folders=True)))

    @functools.cached_property
    def _paths_by_stem(self) -> dict[str, list[PurePosixPath]]:
        paths = collections.defaultdict(list)
        for path in self.paths:
            paths[_stem(path)].append(path)
        return paths


def is_resized_copy(size: tuple[int, int], stated: tuple[int, int]) -> bool:
    """Whether the two have one shape, give or take 1% and the rounding of a side."""
    if size != stated and size == stated[::-1]:
        return False
    first, second = size[0] * stated[1], size[1] * stated[0]
    return abs(first - second) <= 0.01 * first + max(*size, *stated)


def _stem(path: PurePosixPath) -> str:
    return names.clean(path.stem if is_photo(path.name) else path.name)


def _lies_in_split(path: PurePosixPath, split: str) -> bool:
    return any(names.split_in(Path(folder)) == split for folder in path.parent.parts)


def _same_folders(first: PurePosixPath, second: PurePosixPath) -> bool:
    """Whether the folders agree as far up as both paths go."""
    pairs = zip(reversed(first.parent.parts), reversed(second.parent.parts), strict=False)
    return all(names.clean(one) == names.clean(other) for one, other in pairs)
