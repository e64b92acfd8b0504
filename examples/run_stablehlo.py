"""Runs an exported model without dbiased-jax. It needs only `pip install jax flatbuffers`.

    python run_stablehlo.py MODEL_FOLDER IMAGE.npz

The .npz file holds one image's arrays, under the names of "inputs" in the folder's model.json.
"""

import hashlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

PAIR_AXIS = "boxes * (boxes - 1)"


class Model:
    def __init__(self, folder: Path) -> None:
        self.manifest = json.loads((folder / "model.json").read_text(encoding="utf-8"))
        if self.manifest["format_version"] != 1:
            raise ValueError(f"{folder} has format version {self.manifest['format_version']}, not 1.")
        for name, digest in self.manifest["sha256"].items():
            with (folder / name).open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != digest:
                    raise ValueError(f"{folder / name} is damaged, or belongs to another export.")
        with np.load(folder / "weights.npz") as archive:
            self.weights = jax.device_put(dict(archive))
        self.call = jax.jit(jax.export.deserialize(bytearray((folder / "model.stablehlo").read_bytes())).call)

    def __call__(self, **image: Any) -> dict[str, np.ndarray]:
        inputs, outputs, limit = (self.manifest[key] for key in ("inputs", "outputs", "max_boxes"))
        if set(image) != (names := set(inputs) - {"count"}):
            raise ValueError(f"The model reads {sorted(names)}, not {sorted(image)}.")
        image["count"] = count = len(image["boxes"])
        if count > limit:
            raise ValueError(f"{count} boxes pass this model's limit of {limit}.")

        # JAX compiles once for each shape, so few shapes are better than exact ones.
        rows = min(limit, 32 * (max(count - 1, 0) // 32 + 1))
        real, padded = ({"boxes": n, PAIR_AXIS: n * (n - 1)} for n in (count, rows))
        for name, form in inputs.items():
            image[name] = values = np.asarray(image[name], form["dtype"])
            if form["shape"] and (axis := form["shape"][0]) in real:
                if len(values) != real[axis]:
                    raise ValueError(f"{name} has {len(values)} rows; {count} boxes need {real[axis]}.")
                padding = np.zeros((padded[axis] - len(values), *form["shape"][1:]), values.dtype)
                image[name] = np.concatenate([values, padding]) if len(values) else padding

        result = jax.device_get(self.call(self.weights, image))
        if not result.pop("valid"):
            raise ValueError("A label, box or size is out of range, or a feature is not finite.")
        return {name: values[: real[outputs[name]["shape"][0]]] for name, values in result.items()}

    def relations(self, result: dict[str, np.ndarray]) -> Iterator[tuple[float, str, str, str]]:
        """Each pair's best predicate, best pair first, ranked as `dbiased predict` does."""
        objects = [f"{self.manifest['object_names'][label]} {n}" for n, label in enumerate(result["labels"])]
        foreground = result["probabilities"][:, 1:]
        scores = foreground.max(axis=1) * result["scores"][result["pairs"]].prod(axis=1)
        for row in np.argsort(-scores, kind="stable"):
            subject, object_ = (objects[index] for index in result["pairs"][row])
            yield (
                scores[row],
                subject,
                self.manifest["predicate_names"][foreground[row].argmax() + 1],
                object_,
            )


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    model = Model(Path(sys.argv[1]))
    for score, *names in list(model.relations(model(**np.load(sys.argv[2]))))[:10]:
        print(f"{score:.3f}", *names, sep="\t")
