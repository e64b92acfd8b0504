"""Results of Ultralytics, supervision and transformers, as graph lines. They are known by their attributes.

All three give corners in pixels. Those are kept as they are, like the corners of every format that we read.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dbiased_jax.core.boxes import are_fractions
from dbiased_jax.core.errors import InputError
from dbiased_jax.formats import class_names
from dbiased_jax.formats.class_names import ClassNames

_PIPELINE_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def is_ultralytics(value: Any) -> bool:
    return hasattr(value, "orig_shape") and hasattr(value, "names")


def is_result(value: Any) -> bool:
    """Of one image. A pipeline's is a plain list of objects, and does not count."""
    if isinstance(value, Mapping):
        return "boxes" in value and not {"objects", "photo"} & value.keys()
    return is_ultralytics(value) or hasattr(value, "xyxy")


def alone(value: Any) -> Any:
    """Detectors answer even one image with a list of results."""
    if not (isinstance(value, list | tuple) and value and is_result(value[0])):
        return value
    if len(value) > 1:
        raise InputError(f"these are the results of {len(value)} images. Give them to `stream`.")
    return value[0]


def fields(result: Any, names: ClassNames | None, needs_labels: bool, where: str) -> dict[str, Any]:
    """The "objects" of a graph line, and what else the result says of its image. Other values pass."""
    result, line = alone(result), dict[str, Any]()
    if not is_result(result):
        return {"objects": list(map(_from_pipeline, result)) if isinstance(result, list | tuple) else result}
    if is_ultralytics(result):
        line["height"], line["width"] = result.orig_shape[:2]
        columns, names = _of_ultralytics(result, where), class_names.of(result.names, "the result's names")
    elif isinstance(result, Mapping):
        columns = _of_transformers(result, where)
    elif hasattr(result, "class_id"):
        line, columns = dict(getattr(result, "metadata", {})), _of_supervision(result)
    else:
        raise InputError(f"{where}: these boxes lack their image's size and names. Give the whole result.")
    objects = _objects(columns, where)
    for entry in objects if needs_labels else ():
        if not isinstance(entry.get("label"), str):
            entry["label"] = _name(entry.get("label"), names, where)
    return line | {"objects": objects}


def _of_ultralytics(result: Any, where: str) -> dict[str, Any]:
    boxes = result.boxes if result.boxes is not None else getattr(result, "obb", None)
    if boxes is None:
        raise InputError(f"{where}: the result has no boxes. Use a model that detects objects.")
    tracks = None if boxes.id is None else list(map(int, _listed(boxes.id)))
    return {"box": boxes.xyxy, "label": boxes.cls, "score": boxes.conf, "track": tracks}


def _of_supervision(result: Any) -> dict[str, Any]:
    data = dict(result.data)
    labels = data.pop("class_name", result.class_id)
    ours = {"box": result.xyxy, "label": labels, "score": result.confidence, "track": result.tracker_id}
    data = {f"data_{key}" if key in ours else key: values for key, values in data.items()}
    return data | {key: values for key, values in ours.items() if values is not None}


def _of_transformers(result: Mapping[str, Any], where: str) -> dict[str, Any]:
    # Grounding DINO's dict warns when "labels" is looked up.
    rest = dict(result.items())
    boxes, scores, labels, texts = (
        rest.pop(key, None) for key in ("boxes", "scores", "labels", "text_labels")
    )
    corners = np.asarray(_listed(boxes), float)
    if corners.ndim == 2 and corners.shape[1] == 4 and are_fractions(corners):
        raise InputError(
            f"{where}: the boxes are fractions of the image. Give the post-processor "
            "target_sizes=[(height, width)]."
        )
    return rest | {"box": boxes, "label": labels if texts is None else texts, "score": scores}


def _from_pipeline(entry: Any) -> Any:
    box = entry.get("box") if isinstance(entry, Mapping) else None
    if isinstance(box, Mapping) and all(corner in box for corner in _PIPELINE_CORNERS):
        return {**entry, "box": [box[corner] for corner in _PIPELINE_CORNERS]}
    return entry


def _objects(columns: Mapping[str, Any], where: str) -> list[dict[str, Any]]:
    count = len(columns["box"])
    objects: list[dict[str, Any]] = [{} for _ in range(count)]
    for key, values in columns.items():
        if values is None:
            continue
        # A user's own arrays, such as masks, stay arrays.
        values = _listed(values) if key == "box" or getattr(values, "ndim", 1) == 1 else values
        if not hasattr(values, "__len__") or len(values) != count:
            raise InputError(f"{where}: {key!r} does not have one value for each of the {count} boxes.")
        for entry, value in zip(objects, values, strict=True):
            entry[key] = value
    return objects


def _listed(values: Any) -> Sequence[Any]:
    """`tolist` also reads a tensor that is on a GPU, has a gradient, or is of a type that NumPy lacks."""
    return values.tolist() if hasattr(values, "tolist") else values


def _name(number: Any, names: ClassNames | None, where: str) -> str:
    if number is None:
        raise InputError(f"{where}: the detections have no classes, and this model needs them.")
    if names is None:
        raise InputError(
            f"{where}: the detections have class numbers, and no names. Give those as "
            "Predictor(class_names=...), for example your model's config.id2label."
        )
    return names.name(float(number), where)
