"""The share of relations whose two objects are found."""

import dataclasses

import numpy as np
import pytest

from dbiased_jax import Scorer, Vocabulary
from dbiased_jax.core.features import ImageFeatures
from dbiased_jax.datasets.records import Example
from dbiased_jax.prepare import detection_report
from tests.builders import graph_of

VOCABULARY = Vocabulary(("cup", "desk"), ("on",))
BOXES = [[0, 0, 19, 19], [30, 30, 49, 49], [60, 60, 79, 79], [0, 60, 19, 79]]
TRUTH = graph_of(BOXES, [1, 2, 1, 2], [[0, 1, 1], [2, 1, 1], [0, 3, 1], [2, 3, 1]])


def test_a_misnamed_or_missed_object_takes_its_relations_out_of_reach():
    scorer = Scorer(VOCABULARY, task="sgdet")
    scorer.add(dataclasses.replace(TRUTH, relations=TRUTH.relations[:0]), TRUTH)
    scorer.add(TRUTH, graph_of(BOXES[:3], [1, 2, 2], [[0, 1, 1]]))
    scorer.add(TRUTH, TRUTH)
    metrics = scorer.result().metrics
    assert metrics["both_ends"] == metrics["R@100"] == pytest.approx(100 * 5 / 8)


@pytest.mark.parametrize(("names", "named"), [(None, "25.0"), (("Cup", "desk"), "25.0"), (("a", "b"), "0.0")])
def test_prepare_also_tells_the_share_under_any_name(names, named):
    features = ImageFeatures(detection_boxes=TRUTH.boxes[:3], detection_logits=5 * np.eye(3)[[1, 2, 2]])
    text = " ".join(detection_report.describe([Example(TRUTH, features)], VOCABULARY, names).split())
    assert f"both ends of {named}% of the relations under the right names, and of 50.0% under any" in text
