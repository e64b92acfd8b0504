"""Tasks that Label Studio imports, with each graph as a prediction to correct, and their labelling config."""

import logging
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO
from xml.etree import ElementTree

import msgspec
import numpy as np
from jaxtyping import Float64
from PIL import ExifTags, Image

from dbiased_jax import photos
from dbiased_jax.core.errors import InputError
from dbiased_jax.formats.label_studio_addresses import below_root, local_address
from dbiased_jax.formats.writers.base import WRITERS, Line, Writer

logger = logging.getLogger(__name__)

_IMAGE, _LABEL = "image", "label"
"""The names by which results refer to the config's tags."""
_NOT_IN_XML = re.compile("[\0-\x1f\ufffe\uffff]")
# For each EXIF orientation: whether the turn swaps the axes, and then mirrors x and y.
_TURNS = {
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


@WRITERS.register("label-studio")
class LabelStudio(Writer):
    general_suffixes = (".json",)
    companion_suffix = ".xml"

    def write(self, lines: Iterable[Line], file: TextIO) -> None:
        paths = {
            image_id: below_root(photo, self.document_root or Path(photo.absolute().anchor))
            for image_id, photo in self.photos.items()
        }
        unplaced = 0
        file.write("[")
        for position, line in enumerate(lines):
            unplaced += line["id"] not in paths
            task = self._task(line, paths.get(line["id"]) or line.get("photo") or line["id"])
            file.write(("," if position else "") + "\n" + msgspec.json.encode(task).decode())
        file.write("\n]\n")
        if unplaced:
            logger.warning(
                "%d of the images have no photo under --photos. Label Studio will look for them by name "
                "in its document root, and their boxes are taken to refer to the upright photo.",
                unplaced,
            )

    def write_companion(self, file: TextIO) -> None:
        view = ElementTree.Element("View")
        ElementTree.SubElement(
            view, "Image", name=_IMAGE, value=f"${_IMAGE}", zoom="true", zoomControl="true"
        )
        labels = ElementTree.SubElement(view, "RectangleLabels", name=_LABEL, toName=_IMAGE)
        relations = ElementTree.SubElement(view, "Relations")
        for parent, tag, listed in (
            (labels, "Label", self.vocabulary.objects),
            (relations, "Relation", self.vocabulary.predicates),
        ):
            for name in listed:
                if _NOT_IN_XML.search(name):
                    raise InputError(f"the name {name!r} has a character that XML cannot hold. Rename it.")
                ElementTree.SubElement(parent, tag, value=name)
        ElementTree.indent(view)
        file.write(ElementTree.tostring(view, encoding="unicode") + "\n")

    def _task(self, line: Line, path: str) -> dict[str, Any]:
        percentages, size = _upright_percentages(line, self.photos.get(line["id"]))
        regions = [
            _region(position, entry, corners, size)
            for position, (entry, corners) in enumerate(
                zip(line["objects"], percentages.tolist(), strict=True)
            )
        ]
        prediction: dict[str, Any] = {"model_version": "dbiased", "result": [*regions, *_relations(line)]}
        if scores := [region["score"] for region in regions if "score" in region]:
            prediction["score"] = round(sum(scores) / len(scores), 4)
        origin = {field: line[field] for field in ("id", "split") if field in line}
        return {
            "data": {_IMAGE: local_address(path)},
            "meta": {"dbiased": origin | dict(zip(("width", "height"), size, strict=False))},
            "predictions": [prediction],
        }


def _upright_percentages(
    line: Line, photo: Path | None
) -> tuple[Float64[np.ndarray, "objects 2 2"], tuple[int, ...]]:
    """Both corners of each box, and any size, as a browser shows the photo: after its EXIF turn."""
    size = tuple(line[side] for side in ("width", "height") if side in line)
    if line["objects"] and not size:
        raise InputError(
            f"image {line['id']!r} has no width and height, of which Label Studio's boxes are percentages. "
            "Add them, or give --photos."
        )
    corners = np.array([entry["box"] for entry in line["objects"]], np.float64).reshape(-1, 2, 2)
    corners = (100 * corners / (size or 1)).clip(0, 100)
    if photo and line.get("ignore_exif") and (turn := _TURNS.get(_orientation(photo))):
        swaps, *mirrors = turn
        if swaps:
            corners, size = corners[..., ::-1], size[::-1]
        corners = np.sort(np.where(mirrors, 100 - corners, corners), axis=1)
    return corners, size


def _orientation(photo: Path) -> Any:
    photos.upright_size(photo)  # Names a file that is no photo.
    try:
        with Image.open(photo, formats=("JPEG", "PNG", "WEBP", "AVIF")) as image:
            return image.getexif().get(ExifTags.Base.Orientation)
    except (OSError, SyntaxError, ValueError):  # Browsers turn no other kind, and none with broken metadata.
        return None


def _region(position: int, entry: Line, corners: list[list[float]], size: tuple[int, ...]) -> dict[str, Any]:
    (x1, y1), (x2, y2) = corners
    box = {"x": x1, "y": y1, "width": x2 - x1, "height": y2 - y1, "rotation": 0}
    region = {
        "id": f"box{position}",
        "type": "rectanglelabels",
        "from_name": _LABEL,
        "to_name": _IMAGE,
        "original_width": size[0],
        "original_height": size[1],
        "image_rotation": 0,
        "value": box | {"rectanglelabels": [entry["label"]]},
    }
    return region | ({"score": min(entry["score"], 1)} if "score" in entry else {})


def _relations(line: Line) -> Iterator[dict[str, Any]]:
    """The editor keeps only the first relation of a pair, so that one holds all its predicates."""
    predicates: dict[tuple[int, int], dict[str, None]] = {}
    for relation in line["relations"]:
        predicates.setdefault((relation["subject"], relation["object"]), {})[relation["predicate"]] = None
    for (subject, object_), labels in predicates.items():
        ends = {"from_id": f"box{subject}", "to_id": f"box{object_}"}
        yield {"type": "relation", **ends, "direction": "right", "labels": list(labels)}
