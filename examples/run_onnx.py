"""Prints a photo's best triplets. It needs only `pip install onnxruntime numpy pillow`.

python run_onnx.py model.onnx PHOTO [COUNT]
"""

import json
import sys
from collections.abc import Iterator

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def read_photo(path: str) -> np.ndarray:
    """As a viewer shows it: turned by its EXIF tag, and on white where it is transparent."""
    with Image.open(path) as photo:
        upright = ImageOps.exif_transpose(photo)
    if upright.mode.startswith("I;16"):  # Pillow would clip these to white.
        upright = Image.fromarray((np.asarray(upright) / 257).round().astype(np.uint8))
    upright = upright.convert("RGBA")
    return np.asarray(Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB"))


def triplets(session: onnxruntime.InferenceSession, pixels: np.ndarray) -> Iterator[tuple]:
    """Score, subject, predicate, object and the two boxes, best first."""
    metadata = session.get_modelmeta().custom_metadata_map
    objects, predicates = (json.loads(metadata[key]) for key in ("object_names", "predicate_names"))
    boxes, labels, rows, scores = session.run(["boxes", "labels", "triplets", "scores"], {"image": pixels})
    for score, (subject, object_, predicate) in zip(scores.tolist(), rows, strict=True):
        names = objects[labels[subject]], predicates[predicate], objects[labels[object_]]
        yield score, *names, boxes[subject].tolist(), boxes[object_].tolist()


def main(model: str, photo: str, count: str = "10") -> None:
    session = onnxruntime.InferenceSession(model)
    for score, *names, first, second in list(triplets(session, read_photo(photo)))[: int(count)]:
        print(f"{score:.4f}", *names, [*map(round, first)], [*map(round, second)], sep="\t")


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(*sys.argv[1:])
