"""Every figure against a worked example, and against the plain implementation on random scenes."""

from statistics import mean

import numpy as np
import pytest

from dbiased_jax.metrics.average_precision import all_point_ap, coco_ap
from dbiased_jax.metrics.scorer import Scorer
from tests.metrics import plain
from tests.metrics.golden import graph, numbered_vocabulary

APART = [[0, 0, 9, 9], [20, 0, 29, 9], [40, 0, 49, 9]]
SEEDS = range(8)


def score(images, vocabulary=plain.VOCABULARY, **options):
    scorer = Scorer(vocabulary, **options)
    for image in images:
        scorer.add(*image)
    return scorer.result()


def assert_includes(metrics, expected):
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=1e-9)


def test_recalls_average_within_images_first():
    first = graph(APART, [1, 2, 3], [[0, 1, 1], [0, 1, 1], [0, 1, 2], [0, 2, 3]])
    second = graph(APART, [1, 2, 3], [[0, 1, 1]])
    images = [
        (first, graph(APART, [1, 2, 3], [[0, 1, 2], [0, 1, 1], [0, 2, 4]], relation_scores=[0.2, 0.7, 0.5])),
        (second, graph(APART, [1, 2, 3], [[0, 1, 2]])),
    ]
    tail = np.arange(51) > 2
    scores = score(images, numbered_vocabulary(3, 50), task="predcls", seen=[[1, 2, 1]], tail=tail)
    recall, mean_recall = (2 / 4 + 0) / 2 * 100, (1 / 2) / 50 * 100
    expected = {"R@20": recall, "mR@20": mean_recall, "A@20": 40, "Mean": 13, "F@50": 50 / 26}
    expected |= {"ng-R@20": 37.5, "ng-mR@20": 3, "zR@20": 0, "ng-zR@20": 50}
    expected |= {"present_mR@20": 50 / 3, "head_mR@20": 25, "tail_mR@20": 0}
    assert_includes(scores.metrics, expected)
    assert_includes(scores.per_predicate["predicate 1"], {"gt_count": 3, "R@100": 50})


def test_half_overlap_counts_for_recall_but_not_for_relation_ap():
    truth = graph(APART[:2], [1, 2], [[0, 1, 1]])
    prediction = graph([[0, 0, 9, 4], APART[1]], [1, 2], [[0, 1, 1]])
    expected = {"R@50": 100, "wmAP_rel": 0, "wmAP_phr": 100, "mAP_phr": 20, "score_wtd": 60}
    assert_includes(score([(truth, prediction)], protocol="open-images").metrics, expected)


def test_average_precision_of_hit_miss_hit():
    outcomes = np.array([True, False, True])
    assert all_point_ap(outcomes, annotated=3) == pytest.approx(1 / 3 + 1 / 3 * 2 / 3)
    assert coco_ap(outcomes, annotated=3) == pytest.approx((34 + 33 * 2 / 3) / 101)


def test_detection_keeps_a_hundred_boxes_of_a_class():
    truth = graph(APART[:1], [1], [[0, 0, 1]])
    for decoys, expected in ((99, 1), (100, 0)):
        prediction = graph(
            [[20 + 2 * n, 0, 29 + 2 * n, 9] for n in range(decoys)] + APART[:1], [1] * (decoys + 1)
        )
        assert score([(truth, prediction)]).metrics["detection_mAP"] == pytest.approx(expected)


def test_accuracy_follows_boxes_that_were_reordered_and_rounded():
    truth = graph(APART, [1, 2, 3], [[0, 1, 1], [1, 2, 2]])
    moved = np.array([[60, 60, 70, 70], *APART[::-1]]) + 0.3
    decoys = [[0, other, 3] for other in (1, 2, 3)]
    prediction = graph(moved, [1, 3, 2, 1], [*decoys, [3, 2, 1], [2, 1, 1]])
    assert score([(truth, prediction)], task="sgcls").metrics["A@20"] == 50


@pytest.mark.parametrize("seed", SEEDS)
def test_visual_genome_figures_follow_their_definitions(seed):
    random = np.random.default_rng(seed)
    given_boxes = seed % 2 == 0
    images = [plain.random_image(random, given_boxes) for _ in range(6)]
    seen = {tuple(row) for row in random.integers(1, 4, (25, 3)).tolist()}
    tail = np.array([False, False, True, False, True, True])
    expected = {"detection_mAP": plain.detection_map(images)}
    for k in (20, 50, 100):
        for prefix, per_pair in (("ng-", None), ("", 1)):
            found = plain.hits(images, lambda *image, n=per_pair: plain.candidates(*image, n), k)
            recalls = np.array(plain.predicate_recalls(found))
            expected[f"{prefix}R@{k}"] = plain.image_mean(found)
            expected[f"{prefix}mR@{k}"] = recalls.mean()
            expected[f"{prefix}zR@{k}"] = plain.image_mean(found, lambda triplet: triplet not in seen)
        expected[f"head_mR@{k}"], expected[f"tail_mR@{k}"] = recalls[[0, 2]].mean(), recalls[[1, 3, 4]].mean()
        if given_boxes:
            expected[f"A@{k}"] = plain.pooled(plain.hits(images, plain.on_annotated_pairs, k))

    options = {"task": "sgcls" if given_boxes else "sgdet", "seen": list(seen), "tail": tail}
    assert_includes(score(images, **options).metrics, expected)
    listed = [(truth, plain.as_graph(prediction)) for truth, prediction in images]
    expected["detection_mAP"] = plain.detection_map(images, listed=True)
    assert_includes(score(listed, **options).metrics, expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_open_images_figures_follow_their_definitions(seed):
    random = np.random.default_rng(seed)
    images = [plain.random_image(random, given_boxes=seed % 2 == 0) for _ in range(6)]
    predicates = np.concatenate([truth.relations[:, 2] for truth, _ in images])
    expected = {f"R@{k}": plain.pooled(plain.hits(images, plain.top_two, k)) for k in (20, 50, 100)}
    for kind in ("rel", "phr"):
        precisions = {p: plain.relation_ap(images, p, kind == "phr") for p in range(1, plain.PREDICATES + 1)}
        expected[f"mAP_{kind}"] = np.mean(list(precisions.values()))
        expected[f"wmAP_{kind}"] = mean(precisions[p] for p in predicates.tolist())
    expected["score_wtd"] = 0.2 * expected["R@50"] + 0.4 * expected["wmAP_rel"] + 0.4 * expected["wmAP_phr"]

    assert_includes(score(images, protocol="open-images").metrics, expected)
    listed = [(truth, plain.as_graph(prediction)) for truth, prediction in images]
    assert_includes(score(listed, protocol="open-images").metrics, expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_vrd_figures_follow_their_definitions(seed):
    random = np.random.default_rng(seed)
    images = [plain.random_image(random, given_boxes=seed % 2 == 0) for _ in range(6)]
    expected = {}
    for k in (20, 50, 100):
        found = plain.hits(images, lambda *image: plain.candidates(*image, 1), k)
        expected[f"R@{k}"] = plain.one_to_one_recall(images, k, phrase=False)
        expected[f"phrase-R@{k}"] = plain.one_to_one_recall(images, k, phrase=True)
        expected[f"mR@{k}"], expected[f"vg_R@{k}"] = (
            mean(plain.predicate_recalls(found)),
            plain.image_mean(found),
        )
    expected["Mean"] = mean(expected[name] for name in ("R@50", "R@100", "mR@50", "mR@100"))

    assert_includes(score(images, protocol="vrd").metrics, expected)
    listed = [(truth, plain.as_graph(prediction)) for truth, prediction in images]
    assert_includes(score(listed, protocol="vrd").metrics, expected)


def test_a_vrd_candidate_falls_back_on_a_free_relation():
    boxes = [[0, 0, 9, 9], [0, 0, 9, 7], [20, 0, 29, 9]]
    truth = graph(boxes, [1, 1, 2], [[0, 2, 1], [1, 2, 1]])
    # Both candidates overlap the first relation most.
    prediction = graph([boxes[0], [0, 0, 9, 11], boxes[2]], [1, 1, 2], [[0, 2, 1], [1, 2, 1]])
    assert score([(truth, prediction)], protocol="vrd").metrics["R@20"] == 100
