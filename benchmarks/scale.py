"""Time and memory on generated sets as large as the largest real ones."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from benchmarks import workloads
from benchmarks.processes import dbiased
from dbiased_jax.config.defaults import defaults
from dbiased_jax.core.features import ImageFeatures
from dbiased_jax.core.graphs import SceneGraph
from dbiased_jax.prepare import writer

VG_IMAGES, VG_BOXES, VG_RELATIONS, VG_TRAINING_ROWS, VG_TEST_IMAGES = (
    108_073,
    1_145_398,
    622_705,
    75_651,
    26_446,
)
_NARROW = 8


def measure(scratch: Path) -> Iterator[dict[str, Any]]:
    def row(work: str, *arguments: object) -> dict[str, Any]:
        return {"work": work, **dbiased(*arguments, cache=scratch / "cache")._asdict()}

    source = _write_vg150(scratch / "vg150")
    yield row("prepare, VG150's size", "prepare", source, "--format", "vg150", "--out", scratch / "vg150-set")

    wide = workloads.random_set(
        {"train": 5000, "val": 200, "test": 500}, workloads.vocabulary_for(defaults(), 2000, 300)
    )
    writer.write(wide, scratch / "wide")
    yield row(
        "train, 2,000 classes and 300 predicates",
        "train",
        "--data",
        scratch / "wide",
        "--workdir",
        scratch / "a",
    )

    for images in (2000, VG_TEST_IMAGES):
        _write_detections(scratch / str(images), images)
    setup = "--config", "quickstart:sgdet", "--config.train.steps=1", "--data", scratch / "2000"
    dbiased("train", *setup, "--workdir", scratch / "b", cache=scratch / "cache")
    for images in (2000, VG_TEST_IMAGES):
        where = "--workdir", scratch / "b", "--data", scratch / str(images)
        yield row(f"evaluate, {images:,} SGDet images of 80 boxes", "evaluate", *where)


def _write_detections(folder: Path, images: int) -> None:
    random, vocabulary = np.random.default_rng(0), workloads.vocabulary_for(defaults())
    features = workloads.noise(random, workloads.DETECTIONS, _NARROW)
    logits = workloads.noise(random, workloads.DETECTIONS, len(vocabulary.objects) + 1)

    def detect(graph: SceneGraph) -> ImageFeatures:
        boxes = np.vstack(
            [graph.boxes, workloads.random_boxes(workloads.DETECTIONS - len(graph.boxes), random)]
        )
        return ImageFeatures(detection_boxes=boxes, detection_features=features, detection_logits=logits)

    graph_set = workloads.random_set({"train": 100, "test": images}, vocabulary)
    writer.write(graph_set, folder, workloads.RandomFeatures(detect))


def _write_vg150(folder: Path) -> Path:
    folder.mkdir()
    random, vocabulary = np.random.default_rng(0), workloads.vocabulary_for(defaults())
    shares = random.dirichlet(np.full(VG_IMAGES, 3.2))
    boxes, relations = (
        2 + random.multinomial(VG_BOXES - 2 * VG_IMAGES, shares),
        random.multinomial(VG_RELATIONS, shares),
    )
    first_box, room = np.repeat(np.cumsum(boxes) - boxes, relations), np.repeat(boxes, relations)
    subjects = random.integers(0, room)
    objects = (subjects + random.integers(1, room)) % room
    with h5py.File(folder / "VG-SGG.h5", "w") as file:
        file["split"] = np.where(np.arange(VG_IMAGES) < VG_TRAINING_ROWS, 0, 2)
        for kind, counts in (("box", boxes), ("rel", relations)):
            file[f"img_to_first_{kind}"] = np.where(counts, np.cumsum(counts) - counts, -1)
            file[f"img_to_last_{kind}"] = np.where(counts, np.cumsum(counts) - 1, -1)
        file["boxes_1024"] = random.integers(
            (150, 150, 10, 10), (870, 610, 300, 300), (VG_BOXES, 4), np.int32
        )
        file["labels"] = random.integers(1, 151, (VG_BOXES, 1))
        file["relationships"] = np.column_stack([subjects, objects]) + first_box[:, None]
        file["predicates"] = random.integers(1, 51, (VG_RELATIONS, 1))
    ids = {"label": vocabulary.object_ids, "predicate": vocabulary.predicate_ids}
    names: dict[str, Any] = {f"{kind}_to_idx": table for kind, table in ids.items()}
    names |= {f"idx_to_{kind}": {id_: name for name, id_ in table.items()} for kind, table in ids.items()}
    (folder / "VG-SGG-dicts.json").write_text(json.dumps(names))
    images = [{"image_id": 10_000 + row, "width": 800, "height": 600} for row in range(VG_IMAGES)]
    (folder / "image_data.json").write_text(json.dumps(images))
    return folder
