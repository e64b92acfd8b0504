"""The reference evaluators' cases, as this project's types."""

import dataclasses
import functools
import gzip
import json

import numpy as np
import pytest

from dbiased_jax.core.graphs import SceneGraph, Vocabulary
from dbiased_jax.metrics.ranking import PairScores

CASES = ("vg_predcls", "vg_sgcls", "vg_sgdet", "oi_sgdet")


@dataclasses.dataclass(frozen=True)
class Case:
    vocabulary: Vocabulary
    protocol: str
    task: str
    seen: list | None
    images: list[tuple[SceneGraph, PairScores]]
    expected: dict


def graph(boxes, labels, relations=(), image_id="image", **fields):
    return SceneGraph(
        image_id,
        np.array(boxes, np.float32).reshape(-1, 4),
        np.array(labels, np.int32),
        np.array(relations, np.int32).reshape(-1, 3),
        **{name: np.float32(value) if name.endswith("scores") else value for name, value in fields.items()},
    )


def numbered_vocabulary(objects, predicates):
    return Vocabulary(
        tuple(f"class {i + 1}" for i in range(objects)),
        tuple(f"predicate {i + 1}" for i in range(predicates)),
    )


@functools.cache
def load(shared, name):
    folder = shared / "golden" / "metrics"
    case = json.loads(gzip.decompress((folder / f"{name}.json.gz").read_bytes()))
    images = []
    for image in case["images"]:
        predicted = image["pred"]
        prediction = PairScores(
            np.reshape(predicted["boxes"], (-1, 4)),
            np.int32(predicted["labels"]),
            predicted["scores"],
            np.int32(predicted["pairs"]).reshape(-1, 2),
            np.reshape(predicted["predicate_probs"], (-1, case["predicate_classes"])),
        )
        images.append((graph(**image["gt"], image_id=str(image["id"])), prediction))
    return Case(
        numbered_vocabulary(case["object_classes"] - 1, case["predicate_classes"] - 1),
        "open-images" if name.startswith("oi") else "vg",
        case["task"],
        case["seen_triplets"] or None,
        images,
        json.loads((folder / f"{name}.expected.json").read_text())["unpredicted_images_as_misses"],
    )


def assert_matches(report, case):
    """`report` is the JSON form of a result."""
    assert report["images"] == case.expected["images_counted"]
    for name, fraction in case.expected["metrics"].items():
        assert report["metrics"][name] == pytest.approx(100 * fraction, abs=1e-6), name
    for name, values in case.expected["per_predicate"].items():
        actual = [report["per_predicate"][predicate][name] for predicate in case.vocabulary.predicates]
        assert actual == pytest.approx(np.multiply(values, 1 if name == "gt_count" else 100), abs=1e-6), name
