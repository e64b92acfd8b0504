"""A user's own features: one `.npz` file per image, with the keys of `ImageFeatures`."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from dbiased_jax.core.errors import InputError
from dbiased_jax.core.features import FeatureOrigin, ImageFeatures
from dbiased_jax.core.graphs import SceneGraph
from dbiased_jax.datasets.feature_checks import check_limits
from dbiased_jax.files import array_files, typed_json
from dbiased_jax.files.text_files import file_stamp
from dbiased_jax.formats import names, repeats

_KEYS = tuple(field.name for field in dataclasses.fields(ImageFeatures))


class FeatureFiles:
    def __init__(self, folder: Path, graphs: Sequence[SceneGraph]) -> None:
        if not folder.is_dir():
            raise InputError(f"{folder}: no such folder of features.")
        self._paths = _locate(folder, graphs)
        self._listed = {graph.id: graph for graph in graphs}
        self._unsized = {graph.id for graph in graphs if graph.size is None}
        self.origin = FeatureOrigin()
        if (listing := folder / "classes.json").exists():
            classes = tuple(map(names.clean, typed_json.load(listing, list[str])))
            self.origin = FeatureOrigin(classes={"box_logits": classes, "detection_logits": classes})

    def where(self, graph: SceneGraph) -> str:
        return str(self._paths[graph.id])

    def stamp(self, graph: SceneGraph) -> bytes:
        return file_stamp(self._paths[graph.id])

    def features(self, graphs: Sequence[SceneGraph]) -> Iterator[ImageFeatures]:
        for graph in graphs:
            shapes = {key: header.shape for key, header in array_files.headers(self._paths[graph.id]).items()}
            if unknown := [key for key in shapes if key not in _KEYS]:
                hint = names.suggestion(unknown[0], _KEYS) or f" The keys are {', '.join(_KEYS)}."
                raise InputError(f"{self.where(graph)}: unknown array {unknown[0]!r}.{hint}")
            if graph.id in self._unsized and shapes.keys() & {"feature_map", "detection_boxes"}:
                raise InputError(
                    f"{self.where(graph)}: a map or detections need the image's size. "
                    f"State the width and height of {graph.id!r}."
                )
            check_limits(shapes, self.where(graph))
            arrays, listed = array_files.load(self._paths[graph.id]), self._listed[graph.id]
            for key in ("box_features", "box_logits"):
                # Of an object that was listed several times, the first row stays.
                if len(graph.boxes) < len(listed.boxes) and shapes.get(key, ())[:1] == (len(listed.boxes),):
                    arrays[key] = arrays[key][repeats.distinct(listed)[0]]
            yield ImageFeatures(**arrays)


def _locate(folder: Path, graphs: Sequence[SceneGraph]) -> dict[str, Path]:
    """The image "park/17.jpg" has its file at "park/17.jpg.npz" or "park/17.npz"."""
    available = {
        path.relative_to(folder).as_posix()[: -len(".npz")]: path
        for path in folder.rglob("*")
        if path.suffix.lower() == ".npz"
    }
    paths: dict[str, Path] = {}
    owners: dict[Path, str] = {}
    missing = []
    for graph in graphs:
        path = available.get(graph.id) or available.get(graph.id.removesuffix(PurePosixPath(graph.id).suffix))
        if path is None:
            missing.append(graph.id)
        elif path in owners:
            raise InputError(f"{path} fits both {owners[path]!r} and {graph.id!r}. Name each file <id>.npz.")
        else:
            paths[graph.id], owners[path] = path, graph.id
    if missing:
        raise InputError(
            f"{folder}: {len(missing):,} of {len(graphs):,} images have no feature file, such as "
            f"{', '.join(map(repr, missing[:3]))}. Name each file <id>.npz."
        )
    return paths
